"""What Oarlock should reach, and how each figure is read from the results of a part."""

from collections.abc import Callable
from dataclasses import dataclass

OVER_TRITON = {"rec": 1.3, "det": 1.2, "cls": 1.2, "minilm": 1.2, "tiny": 0.5, "tiny-binary": 0.5}
OVER_PADDLE = 2
_LARGE_CLOUDS = ("16000", "40000", "100000")


@dataclass(frozen=True)
class Target:
    """`read` gives a number, or several that must all keep to the bound. With no bound it only informs."""

    part: str
    title: str
    read: Callable[[dict], float | list[float]]
    unit: str = "x"
    least: float | None = None
    most: float | None = None


def _at(*keys):
    def read(figures):
        for key in keys:
            figures = figures[key]
        return figures

    return read


def _each(parent, *keys):
    return lambda figures: [figures[parent][key] for key in keys]


def _speed_up(ours, rival, sizes=_LARGE_CLOUDS):
    return lambda figures: [figures["ms"][rival][size] / figures["ms"][ours][size] for size in sizes]


def _sparse_growth(figures):
    series = [("ms", "kernels"), ("ms", "predict"), ("ms", "voxelise"), ("peak_mb", "kernels")]
    return max(figures[metric][name]["100000"] / figures[metric][name]["10000"] for metric, name in series)


TARGETS = (
    Target(
        "real",
        "Recogniser and MiniLM busy together, against one after the other",
        _at("pair", "ratio"),
        least=0.9,
    ),
    Target(
        "ocr",
        "OCR pages from four clients, against PaddleX on the same Paddle files",
        _at("ratio_to_paddlex", "oarlock"),
        least=2,
    ),
    Target("ocr", "The same, with those weights as ONNX", _at("ratio_to_paddlex", "oarlock-onnx"), least=2),
    Target(
        "ocr",
        "p99 of `/healthz` and of a small model, while 12-megapixel photos are read",
        _each("beside_photos", "healthz_p99_ms", "small_model_p99_ms"),
        " ms",
        most=50,
    ),
    Target(
        "text",
        "MiniLM on sentences from 32 clients, against FastAPI with sentence-transformers",
        _at("embedding", "times_fastapi"),
        least=1.5,
    ),
    Target(
        "text", "The same, against Oarlock with batching off", _at("embedding", "times_unbatched"), least=1.3
    ),
    Target(
        "text",
        "p99 of a short text, beside texts of 4 kB and of 1 MB",
        lambda figures: [figures["short_request_ms"][case]["p99"] for case in ("beside_4_kb", "beside_1_mb")],
        " ms",
    ),
    Target(
        "text",
        "Time and memory of 100,000 CSV rows, over those of 10,000",
        _each("csv", "time_ratio", "memory_ratio"),
        most=12,
    ),
    Target(
        "sparse",
        "Four sparse 3-D convolutions at 16,000 voxels: `/predict` against Paddle in process",
        _speed_up("predict", "paddle", ["16000"]),
        least=100,
    ),
    Target(
        "sparse",
        "The kernels' time at 16,000, 40,000 and 100,000 voxels",
        lambda figures: [figures["ms"]["kernels"][size] for size in _LARGE_CLOUDS],
        " ms",
    ),
    Target("sparse", "At those sizes, against spconv's CPU build", _speed_up("kernels", "spconv"), least=2.5),
    Target(
        "sparse",
        "At those sizes, against the NumPy kernels of commit d480a06",
        _speed_up("kernels", "released"),
        least=1.7,
    ),
    Target("sparse", "At those sizes, the gain from a second thread", _speed_up("kernels-2", "kernels")),
    Target(
        "sparse",
        "Voxelising 120,000 points, against the net on their voxels",
        _speed_up("voxelise", "kernels", ["40000"]),
        least=1,
    ),
    Target(
        "sparse", "The largest growth in time or memory for ten times the points", _sparse_growth, most=12
    ),
    Target("fleet", "One small model: time to the first answer", _at("idle", "ready_s"), " s", most=3),
    Target("fleet", "Its idle memory (RSS of all processes)", _at("idle", "rss_mb"), " MB", most=200),
    Target("fleet", "Sixty small models: time to ready", _at("small", "ready_s"), " s", most=10),
    Target("fleet", "Their memory (PSS of all processes)", _at("small", "pss_mib"), " MiB", most=600),
    Target("fleet", "1,000 models on demand: time to ready", _at("on_demand", "ready_s"), " s", most=5),
    Target(
        "fleet", "Their idle CPU, as a share of one core", _at("on_demand", "idle_cpu_percent"), "%", most=2
    ),
    Target("fleet", "Their `/models` and `/metrics`", _each("on_demand", "models_ms", "metrics_ms"), " ms"),
    Target(
        "fleet",
        "Three times overload: answers, as a share of what the worker can do",
        _at("overload", "percent"),
        "%",
        least=70,
    ),
)
