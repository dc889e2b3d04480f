import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before any module here imports ONNX Runtime.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
