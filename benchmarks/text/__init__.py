"""Text and tables: embedding under load, a huge text beside short ones, and the cost of a long CSV file."""

import tempfile
from pathlib import Path

from benchmarks.text import embedding, rows


def measure():
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        return embedding.measure(Path(scratch)) | {"csv": rows.measure(Path(scratch))}
