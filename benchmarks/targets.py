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
        "Recogniser and MiniLM together, against in turn",
        _at("pair", "ratio"),
        least=0.9,
    ),
    Target(
        "ocr",
        "OCR pages, against PaddleX on the same files",
        _at("ratio_to_paddlex", "oarlock"),
        least=2,
    ),
    Target("ocr", "The same, from ONNX files", _at("ratio_to_paddlex", "oarlock-onnx"), least=2),
    Target(
        "ocr",
        "p99 of `/healthz` and a small model, beside 12 MP photos",
        _each("beside_photos", "healthz_p99_ms", "small_model_p99_ms"),
        " ms",
        most=50,
    ),
    Target(
        "text",
        "`/embed`, against FastAPI with sentence-transformers",
        _at("embedding", "times_fastapi"),
        least=1.5,
    ),
    Target("text", "The same, against batching off", _at("embedding", "times_unbatched"), least=1.3),
    Target(
        "text",
        "p99 of a short text, beside texts of 4 kB and 1 MB",
        lambda figures: [figures["short_request_ms"][case]["p99"] for case in ("beside_4_kb", "beside_1_mb")],
        " ms",
    ),
    Target(
        "text",
        "Ten times the CSV rows: time, memory",
        _each("csv", "time_ratio", "memory_ratio"),
        most=12,
    ),
    Target(
        "sparse",
        "Sparse net on 16,000 voxels, `/predict` against Paddle",
        _speed_up("predict", "paddle", ["16000"]),
        least=100,
    ),
    Target(
        "sparse",
        "Its kernels on 16,000, 40,000 and 100,000 voxels",
        lambda figures: [figures["ms"]["kernels"][size] for size in _LARGE_CLOUDS],
        " ms",
    ),
    Target("sparse", "Those, against spconv's CPU build", _speed_up("kernels", "spconv"), least=2.5),
    Target(
        "sparse",
        "Those, against commit d480a06",
        _speed_up("kernels", "released"),
        least=1.7,
    ),
    Target("sparse", "Their gain from a second thread", _speed_up("kernels-2", "kernels")),
    Target(
        "sparse",
        "Voxelising 120,000 points, against the net",
        _speed_up("voxelise", "kernels", ["40000"]),
        least=1,
    ),
    Target("sparse", "Ten times the points: time or memory, at worst", _sparse_growth, most=12),
    Target(
        "features",
        "Wide linear model, sparse against dense: JSON, `.npz`, in process",
        lambda figures: [way["speedup"] for way in (*figures["over_http"].values(), figures["in_process"])],
        least=50,
    ),
    Target(
        "features",
        "Ten times its rows: time, memory, at worst",
        lambda figures: [max(figures["time_ratios"]), max(figures["memory_ratios"])],
        most=12,
    ),
    Target("fleet", "One small model: first answer", _at("idle", "ready_s"), " s", most=3),
    Target("fleet", "Its idle memory (RSS)", _at("idle", "rss_mb"), " MB", most=200),
    Target("fleet", "Sixty small models: ready", _at("small", "ready_s"), " s", most=10),
    Target("fleet", "Their memory (PSS)", _at("small", "pss_mib"), " MiB", most=600),
    Target("fleet", "1,000 models on demand: ready", _at("on_demand", "ready_s"), " s", most=5),
    Target("fleet", "Their idle CPU, of one core", _at("on_demand", "idle_cpu_percent"), "%", most=2),
    Target("fleet", "Their `/models` and `/metrics`", _each("on_demand", "models_ms", "metrics_ms"), " ms"),
    Target(
        "fleet",
        "Share of capacity answered at 3x overload",
        _at("overload", "percent"),
        "%",
        least=70,
    ),
)
