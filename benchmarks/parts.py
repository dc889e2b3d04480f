"""The parts of the benchmark. `python -m benchmarks.parts NAME FILE` runs one, and saves its figures."""

import json
import signal
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from benchmarks.failure import each_or_its_error


@dataclass(frozen=True)
class Part:
    """Its module has a function `measure()`, which gives figures that JSON can hold."""

    module: str
    most_seconds: int
    peers: tuple[str, ...] = ()


PARTS = {
    "real": Part("benchmarks.real", 1500, ("triton",)),
    "ocr": Part("benchmarks.ocr", 900, ("paddlex",)),
    "documents": Part("benchmarks.ocr.documents", 900, ("rapidocr",)),
    "memory": Part("benchmarks.memory", 1500),
    "text": Part("benchmarks.text", 300, ("sentence-transformers", "infinity")),
    "search": Part("benchmarks.text.search", 900, ("transformers",)),
    "pictures": Part("benchmarks.pictures", 900, ("ultralytics",)),
    "toy": Part("benchmarks.toy", 600, ("triton", "mosec")),
    "sparse": Part("benchmarks.sparse.measure", 240, ("spconv",)),
    "features": Part("benchmarks.features", 120),
    "fleet": Part("benchmarks.fleet", 180),
}

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the servers are stopped.
    name, file = sys.argv[1:]
    figures = each_or_its_error({name: lambda: import_module(PARTS[name].module).measure()})[name]
    Path(file).write_text(json.dumps(figures, default=float))
