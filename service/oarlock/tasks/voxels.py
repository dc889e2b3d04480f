"""Points to voxels, with the results of Paddle3D's `hard_voxelize`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oarlock.errors import TooLarge
from oarlock.spec.tensors import Array

# A point's cell and its place in the scan share one int64, because sorting values beats sorting indices.
_PLACE_BITS = 27
MAX_CELLS = 2 ** (63 - _PLACE_BITS)


@dataclass(frozen=True, slots=True)
class Voxels:
    cells: Array
    """`[3, voxels]`: z, y and x."""
    counts: Array
    starts: Array
    """Where each voxel's points begin in `points`. The first `count` are the ones that it keeps."""
    points: Array

    def padded(self, slots: int) -> Array:
        """`[voxels, slots, fields]`, with zeros after a voxel's last point."""
        padded = np.zeros((len(self.counts), slots, self.points.shape[1]), np.float32)
        for slot, (voxels, points) in enumerate(self._by_slot()):
            padded[voxels, slot] = points
        return padded

    def means(self) -> Array:
        sums = np.zeros((len(self.counts), self.points.shape[1]), np.float32)
        for voxels, points in self._by_slot():
            sums[voxels] = sums.take(voxels, axis=0) + points
        means: Array = sums / self.counts[:, None].astype(np.float32)
        return means

    def _by_slot(self) -> Iterator[tuple[Array, Array]]:
        """The voxels that have a first point, and those points; then the same for the second, and so on."""
        voxels, slot = np.arange(len(self.counts)), 0
        while len(voxels):
            yield voxels, self.points.take(self.starts.take(voxels) + slot, axis=0)
            slot += 1
            voxels = voxels.compress(self.counts.take(voxels) > slot)


@dataclass(frozen=True, slots=True)
class Voxeliser:
    """Sizes and bounds are in x, y, z order. The arithmetic is float32's, which matters on a border."""

    voxel_size: tuple[float, ...]
    range: tuple[float, ...]
    max_points: int
    max_voxels: int

    @property
    def grid(self) -> tuple[int, ...]:
        """Cells along z, y and x, or 0 where the settings give no number."""
        with np.errstate(all="ignore"):
            low, high = np.array(self.range, np.float32).reshape(2, 3)
            cells = (high - low) / np.array(self.voxel_size, np.float32)
        return tuple(int(float(size) + 0.5) if 0 < size < np.inf else 0 for size in cells[::-1])

    def __call__(self, points: Array, *, in_grid_order: bool = False) -> Voxels:
        """The first `max_voxels` voxels to appear, in that order unless `in_grid_order`."""
        if len(points) > 2**_PLACE_BITS:
            raise TooLarge(f"The scan has {len(points)} points, and {2**_PLACE_BITS} is the most.")
        keys, inside = np.zeros(len(points), np.int64), np.ones(len(points), bool)
        with np.errstate(all="ignore"):  # Only points off the grid overflow.
            for axis, size in zip((2, 1, 0), self.grid, strict=True):
                from_corner = points[:, axis] - np.float32(self.range[axis])
                cells = np.floor(from_corner / np.float32(self.voxel_size[axis]))
                inside &= (cells >= 0) & (cells < size)
                keys = keys * size + cells.astype(np.int64)
        places = np.flatnonzero(inside)
        packed = np.sort(keys.take(places) << _PLACE_BITS | places)
        keys, places = packed >> _PLACE_BITS, packed & (2**_PLACE_BITS - 1)
        starts = np.flatnonzero(np.diff(keys, prepend=-1) != 0)
        counts = np.minimum(np.diff(starts, append=len(keys)), min(self.max_points, len(keys)))

        kept = places.take(starts).argsort()[: self.max_voxels]
        if in_grid_order:
            kept.sort()
        starts, counts = starts.take(kept), counts.take(kept)
        zyx = np.array(np.unravel_index(keys.take(starts), self.grid))
        return Voxels(zyx, counts, starts, points.take(places, axis=0))
