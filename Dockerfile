# docker build -t oarlock .                     CPU
# docker build -t oarlock:gpu --target gpu .    NVIDIA, CUDA 12
# For RTX 50 cards, add --build-arg PADDLE_GPU_INDEX=https://www.paddlepaddle.org.cn/packages/stable/cu129/

# Any Debian-based image whose `python` is 3.11 to 3.13. The gpu target needs x86-64.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS builder
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/venv/bin:$PATH
RUN python -m venv /opt/venv && pip install "pip>=25.1"
WORKDIR /src
COPY pyproject.toml constraints.txt ./

# Dependencies are installed without the source, so a code change reuses their layer.
FROM builder AS cpu-dependencies
RUN python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = [line for name in ('openvino', 'otel', 's3') for line in project['optional-dependencies'][name]]; \
print(*project['dependencies'], *extras, sep='\n')" > requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt

# The GPU builds share module names with the CPU builds, so those go first.
FROM cpu-dependencies AS gpu-dependencies
ARG PADDLE_GPU_INDEX=https://www.paddlepaddle.org.cn/packages/stable/cu126/
RUN pip uninstall --yes paddlepaddle onnxruntime \
    && pip install --constraint constraints.txt --group gpu --extra-index-url "$PADDLE_GPU_INDEX"

FROM builder AS package
COPY README.md LICENSE ./
COPY service service
RUN pip install --no-deps --prefix /package .

FROM ${BASE_IMAGE} AS runtime
# Paddle links against the system's OpenMP library. The fonts draw PDFs that only name theirs, CJK included.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 fonts-dejavu-core fonts-wqy-zenhei \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 oarlock \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/cache/oarlock oarlock \
    && install --directory --owner 10001 --group 10001 /var/cache/oarlock \
    && mkdir /models
# Importing Paddle creates a folder under HOME, so HOME is the one place that stays writable.
ENV PATH=/opt/venv/bin:$PATH \
    HOME=/var/cache/oarlock \
    PYTHONUNBUFFERED=1 \
    ORT_DISABLE_TELEMETRY=1 \
    OARLOCK_PATH=/models \
    OARLOCK_CACHE_DIR=/var/cache/oarlock \
    OARLOCK_HOST=0.0.0.0 \
    OARLOCK_PORT=8000 \
    OARLOCK_GRPC_PORT=8001
# All that is written, so that `docker run --read-only` needs nothing more.
VOLUME ["/var/cache/oarlock", "/tmp"]
EXPOSE 8000 8001
# http.client, unlike urllib, ignores the proxy variables that Docker may inject.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OARLOCK_PORT'])); \
c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
# No shell in between, so SIGTERM reaches the server.
ENTRYPOINT ["oarlock"]
CMD ["serve"]

FROM runtime AS gpu
COPY --from=gpu-dependencies /opt/venv /opt/venv
# CUDA and cuDNN arrive as wheels, in folders that the loader does not search.
RUN ls -d /opt/venv/lib/python3*/site-packages/nvidia/*/lib > /etc/ld.so.conf.d/nvidia-wheels.conf && ldconfig
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=package /package /opt/venv
USER 10001:10001

# Last, so that it is the default target.
FROM runtime AS cpu
COPY --from=cpu-dependencies /opt/venv /opt/venv
COPY --from=package /package /opt/venv
USER 10001:10001
