"""What the files of Paddle's toolkits share: lists of ops, each with its arguments."""

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import Any

from oarlock.errors import quote
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.export_files import reading
from oarlock.tasks.pictures.steps import Crop, Filter, Normalise, ShortSide, Step, Stretch, ToBgr, per_channel

Ops = Mapping[str, Callable[..., list[Step]]]
"""For each op, a function whose parameters are the op's keys, with the toolkit's defaults."""

_FILTERS: dict[str, dict[Any, str]] = {
    "cv2": dict(enumerate(("nearest", "linear", "cubic", "area", "lanczos4")))
    | {name: name for name in ("nearest", "linear", "cubic", "area", "lanczos4")}
    | {"bilinear": "linear", "bicubic": "cubic", "lanczos": "lanczos4"},
    "pil": {name: name for name in ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")}
    | {"linear": "bilinear", "lanczos4": "lanczos"},
}


class UnknownValue(Exception):
    """An op's key and its value, which Oarlock cannot follow."""


def build_steps(file: str, listed: Iterable[tuple[str, dict[str, Any] | None]], ops: Ops) -> list[Step]:
    steps = []
    with reading(file):
        for op, given in listed:
            if op not in ops:
                raise Unhonoured(f"{file} asks for the op {quote(op)}, which Oarlock does not have.")
            arguments = given or {}
            try:
                for key in arguments.keys() - signature(ops[op]).parameters.keys():
                    raise UnknownValue(key, arguments[key])
                with reading(f"{file}'s {op}"):
                    steps += ops[op](**arguments)
            except UnknownValue as unknown:
                key, value = map(quote, unknown.args)
                raise Unhonoured(
                    f"{file} gives {op} the {key} {value}, which Oarlock cannot follow."
                ) from None
    return steps


def named(ops: Iterable[dict[str, Any]]) -> Iterable[tuple[str, dict[str, Any]]]:
    """For lists in which each op is a mapping from its name. Those that only serve training are left out."""
    listed = (op for entry in ops for op in entry.items())
    return ((op, given) for op, given in listed if op != "KeepKeys" and not op.endswith("LabelEncode"))


def typed(ops: Iterable[dict[str, Any]]) -> Iterable[tuple[str, dict[str, Any]]]:
    """For lists in which each op has its name under `type`."""
    return ((op["type"], {key: value for key, value in op.items() if key != "type"}) for op in ops)


def is_from_paddlex(settings: dict[str, Any]) -> bool:
    """PaddleX runs only files that name their model, and some of its defaults differ from the trainers'."""
    return "model_name" in (settings.get("Global") or {})


def filter_named(key: str, name: str | int, backend: str = "cv2") -> Filter:
    if backend.lower() not in _FILTERS:
        raise UnknownValue("backend", backend)
    found = _FILTERS[backend.lower()].get(name.lower() if isinstance(name, str) else name)
    if found is None:
        raise UnknownValue(key, name)
    return "Pillow" if backend.lower() == "pil" else "OpenCV", found


def pair(size: Any) -> tuple[Any, Any]:
    first, second = size if isinstance(size, list) else (size, size)
    return first, second


def normalise(scale: float | str, mean: Any, std: Any) -> list[Step]:
    if isinstance(scale, str):  # Such as "1./255.", which the toolkits hand to eval.
        above, _, below = scale.partition("/")
        try:
            scale = float(above) / float(below or 1)
        except ValueError:
            raise UnknownValue("scale", scale) from None
    return [Normalise(scale, per_channel(mean), per_channel(std))]


def label_list(labels: Iterable[Any] | None) -> list[str] | None:
    if labels is not None and not isinstance(labels, list):
        raise TypeError("label_list is no list")
    return [str(label) for label in labels] if labels else None


def decode(
    to_rgb: bool = True,
    img_mode: str = "RGB",
    channel_first: bool = False,
    to_np: bool = True,
    backend: str = "cv2",
    ignore_orientation: bool = False,
) -> list[Step]:
    if ignore_orientation:
        raise UnknownValue("ignore_orientation", ignore_orientation)
    if img_mode not in ("RGB", "BGR"):
        raise UnknownValue("img_mode", img_mode)
    return [] if to_rgb and img_mode == "RGB" else [ToBgr()]


def _resize(
    resize_short: int | None = None,
    size: Any = None,
    backend: str = "cv2",
    interpolation: str | None = None,
    return_numpy: bool = True,
) -> list[Step]:
    how = filter_named("interpolation", "linear" if interpolation is None else interpolation, backend)
    return [ShortSide(how, resize_short) if resize_short else Stretch(how, *pair(size))]


def _normalise(
    scale: float | str | None = None, mean: Any = None, std: Any = None, order: str = "", channel_num: int = 3
) -> list[Step]:
    if channel_num != 3:
        raise UnknownValue("channel_num", channel_num)
    if scale == 0:
        raise UnknownValue("scale", scale)
    return normalise(scale or 1 / 255, mean or [0.485, 0.456, 0.406], std or [0.229, 0.224, 0.225])


OPS: Ops = {
    "DecodeImage": decode,
    "ResizeImage": _resize,
    "CropImage": lambda size=224: [Crop(*pair(size))],
    "NormalizeImage": _normalise,
    "ToCHWImage": lambda: [],  # The input's shape gives the layout.
}
"""The ops of PaddleClas, which PaddleOCR shares. A toolkit adds its own, and those with other defaults."""
