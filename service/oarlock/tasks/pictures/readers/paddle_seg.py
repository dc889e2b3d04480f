"""PaddleSeg's deploy.yaml."""

from typing import Any

from oarlock.tasks.export_files import reading
from oarlock.tasks.pictures.readers.paddle_ops import (
    Ops,
    build_steps,
    filter_named,
    is_from_paddlex,
    normalise,
    pair,
    typed,
)
from oarlock.tasks.pictures.settings import Answering, Exported
from oarlock.tasks.pictures.steps import LINEAR, Resize, ShortSide, Size, Step, Stretch


def read_segmenter(file: str, settings: dict[str, Any]) -> Exported:
    def steps(fixed: Size) -> list[Step]:
        with reading(file):
            # PaddleX keeps the ratio and rounds the sides up, which a model of a fixed size could not take.
            ops = _ops(as_paddlex=is_from_paddlex(settings) and -1 in fixed)
            found = build_steps(file, typed(settings["Deploy"]["transforms"]), ops)
        if -1 in fixed or any(isinstance(step, Resize) for step in found):
            return found
        return [Stretch(LINEAR, *fixed), *found]

    return Exported(file, steps, lambda: Answering("segment"))


def _ops(as_paddlex: bool) -> Ops:
    def resize(
        target_size: Any = -1 if as_paddlex else 512,
        keep_ratio: bool = as_paddlex,
        size_divisor: int | None = 32 if as_paddlex else None,
        interp: str = "linear",
    ) -> list[Step]:
        how, size, multiple = filter_named("interp", interp), pair(target_size), size_divisor or 1
        if size == (-1, -1):
            return []
        if keep_ratio:
            return [ShortSide(how, min(size), max(size), multiple)]
        return [Stretch(how, *(side + -side % multiple for side in size))]

    return {"Resize": resize, "Normalize": lambda mean=0.5, std=0.5: normalise(1 / 255, mean, std)}
