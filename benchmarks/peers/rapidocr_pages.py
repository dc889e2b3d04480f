"""Prints the lines that rapidocr reads in each picture, with its own PP-OCRv6 files and default settings."""

import json
import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from rapidocr import RapidOCR

reader = RapidOCR(params={"Global.log_level": "error"})
print(json.dumps([list(reader(file).txts or ()) for file in sys.argv[1:]]))
