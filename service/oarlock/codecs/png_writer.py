"""An output that is an image, as a PNG file. Like `images`, import this on first use."""

from io import BytesIO

import numpy as np
from PIL import Image

from oarlock.errors import InvalidInput
from oarlock.spec.description import Shape
from oarlock.spec.image_plan import ImagePlan, as_nchw, axes_of, plan_for
from oarlock.spec.manifest import ImageOptions
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Array


def write_png(name: str, array: Array, signature: Signature) -> bytes:
    source = _image_input(signature)
    axes = _axes(array.shape, signature.outputs[name].shape, source)
    if axes is None or not array.size or array.dtype.hasobject:
        raise InvalidInput(
            f"Output {name!r} of shape {list(array.shape)} cannot be read as an image "
            "of 1, 3 or 4 channels in one clear layout; ask for JSON or application/x-npz."
        )
    images = as_nchw(array, axes)
    count, channels, height, width = images.shape
    if count != 1:
        raise InvalidInput(f"Output {name!r} holds {count} images, and a PNG holds one; send one at a time.")
    if array.dtype.kind == "f" and np.isnan(array.min()):
        raise InvalidInput(f"Output {name!r} holds NaN, which a PNG cannot show.")
    # A model from images to like images is taken to answer in the terms in which it was asked.
    if source is None or (source.channels, source.dtype.kind) != (channels, array.dtype.kind):
        dtype = np.dtype(np.float32) if array.dtype.kind == "b" else array.dtype
        source = ImagePlan(axes, channels, (height, width), dtype, ImageOptions())

    pixels = np.empty((height, width, channels), np.uint8)
    for channel, band in enumerate(source.bands):
        scale, mean, std = source.terms(channel)
        with np.errstate(over="ignore"):
            levels = images[0, channel].astype(np.float32)
            levels *= std / scale
            levels += mean / scale
        pixels[:, :, band] = np.rint(levels.clip(0, 255, out=levels), out=levels)
    file = BytesIO()
    Image.fromarray(pixels[:, :, 0] if channels == 1 else pixels).save(file, "PNG", compress_level=3)
    return file.getvalue()


def _image_input(signature: Signature) -> ImagePlan | None:
    """The plan of the model's one input that has `image:` settings, or of its only input."""
    specs = [spec for spec in signature.inputs.values() if spec.image] or list(signature.inputs.values())
    try:
        return plan_for(specs[0]) if len(specs) == 1 else None
    except InvalidInput:
        return None


def _axes(shape: Shape, declared: Shape | None, source: ImagePlan | None) -> str | None:
    readings = axes_of(shape)
    if len(readings) > 1:  # So small that a side looks like channels.
        hints = axes_of(declared or ())
        if len(hints) != 1 and source is not None:
            hints = [source.axes]
        readings = [axes for axes in readings if any(axes[-3:] == hint[-3:] for hint in hints)]
    return readings[0] if len(readings) == 1 else None
