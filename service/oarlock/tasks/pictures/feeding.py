"""From a picture file to every input of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oarlock.spec.description import InputSpec
from oarlock.spec.image_plan import ImagePlan, as_nchw, axes_of, plan_for
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import ImageOptions
from oarlock.spec.tensors import DTYPES, Array, dense_bytes
from oarlock.tasks.base import Export, Unhonoured
from oarlock.tasks.pictures.settings import Exported
from oarlock.tasks.pictures.steps import Size, Step, apply, size_after, size_of

# Inputs that describe the picture, by their names in the model's file.
_COMPANIONS = ("scale_factor", "im_shape", "pixel_mask")


class Frame(NamedTuple):
    """A picture's sizes on its way to the model."""

    sent: Size
    resized: Size
    fed: Size


@dataclass(frozen=True, slots=True)
class Feeding:
    picture: InputSpec
    plan: ImagePlan
    companions: dict[str, InputSpec]
    steps: Sequence[Step] | None
    """The exporter's. Without them, all of `plan` holds, and with them only its layout and dtype."""

    def tensors(self, data: bytes, limit: Limit) -> tuple[dict[str, Array], Frame]:
        from oarlock.codecs.images import open_images, read_rgb, read_size

        if self.steps is not None:
            return self.from_pixels(read_rgb(data, limit), limit)
        packed, sent = open_images([data], self.plan, limit), read_size(data)
        limit.check(packed.size, "the image's tensor")
        size = self.plan.size_for(*sent[::-1])[::-1]
        return self._with_companions(np.asarray(packed.unpack()), Frame(sent, size, size))

    def from_pixels(self, rgb: Array, limit: Limit) -> tuple[dict[str, Array], Frame]:
        if self.steps is None:
            from oarlock.codecs.images import from_rgb

            size = self.plan.size_for(*rgb.shape[:2])[::-1]
            return self._with_companions(from_rgb(rgb, self.plan), Frame(size_of(rgb), size, size))
        pixels, resized = apply(self.steps, rgb, limit)
        shape = self.plan.shape_for(1, *pixels.shape[:2])
        limit.check(dense_bytes(shape, self.plan.dtype), "the image's tensor")
        tensor = np.empty(shape, self.plan.dtype)
        as_nchw(tensor, self.plan.axes)[0] = pixels.transpose(2, 0, 1)
        return self._with_companions(tensor, Frame(size_of(rgb), resized, size_of(pixels)))

    def said(self) -> list[str]:
        own = _said_of(self.plan) if self.steps is None else ["decode to RGB", *map(str, self.steps)]
        return [*own, f"feed {', '.join(spec.name for spec in (self.picture, *self.companions.values()))}"]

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


def feeding_by_plan(export: Export, picture: InputSpec) -> Feeding:
    return Feeding(picture, plan_for(picture), _companions(export), None)


def feeding_by_exporter(export: Export, picture: InputSpec, exported: Exported) -> Feeding:
    shape = picture.shape or (-1,) * 4
    axes = axes_of(shape)[
        0
    ]  # Channels come first where the shape leaves it open, as in all of these toolkits.
    sizes = dict(zip(axes, shape, strict=True))
    fixed = sizes["W"], sizes["H"]
    steps = exported.steps(fixed)
    dtype = DTYPES[picture.dtype]
    if sizes.get("C") not in (3, -1) or dtype.kind != "f":
        raise Unhonoured(
            f"{exported.file} prepares three channels of floats, and the input {picture.name!r} is "
            f"{picture.dtype} {list(shape)}; set `image:` in model.yaml."
        )
    wide, tall = size_after(steps, (640, 480)), size_after(steps, (300, 500))
    if wide == tall and any(own not in (-1, made) for own, made in zip(fixed, wide, strict=True)):
        raise Unhonoured(
            f"{exported.file} prepares {wide[0]} x {wide[1]} pixels, which do not fit the input "
            f"{picture.name!r} of shape {list(shape)}; set `image:` in model.yaml."
        )
    return Feeding(
        picture, ImagePlan(axes, 3, fixed[::-1], dtype, ImageOptions()), _companions(export), steps
    )


def _companions(export: Export) -> dict[str, InputSpec]:
    return {role: spec for role in _COMPANIONS if (spec := export.input(role))}


def _said_of(plan: ImagePlan) -> list[str]:
    colours = "grey" if plan.channels == 1 else plan.options.color + "A" * (plan.channels == 4)
    said = [f"decode to {colours}"]
    if plan.size != (-1, -1) or plan.options.multiple_of > 1:
        multiple = f"a multiple of {plan.options.multiple_of}" if plan.options.multiple_of > 1 else "any"
        height, width = (side if side > 0 else multiple for side in plan.size)
        said.append(f"resize to {width} x {height} (Pillow bilinear)")
    scales, mean, std = zip(*map(plan.terms, range(plan.channels)), strict=True)
    return [*said, f"normalise: (pixel * {scales[0]:.6g} - {list(mean)}) / {list(std)}"]
