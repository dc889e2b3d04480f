"""Imports Paddle for serving, and without its remarks, which a worker would log as warnings."""

import os
import sys
import warnings

from oarlock.errors import LoadError

# Threads are set in `Config`. Paddle complains of any number here but 1, which it then sets itself.
os.environ.pop("OMP_NUM_THREADS", None)
# After each run, idle threads would spin for 200 ms, on the cores that the front process needs.
os.environ.setdefault("KMP_BLOCKTIME", "1")
# TF32 rounds fp32 operands to 10 bits. Paddle's flags reach only some kernels, and NVIDIA's variable all.
for _variable in ("NVIDIA_TF32_OVERRIDE", "FLAGS_cudnn_allow_tf32", "FLAGS_cublas_allow_tf32"):
    os.environ.setdefault(_variable, "0")

# Paddle's data sets import OpenCV where it is installed, which inference has no use for.
_hides_opencv = sys.modules.setdefault("cv2", None) is None  # type: ignore[arg-type]
try:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No ccache found")
        import paddle
except ImportError as error:
    if "libcuda.so" not in str(error):
        raise
    raise LoadError(
        "Paddle's GPU build cannot be imported without the NVIDIA driver (libcuda.so.1), not even to run on "
        "the CPU. Give the container a GPU (docker run --gpus all), or use the CPU image or `paddlepaddle`."
    ) from None
finally:
    if _hides_opencv:
        del sys.modules["cv2"]

__all__ = ["paddle"]
