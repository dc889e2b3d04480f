"""Ultralytics' `predict` on JPEG files. For each number of seconds on stdin, it loops and prints its rate."""

import json
import os
import sys
import time
from itertools import cycle
from pathlib import Path

os.environ |= {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_VERBOSE": "0",
}

import ultralytics

ultralytics.settings.update(sync=False)
folder, photos = map(Path, sys.argv[1:])
model = ultralytics.YOLO(next(folder.glob("*.onnx")), task="detect")
options = json.loads((folder / "expected.json").read_text())["options"]
waiting = cycle(options.items())
for line in sys.stdin:
    started, done = time.perf_counter(), 0
    while time.perf_counter() - started < float(line):
        name, asked = next(waiting)
        model.predict(photos / name, conf=asked["threshold"], verbose=False)[0].boxes.xyxy.tolist()
        done += 1
    print(done / (time.perf_counter() - started), flush=True)
