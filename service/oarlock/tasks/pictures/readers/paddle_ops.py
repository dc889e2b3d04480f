"""What the files of Paddle's toolkits share: lists of ops, each with its arguments."""

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from typing import Any

from oarlock.errors import quote
from oarlock.tasks.base import Unhonoured
from oarlock.tasks.export_files import reading
from oarlock.tasks.pictures.steps import Filter, Normalise, Step, per_channel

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
        scale = float(above) / float(below or 1)
    return [Normalise(scale, per_channel(mean), per_channel(std))]


def label_list(labels: Iterable[Any] | None) -> list[str] | None:
    if labels is not None and not isinstance(labels, list):
        raise TypeError("label_list is no list")
    return [str(label) for label in labels] if labels else None
