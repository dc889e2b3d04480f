"""Measure OCR beside `paddlex --serve`, and print the figures as JSON."""

import json
import signal
import sys

from benchmarks.failure import BenchmarkError
from benchmarks.ocr import measure

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the servers are stopped.
    try:
        print(json.dumps(measure(), indent=2))
    except BenchmarkError as error:
        sys.exit(f"The benchmark failed: {error}")
