"""Writing the results into docs/performance.md and the files that it shows."""

import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.peer_environments import PACKAGES
from benchmarks.plots import plot_dense, plot_sparse
from benchmarks.tables import tables

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"


def describe_machine():
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    software = [f"{name} {version(name)}" for name in ("onnxruntime", "paddlepaddle", "numpy", "uvicorn")]
    pinned = (package for packages in PACKAGES.values() for package in packages if "==" in package)
    software += [package.replace("==", " ") for package in pinned]
    return {
        "cpu": named[1] if named else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "software": [f"Python {platform.python_version()}", *dict.fromkeys(software)],
    }


def write_report(results, folder):
    """Writes the page into `folder`, with new text between each `<!-- NAME -->` and `<!-- /NAME -->`."""
    images = folder / "images"
    images.mkdir(parents=True, exist_ok=True)
    (images / "performance.json").write_text(json.dumps(results) + "\n")
    plot_dense(results["runs"], images / "performance-dense.png")
    plot_sparse(results["runs"], images / "performance-sparse.png")
    page = PAGE.read_text()
    for name, text in tables(results).items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        page = f"{page[: page.index(start)]}{start}\n\n{text or 'Not measured.'}\n\n{page[page.index(end) :]}"
    (folder / PAGE.name).write_text(page)
