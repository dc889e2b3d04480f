"""Keeping the results, and writing them into docs/performance.md and its picture."""

import json
import re
from pathlib import Path

from benchmarks.tables import number, tables, workloads

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE, RESULTS, PICTURE = "performance.md", "images/performance.json", "images/performance.png"
_BARS = {
    "oarlock": ("Oarlock, as installed", "#0b5cad"),
    "tuned": ("Oarlock, tuned", "#6aa5dc"),
    "triton": ("Triton, with ONNX Runtime", "#d98b1f"),
    "onnxruntime": ("ONNX Runtime in a bare loop", "#b5b5b5"),
}


def read_results(folder):
    file = folder / RESULTS
    return json.loads(file.read_text()) if file.exists() else {}


def write_results(results, folder):
    (folder / RESULTS).parent.mkdir(parents=True, exist_ok=True)
    (folder / RESULTS).write_text(json.dumps(results) + "\n")


def write_page(results, folder):
    """With new text between each `<!-- NAME -->` and `<!-- /NAME -->`."""
    page = (DOCS / PAGE).read_text()
    for name, text in tables(results).items():
        before, _, after = re.split(f"<!-- /?{name} -->", page)
        page = f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}"
    (folder / PICTURE).parent.mkdir(parents=True, exist_ok=True)
    (folder / PAGE).write_text(page)
    if races := [race for race in workloads(results, "real").values() if "error" not in race]:
        _draw(races, folder / PICTURE)
    return folder / PAGE


def _draw(races, file):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    figure = Figure(figsize=(3 * len(races), 3.4), layout="constrained")
    for axes, race in zip(figure.subplots(1, len(races), squeeze=False)[0], races, strict=True):
        for place, name in enumerate(name for name in _BARS if name in race):
            rate, rounds = race[name]["rate"], race[name]["rates"]
            axes.bar(place, rate, color=_BARS[name][1])
            axes.plot([place] * len(rounds), rounds, ".", color="black", markersize=4)
            axes.annotate(number(rate), (place, max(rounds)), (0, 4), textcoords="offset points", ha="center")
        axes.set(xticks=[], yticks=[], xlim=(-0.9, len(_BARS) - 0.1))
        axes.set_xlabel(race["title"])
        axes.margins(y=0.15)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle("Requests a second (higher is better)")
    keys = [Patch(color=colour, label=label) for label, colour in _BARS.values()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(file, dpi=100)
