apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: oarlock
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  # Not selected automatically: KServe ships runtimes for both formats. Ask with `runtime: oarlock`.
  supportedModelFormats:
    - name: onnx
      version: "1"
    - name: paddle
      version: "2"
    - name: paddle
      version: "3"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: registry.example.com/oarlock:latest  # Where you pushed the image.
      # KServe puts the files in /mnt/models, and clients call the model by the InferenceService's name.
      # A repository that holds a folder of that name is served as it is; a lone model gets the name from a link.
      command:
        - sh
        - -c
        - |
          set -e
          if [ ! -d "$OARLOCK_PATH/$MODEL_NAME" ]; then
            mkdir -p "$OARLOCK_CACHE_DIR/kserve"
            ln -sfn "$OARLOCK_PATH" "$OARLOCK_CACHE_DIR/kserve/$MODEL_NAME"
            export OARLOCK_PATH="$OARLOCK_CACHE_DIR/kserve"
          fi
          exec oarlock serve "$@"
        - oarlock
      env:
        - name: MODEL_NAME
          value: "{{.Name}}"
        - name: OARLOCK_PATH
          value: /mnt/models
        - name: OARLOCK_PORT
          value: "8080"
        - name: OARLOCK_GRPC_PORT
          value: "9000"
        - name: OARLOCK_METRICS_PORT  # It needs no key. KServe routes nothing to it.
          value: "8002"
        - name: OARLOCK_SHUTDOWN_DELAY_SECONDS
          value: "10"
        - name: OARLOCK_LOG_FORMAT
          value: json
      readinessProbe:
        httpGet:
          path: /readyz
          port: 8080
      resources:
        requests:
          cpu: "2"
          memory: 4Gi
        limits:
          cpu: "2"
          memory: 4Gi
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
