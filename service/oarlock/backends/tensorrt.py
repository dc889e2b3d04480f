"""The shapes that TensorRT's engines are built for, at load, so that no request waits for a build."""

from collections.abc import Mapping
from dataclasses import dataclass

from oarlock.errors import LoadError, quote, suggest
from oarlock.spec.description import Shape
from oarlock.spec.manifest import InputOptions, Manifest
from oarlock.spec.shapes import fits


@dataclass(frozen=True, slots=True)
class ShapeRange:
    smallest: Shape
    usual: Shape
    largest: Shape

    def holds(self, shape: Shape) -> bool:
        bounds = zip(self.smallest, shape, self.largest, strict=False)
        return len(shape) == len(self.usual) and all(low <= size <= high for low, size, high in bounds)


def shape_ranges(inputs: Mapping[str, Shape | None], manifest: Manifest) -> dict[str, ShapeRange]:
    """`inputs` are as the model's file declares them."""
    for name in manifest.gpu.shape_ranges.keys() - inputs.keys():
        raise LoadError(
            f"model.yaml: gpu.shape_ranges: the model file has no {quote(name)}; {suggest(name, inputs)}"
        )
    return {name: _range_of(name, shape, manifest) for name, shape in inputs.items()}


def _range_of(name: str, declared: Shape | None, manifest: Manifest) -> ShapeRange:
    options = manifest.inputs.get(name, InputOptions())
    shape = options.shape or declared
    if options.shape and declared:
        shape = tuple(map(max, options.shape, declared))
    usual = options.warmup_shape
    if usual is None and shape is not None and -1 not in shape[1:]:
        usual = tuple(max(size, 1) for size in shape)
    if usual is None:
        raise LoadError(
            f"gpu.tensorrt: true needs the sizes of {name!r}: set inputs.{name}.warmup_shape to the usual "
            f"shape, and gpu.shape_ranges.{name} to [smallest, largest] if there are others."
        )
    if given := manifest.gpu.shape_ranges.get(name):
        found = ShapeRange(given[0], usual, given[1])
        if not (all(fits(end, declared) for end in given) and found.holds(usual)):
            raise LoadError(
                f"model.yaml: gpu.shape_ranges.{name}: both shapes must fit the model's, and lie around the "
                f"warmup_shape, {list(usual)}."
            )
        return found
    if not usual or (shape and shape[0] != -1):
        return ShapeRange(usual, usual, usual)
    return ShapeRange((1, *usual[1:]), usual, (max(usual[0], manifest.batching.max_size), *usual[1:]))
