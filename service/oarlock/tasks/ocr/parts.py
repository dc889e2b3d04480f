"""The tasks of OCR's three models. Alone, each only prepares pictures for /predict."""

from dataclasses import dataclass, replace

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.base import Task
from oarlock.tasks.items import Options, Picture
from oarlock.tasks.ocr import ctc
from oarlock.tasks.ocr.examples import example_lines, example_pages
from oarlock.tasks.ocr.settings import DETECT, ORIENT, RECOGNIZE, Overrides, RegionRules, SideRule
from oarlock.tasks.ocr.sizing import SideLimit
from oarlock.tasks.pictures.classify import Classify
from oarlock.tasks.pictures.preparation import Preparation
from oarlock.tasks.pictures.steps import LINEAR, Size, size_after

_TILE = 960


@dataclass(frozen=True)
class OcrPart(Task[Picture]):
    takes = "pictures"

    input: str
    preparation: Preparation

    def prepare(self, item: Picture, options: Options) -> tuple[Tensors, None]:
        return {self.input: self.preparation.of_file(item.data, options.limit)[0]}, None

    def tensors(self, pixels: Array, limit: Limit) -> Tensors:
        return {self.input: self.preparation.of_pixels(pixels, limit)[0]}

    def examples(self) -> list[Picture]:
        return example_lines()


@dataclass(frozen=True)
class Detector(OcrPart):
    role = DETECT

    rules: RegionRules
    has_fixed_size: bool = False

    def steps(self) -> list[str]:
        return [*self.preparation.said(), str(self.rules)]

    def examples(self) -> list[Picture]:
        return example_pages()

    @property
    def side_limit(self) -> tuple[int, SideRule] | None:
        size = self.preparation.steps[0]
        return (size.side, size.rule) if isinstance(size, SideLimit) else None

    def for_tiles(self) -> tuple["Detector", Size]:
        """One that does not scale a tile, and the size of its largest."""
        if self.has_fixed_size:
            return self, size_after(self.preparation.steps, (_TILE, _TILE))
        return self.adjusted(Overrides(_TILE, "max")), (_TILE, _TILE)

    def tile_size_for(self, width: int, height: int) -> Size:
        """Few sizes recur, which suits the runtimes' caches."""
        return self.for_tiles()[1] if self.has_fixed_size else (width + -width % 64, height + -height % 64)

    def adjusted(self, overrides: Overrides) -> "Detector":
        preparation = self.preparation
        if overrides.side or overrides.rule:
            if self.has_fixed_size:
                raise InvalidInput(
                    "This detector's size is fixed, by its graph or by `image:` in model.yaml."
                )
            resize, *rest = preparation.steps
            own = resize if isinstance(resize, SideLimit) else SideLimit(LINEAR)
            resize = SideLimit(LINEAR, overrides.side or own.side, overrides.rule or own.rule)
            preparation = replace(preparation, steps=[resize, *rest])
        given = {
            name: value
            for name in ("pixel_threshold", "box_threshold", "unclip_ratio")
            if (value := getattr(overrides, name)) is not None
        }
        return replace(self, preparation=preparation, rules=replace(self.rules, **given))


@dataclass(frozen=True)
class Recogniser(OcrPart):
    role = RECOGNIZE

    dictionary: str
    """One entry a line. As one string it is pickled many times faster than as a list."""
    source: str
    is_right_to_left: bool = False
    """Whether its dictionary has letters of a script that runs that way."""

    def steps(self) -> list[str]:
        entries = self.dictionary.count("\n") + 1
        return [*self.preparation.said(), f"decode CTC with {entries} characters from {self.source}"]

    @property
    def widest(self) -> float:
        """How many times its height a line may be long before it is squeezed."""
        width, height = size_after(self.preparation.steps, (1000, 1))
        return width / height

    def texts(self, readings: list[ctc.Reading]) -> list[str]:
        characters = self.dictionary.split("\n")
        for classes in {reading.class_count for reading in readings}:
            if problem := ctc.misfit(len(characters), classes):
                raise ModelError(f"The dictionary in {self.source} {problem}.")
        texts = [ctc.spell(reading, characters) for reading in readings]
        return list(map(ctc.in_written_order, texts)) if self.is_right_to_left else texts


@dataclass(frozen=True)
class Orienter(OcrPart):
    """PaddleOCR's own direction classifier, which is known to be wrong too often when it is unsure."""

    role = ORIENT
    _SURE = 0.9

    def steps(self) -> list[str]:
        return [*self.preparation.said(), f"turn a line whose class 1 scores above {self._SURE}"]

    def is_upside_down(self, outputs: Outputs) -> bool:
        return bool(only(outputs)[1] > self._SURE)


class ClassifyingOrienter(Classify):
    """A PaddleClas classifier of the labels 0_degree and 180_degree. It still answers on /classify."""

    role = ORIENT

    def tensors(self, pixels: Array, limit: Limit) -> Tensors:
        return self.feeding.of_pixels(pixels, limit)[0]

    def is_upside_down(self, outputs: Outputs) -> bool:
        return bool(outputs[self.head.output].argmax() == 1)


def only(outputs: Outputs) -> Array:
    """The one row of a model's one output."""
    (array,) = outputs.values()
    return np.asarray(array[0], np.float32)
