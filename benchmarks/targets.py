"""What Oarlock should reach, and how each figure is read from the results of a part."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

_PP_OCR = ("rec", "det", "cls")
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
    is_for_users: bool = True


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


def _over(parent, ours, rival):
    return lambda figures: figures[parent][ours]["rate"] / figures[parent][rival]["rate"]


def _over_triton(*workloads):
    return lambda figures: [_over(name, "oarlock", "triton")(figures) for name in workloads]


def _of_bare(ours):
    return lambda figures: [
        _over(name, ours, figures[name]["settings"][ours])(figures) for name in (*_PP_OCR, "minilm")
    ]


def _time_alone(figures):
    return [_over("alone", "baseline", "oarlock")(figures[name]) for name in (*_PP_OCR, "minilm")]


def _late_memory(kind):
    return lambda figures: [figures[name]["pss_mib"][-1] for name in (kind, f"{kind}, tuned")]


def _restarts(figures):
    seconds = figures["restart_s"]
    return [seconds[name] / seconds["tiny"] for name in ("onnx", "onnx, tuned", "paddle, tuned")]


def _least_right(figures):
    return 100 * min(kind[form] for kind in figures["right"].values() for form in ("pdf", "scan"))


def _least_lead(figures):
    return 100 * min(kind["scan"] - kind["rapidocr"] for kind in figures["right"].values())


def _share_of_tables(figures):
    exact, total = figures["exact_tables"]
    return 100 * exact / total


def _text_over_picture(figures):
    return figures["as_pictures"]["seconds_a_page"] / figures["short"]["seconds_a_page"]


def _of_pdfs(key, scale):
    return lambda figures: [scale * figures[length][key] for length in ("short", "long")]


_internal = partial(Target, is_for_users=False)

TARGETS = (
    _internal(
        "ocr", "OCR from ONNX files, against 48927c9", _over("pages", "onnx", "onnx, baseline"), least=1.7
    ),
    _internal("ocr", "The same, against PaddleX", _over("pages", "onnx", "paddlex"), least=2),
    _internal(
        "ocr", "From Paddle files, against 48927c9", _over("pages", "paddle", "paddle, baseline"), least=1.25
    ),
    _internal("real", "Recogniser, detector, classifier, against Triton", _over_triton(*_PP_OCR), least=1.25),
    _internal("real", "Those and MiniLM, against a bare loop", _of_bare("oarlock"), least=0.85),
    _internal("real", "The same, tuned", _of_bare("tuned"), least=0.85),
    _internal("real", "Their time for a request alone, against 48927c9", _time_alone, most=1.1),
    _internal(
        "ocr",
        "The same for a page, from ONNX and Paddle files",
        lambda figures: [_over("alone", f"{kind}, baseline", kind)(figures) for kind in ("onnx", "paddle")],
        most=1.1,
    ),
    _internal(
        "memory", "OCR's memory from ONNX files: default, tuned", _late_memory("onnx"), " MiB", most=1000
    ),
    _internal("memory", "From Paddle files", _late_memory("paddle"), " MiB", most=1500),
    _internal("memory", "Restart over a tiny model's: ONNX, tuned, Paddle tuned", _restarts, most=1.5),
    _internal(
        "documents", "A scanned page's time, against 18b55a3", _over("scans", "before", "now"), most=1.15
    ),
    _internal("documents", "Least share of characters right", _least_right, "%", least=98),
    _internal("documents", "Least lead over rapidocr", _least_lead, " points", least=-0.5),
    _internal("toy", "Tiny MLP against Triton: JSON, binary", _over_triton("tiny", "tiny-binary"), least=0.5),
    Target(
        "real",
        "Recogniser and MiniLM together, against in turn",
        _at("pair", "ratio"),
        least=0.9,
    ),
    Target(
        "ocr",
        "p99 of `/healthz` and a small model, beside 12 MP photos",
        _each("beside_photos", "healthz_p99_ms", "small_model_p99_ms"),
        " ms",
        most=50,
    ),
    Target(
        "documents", "Of eight drawn tables, those whose cells are exact", _share_of_tables, "%", least=100
    ),
    Target("documents", "A PDF's page from its text, against its picture", _text_over_picture, least=10),
    Target("documents", "A page of a PDF of 15 and of 150", _of_pdfs("seconds_a_page", 1000), " ms"),
    Target("documents", "Memory (PSS) while those are read", _of_pdfs("mib", 1), " MiB"),
    Target(
        "pictures",
        "JPEGs to boxes with YOLO11n, against Ultralytics' loop",
        _over("boxes", "oarlock", "ultralytics"),
        least=1.3,
    ),
    Target(
        "pictures",
        "The same as a backlog, against the server",
        _over("boxes", "backlog", "served"),
        least=0.9,
    ),
    Target(
        "pictures",
        "Ten times a backlog of 5,000 small files: time",
        _at("files", "time_ratio"),
        most=12,
    ),
    Target("pictures", "Its memory", _at("files", "memory_ratio"), most=1.5),
    Target(
        "search",
        "Sparse `/embed`, against FastAPI with sentence-transformers",
        _over("sparse", "oarlock", "fastapi"),
        least=1.5,
    ),
    Target(
        "search",
        "`/entities`, against FastAPI with transformers",
        _over("entities", "oarlock", "fastapi"),
        least=1.5,
    ),
    Target(
        "search",
        "Ten times its text: time, memory",
        _each("long_text", "time_ratio", "memory_ratio"),
        most=12,
    ),
    Target(
        "search",
        "The memory that the longer text, of 56 kB, adds",
        _at("long_text", "large", "peak_mb"),
        " MiB",
    ),
    Target("search", "Its refusal of a text past the limit", _at("long_text", "refusal_ms"), " ms"),
    Target(
        "text",
        "`/embed` with MiniLM, against FastAPI with sentence-transformers",
        _at("embedding", "times_fastapi"),
        least=1.5,
    ),
    Target("text", "The same, against infinity on the same ONNX file", _at("embedding", "times_infinity")),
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
    _internal(
        "sparse",
        "Those, against commit d480a06",
        _speed_up("kernels", "released"),
        least=1.7,
    ),
    Target("sparse", "Their gain from a second thread", _speed_up("kernels-2", "kernels")),
    Target(
        "sparse",
        "Voxelising 120,000 points, against running the net on them",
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
        "Its time for 2,000, 20,000 and 200,000 rows",
        lambda figures: [cost["ms"] for cost in figures["growth"]],
        " ms",
    ),
    Target(
        "features",
        "The memory that those add",
        lambda figures: [cost["peak_mb"] for cost in figures["growth"]],
        " MiB",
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
