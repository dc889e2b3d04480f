"""The tasks of OCR's three models. Alone, each only prepares pictures for /predict."""

from dataclasses import dataclass, replace

import numpy as np

from oarlock.errors import InvalidInput, ModelError
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array, Outputs, Tensors
from oarlock.tasks.base import Task
from oarlock.tasks.items import Options, Overrides, Picture
from oarlock.tasks.ocr import ctc
from oarlock.tasks.ocr.examples import example_lines, example_pages
from oarlock.tasks.ocr.preparation import PagePreparation, Preparation
from oarlock.tasks.ocr.roles import DETECT, ORIENT, RECOGNIZE
from oarlock.tasks.ocr.settings import RegionRules, SideLimit
from oarlock.tasks.pictures.classify import Classify


@dataclass(frozen=True)
class Part(Task[Picture]):
    takes = "pictures"

    input: str
    preparation: Preparation

    def prepare(self, item: Picture, options: Options) -> tuple[Tensors, None]:
        return {self.input: self.preparation.of_file(item.data, options.limit)}, None

    def tensors(self, pixels: Array, limit: Limit) -> Tensors:
        return {self.input: self.preparation.of_pixels(pixels, limit)}

    def examples(self) -> list[Picture]:
        return example_lines()


@dataclass(frozen=True)
class Detector(Part):
    role = DETECT

    rules: RegionRules
    has_fixed_size: bool = False

    def steps(self) -> list[str]:
        return [*self.preparation.steps(), str(self.rules)]

    def examples(self) -> list[Picture]:
        return example_pages()

    def adjusted(self, overrides: Overrides) -> "Detector":
        preparation = self.preparation
        if overrides.side or overrides.rule:
            if self.has_fixed_size or not isinstance(preparation, PagePreparation):
                raise InvalidInput(
                    "This detector's size is fixed, by its graph or by `image:` in model.yaml."
                )
            own = preparation.size if isinstance(preparation.size, SideLimit) else SideLimit()
            size = SideLimit(overrides.side or own.side, overrides.rule or own.rule)
            preparation = replace(preparation, size=size)
        given = {
            name: value
            for name in ("pixel_threshold", "box_threshold", "unclip_ratio")
            if (value := getattr(overrides, name)) is not None
        }
        return replace(self, preparation=preparation, rules=replace(self.rules, **given))


@dataclass(frozen=True)
class Recogniser(Part):
    role = RECOGNIZE

    dictionary: str
    """One entry a line. As one string it is pickled many times faster than as a list."""
    source: str
    is_right_to_left: bool = False

    def steps(self) -> list[str]:
        entries = self.dictionary.count("\n") + 1
        return [*self.preparation.steps(), f"decode CTC with {entries} characters from {self.source}"]

    def texts(self, readings: list[ctc.Reading]) -> list[str]:
        characters = self.dictionary.split("\n")
        for classes in {reading.class_count for reading in readings}:
            if problem := ctc.misfit(len(characters), classes):
                raise ModelError(f"The dictionary in {self.source} {problem}.")
        texts = [ctc.spell(reading, characters) for reading in readings]
        return list(map(ctc.in_written_order, texts)) if self.is_right_to_left else texts


@dataclass(frozen=True)
class Orienter(Part):
    """PaddleOCR's own direction classifier, which is known to be wrong too often when it is unsure."""

    role = ORIENT
    _SURE = 0.9

    def steps(self) -> list[str]:
        return [*self.preparation.steps(), f"turn a line whose class 1 scores above {self._SURE}"]

    def is_upside_down(self, outputs: Outputs) -> bool:
        return bool(only(outputs)[1] > self._SURE)


class ClassifyingOrienter(Classify):
    """A PaddleClas classifier of the labels 0_degree and 180_degree. It still answers on /classify."""

    role = ORIENT

    def tensors(self, pixels: Array, limit: Limit) -> Tensors:
        return self.feeding.from_pixels(pixels, limit)[0]

    def is_upside_down(self, outputs: Outputs) -> bool:
        return bool(outputs[self.output].argmax() == 1)


def only(outputs: Outputs) -> Array:
    """The one row of a model's one output."""
    (array,) = outputs.values()
    return np.asarray(array[0], np.float32)
