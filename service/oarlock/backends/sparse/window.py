"""The geometry of a convolution or a pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.backends.sparse.sites import Grid
from oarlock.errors import InvalidInput


class Axis(NamedTuple):
    """Tap `t` of output cell `o` reads input cell `o * stride - padding + t * dilation`."""

    kernel: int
    stride: int
    padding: int
    dilation: int

    def output_size(self, size: int) -> int:
        return (size + 2 * self.padding - self.dilation * (self.kernel - 1) - 1) // self.stride + 1


@dataclass(frozen=True, slots=True)
class Window:
    axes: tuple[Axis, ...]
    subm: bool

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        strides: Sequence[int] | None,
        paddings: Sequence[int] | None,
        dilations: Sequence[int] | None,
        subm: bool = False,
    ) -> "Window":
        """Raises `ValueError` unless each list holds one valid number per axis."""
        if subm:  # Paddle ignores what a submanifold convolution is given for these.
            strides, paddings = None, [size // 2 for size in kernel]
        columns = [
            _per_axis("kernel sizes", kernel, len(kernel), least=1),
            _per_axis("strides", strides, len(kernel), least=1),
            _per_axis("paddings", paddings, len(kernel), least=0),
            _per_axis("dilations", dilations, len(kernel), least=1),
        ]
        return cls(tuple(map(Axis._make, zip(*columns, strict=True))), subm)

    @property
    def keeps_sites(self) -> bool:
        """Whether the output is active exactly where the input is."""
        return self.subm and all(axis.output_size(1) == 1 and axis.kernel % 2 for axis in self.axes)

    def output_grid(self, grid: Grid) -> Grid:
        if len(grid) != len(self.axes) + 1:
            raise InvalidInput(
                f"A {len(self.axes)}-D sparse layer needs {len(self.axes) + 1} sparse dimensions, "
                f"samples included, but its input has {len(grid)}."
            )
        space = [axis.output_size(size) for axis, size in zip(self.axes, grid[1:], strict=True)]
        if min(space) < 1:
            raise InvalidInput(f"The sparse grid {list(grid[1:])} is smaller than the layer's kernel.")
        return (grid[0], *space)


def _per_axis(name: str, given: Sequence[int] | None, rank: int, least: int) -> list[int]:
    if given is None:
        return [least] * rank
    if not 0 < len(given) == rank or min(given) < least:
        raise ValueError(f"Expected {rank} {name} of at least {least}, not {list(given)}.")
    return [int(number) for number in given]
