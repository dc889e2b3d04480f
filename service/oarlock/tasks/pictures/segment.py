"""The class of each pixel."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.tensors import Array, Outputs
from oarlock.tasks.base import Export
from oarlock.tasks.heads import finite, label_of
from oarlock.tasks.items import Options, Picture, Result
from oarlock.tasks.pictures.feeding import Feeding
from oarlock.tasks.pictures.preparation import Frame
from oarlock.tasks.pictures.settings import Answering
from oarlock.tasks.pictures.steps import LINEAR, Crop, Letterbox, Pad, Size, resize
from oarlock.tasks.pictures.task import PictureTask, Unfit, check_classes, listed, named_output

_MOST_CLASSES = 1 << 16  # What a PNG's pixel holds.


@dataclass
class Segment(PictureTask):
    route = "segment"
    output: str
    class_axis: int | None
    """In one picture's scores. None where the model gives the classes themselves."""
    smooths: bool
    labels: Sequence[str] | None

    def steps(self) -> list[str]:
        best = [] if self.class_axis is None else ["take each pixel's best class"]
        if self.smooths and best:
            return [*super().steps(), "resize the scores to the picture (OpenCV linear)", *best]
        return [*super().steps(), *best, "resize the mask to the picture (OpenCV nearest)"]

    def finish(self, outputs: Outputs, context: Frame, options: Options) -> list[Result]:
        from PIL import Image

        mask, file = self._mask(finite(outputs, self.output), context.sent), BytesIO()
        Image.fromarray(mask).save(file, "PNG", compress_level=1)
        pixels = np.bincount(mask.ravel())
        found = sorted(np.flatnonzero(pixels).tolist(), key=lambda index: -pixels[index])
        labels = [
            {"label": label_of(index, self.labels), "index": index, "pixels": int(pixels[index])}
            for index in found
        ]
        width, height = context.sent
        return [
            {"width": width, "height": height, "mask": b64encode(file.getvalue()).decode(), "labels": labels}
        ]

    def draw(self, item: Picture, result: Result, options: Options) -> bytes:
        from oarlock.tasks.pictures.drawing import draw_mask

        return draw_mask(item.data, b64decode(result["mask"]), result["labels"], options.limit)

    def _mask(self, output: Array, size: Size) -> Array:
        if self.class_axis is None:
            classes = output.reshape(output.shape[-2:])
        else:
            scores = np.moveaxis(output[0], self.class_axis, 0)
            classes = _best_when_resized(scores, size) if self.smooths else scores.argmax(axis=0)
        lowest, highest = int(classes.min()), int(classes.max())
        if lowest < 0 or highest >= _MOST_CLASSES or (classes.dtype.kind == "f" and (classes % 1).any()):
            raise ModelError(f"The model's output {self.output!r} holds values that are no class indices.")
        return resize(classes.astype(np.min_scalar_type(highest)), size, ("OpenCV", "nearest"))


def segment(export: Export, feeding: Feeding, answering: Answering) -> Segment:
    if any(isinstance(step, Crop | Letterbox | Pad) for step in feeding.preparation.steps):
        raise Unfit("the whole picture and no more, and the export crops or pads it")
    maps = [spec for spec in export.description.outputs if len(spec.shape or "...") in (3, 4)]
    output = named_output(export, ("mask", "logits", "out")) or (maps[0] if len(maps) == 1 else None)
    if output not in maps or output is None:
        raise Unfit(f"one output with a class or with scores for each pixel, and {listed(export)}")
    shape = output.shape or (-1,) * 4
    class_axis = None
    if output.dtype.startswith("float") and len(shape) == 4:
        class_axis = 2 if feeding.preparation.axes == "NHWC" else 0
        if shape[1 + class_axis] == 1:
            raise Unfit(f"a score for each of two or more classes, and {listed(export)}")
        check_classes(shape[1 + class_axis], answering.labels, output)
    elif len(shape) == 4 and shape[1] != 1:
        raise Unfit(f"classes of shape [N, H, W] or [N, 1, H, W], and {listed(export)}")
    return Segment(feeding, output.name, class_axis, answering.smooths, answering.labels)


def _best_when_resized(scores: Array, size: Size) -> Array:
    """A class at a time, since all of them at a photograph's size would take gigabytes."""
    best, classes = np.full(size[::-1], -np.inf, np.float32), np.zeros(size[::-1], np.int32)
    for index, plane in enumerate(scores):
        resized = resize(plane.astype(np.float32), size, LINEAR)
        classes[resized > best] = index
        np.maximum(best, resized, out=best)
    return classes
