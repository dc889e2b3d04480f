"""From a picture file to every input of a model."""

from dataclasses import dataclass

import numpy as np

from oarlock.spec.description import InputSpec
from oarlock.spec.image_plan import axes_of
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import DTYPES, Array, Tensors
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.pictures.preparation import Frame, Preparation, from_settings
from oarlock.tasks.pictures.settings import Exported
from oarlock.tasks.pictures.steps import size_after

# Inputs that describe the picture, by their names in the model's file.
_COMPANIONS = ("scale_factor", "im_shape", "pixel_mask")


@dataclass(frozen=True, slots=True)
class Feeding:
    picture: InputSpec
    preparation: Preparation
    companions: dict[str, InputSpec]

    def of_file(self, data: bytes, limit: Limit) -> tuple[dict[str, Array], Frame]:
        return self._with_companions(*self.preparation.of_file(data, limit))

    def of_pixels(self, rgb: Array, limit: Limit) -> tuple[dict[str, Array], Frame]:
        return self._with_companions(*self.preparation.of_pixels(rgb, limit))

    def whole_batch(self, tensors: Tensors) -> Tensors:
        """One picture's tensors for a graph whose batch is fixed at more. Its answer is the first row."""
        rows = self.picture.shape[0] if self.picture.shape and "N" in self.preparation.axes else 1
        return (
            {name: np.repeat(np.asarray(row), rows, 0) for name, row in tensors.items()}
            if rows > 1
            else tensors
        )

    def said(self) -> list[str]:
        names = ", ".join(spec.name for spec in (self.picture, *self.companions.values()))
        return [*self.preparation.said(), f"feed {names}"]

    def _with_companions(self, tensor: Array, frame: Frame) -> tuple[dict[str, Array], Frame]:
        tensors = {self.picture.name: tensor}
        for role, spec in self.companions.items():
            if role == "pixel_mask":
                # Nothing is padded where a mask is taken. Some exports fix it at a size of their own.
                sides = zip((spec.shape or (-1, -1))[-2:], frame.fed[::-1], strict=True)
                value = np.ones([fed if fixed == -1 else fixed for fixed, fed in sides])
            else:
                value = np.divide(frame.resized, frame.sent if role == "scale_factor" else 1)[::-1]
            tensors[spec.name] = value[np.newaxis].astype(DTYPES[spec.dtype])
        return tensors, frame


def picture_input(export: Export) -> InputSpec | None:
    """The one input that has `image:` settings, or else the one with the shape of pictures."""
    inputs = export.description.inputs
    found = [spec for spec in inputs if spec.image] or [
        spec
        for spec in inputs
        if spec not in _companions(export).values()
        and not spec.sparse
        and (spec.dtype.startswith("float") or spec.dtype == "uint8")
        and (spec.shape is None or axes_of(spec.shape))
    ]
    return found[0] if len(found) == 1 else None


def unfilled_inputs(export: Export, picture: InputSpec) -> list[str]:
    filled = (picture, *_companions(export).values())
    return [spec.name for spec in export.description.inputs if spec not in filled]


def feeding_by_settings(export: Export, picture: InputSpec) -> Feeding:
    return Feeding(picture, from_settings(picture), _companions(export))


def feeding_by_exporter(export: Export, picture: InputSpec, exported: Exported) -> Feeding:
    shape = picture.shape or (-1,) * 4
    # Channels come first where the shape leaves it open, as in all of these toolkits.
    axes = axes_of(shape)[0]
    sizes = dict(zip(axes, shape, strict=True))
    fixed = sizes["W"], sizes["H"]
    steps = exported.steps(fixed)
    dtype = DTYPES[picture.dtype]
    if sizes.get("C") not in (exported.channels, -1) or dtype.kind != "f":
        raise Unhonoured(
            f"{exported.file} prepares {exported.channels} channels of floats, and the input "
            f"{picture.name!r} is {picture.dtype} {list(shape)}; mend whichever is wrong."
        )
    wide, tall = size_after(steps, (640, 480)), size_after(steps, (300, 500))
    if wide == tall and any(own not in (-1, made) for own, made in zip(fixed, wide, strict=True)):
        raise Unhonoured(
            f"{exported.file} prepares {wide[0]} x {wide[1]} pixels, which do not fit the input "
            f"{picture.name!r} of shape {list(shape)}; mend whichever is wrong."
        )
    return Feeding(picture, Preparation(steps, axes, picture.dtype, exported.channels), _companions(export))


def _companions(export: Export) -> dict[str, InputSpec]:
    return {role: spec for role in _COMPANIONS if (spec := export.input(role))}
