"""LiDAR scans, for models that take raw points, a sparse tensor of voxels, or voxels with coordinates."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from oarlock.codecs.scan_files import read_scan
from oarlock.errors import InvalidInput, LoadError
from oarlock.spec.description import InputSpec, Shape
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import ScanOptions
from oarlock.spec.tensors import Array, Coo, Tensors
from oarlock.tasks.base import Export, Task
from oarlock.tasks.items import Options, Scan
from oarlock.tasks.voxels import MAX_CELLS, Voxeliser

_MAX_FIELDS = 64
_EXAMPLE_POINTS = (12, 200)


@dataclass(frozen=True)
class _ScanTask(Task[Scan]):
    takes = "scans"
    settings: ScanOptions
    features: InputSpec
    """The input that gets the points' leading fields."""

    @abstractmethod
    def _tensors(self, points: Array, limit: Limit) -> tuple[Tensors, int]:
        """The tensors, and how many of the scan's points they hold."""

    @property
    def channels(self) -> int:
        channels = _shape(self.features)[-1]
        return self.settings.fields if channels == -1 else channels

    def steps(self) -> list[str]:
        kept = f", of which the model takes {self.channels}" if self.channels < self.settings.fields else ""
        return [f"read points of {self.settings.fields} fields{kept}", "drop points that are not finite"]

    def prepare(self, item: Scan, options: Options) -> tuple[Tensors, tuple[int, int]]:
        fields, fewest = self.settings.fields if item.fields is None else item.fields, max(self.channels, 3)
        if not fewest <= fields <= _MAX_FIELDS:
            raise InvalidInput(f"This model takes points of {fewest} to {_MAX_FIELDS} fields, not {fields}.")
        points = read_scan(item.data, fields, options.limit)[:, :fewest]
        if not len(points):
            raise InvalidInput("The scan has no point whose values are all finite.")
        tensors, used = self._tensors(points, options.limit)
        if not used:
            low, high = (
                np.round(end.astype(float), 2).tolist()
                for end in (points[:, :3].min(0), points[:, :3].max(0))
            )
            raise InvalidInput(
                f"None of the scan's {len(points)} points, which run from {low} to {high}, is within "
                f"the model's scan.range {list(self.settings.range or ())}; check their units and origin."
            )
        return tensors, (len(points), used)

    def remarks(self, contexts: Sequence[tuple[int, int]]) -> dict[str, Any]:
        return {"points_sent": [sent for sent, _ in contexts], "points_used": [used for _, used in contexts]}

    def join(self, prepared: Sequence[Tensors]) -> Tensors:
        if len(prepared) > 1 and not self._has_a_row_per_scan():
            raise InvalidInput("This model takes one scan in a request; send them one at a time.")
        return super().join(prepared)

    def _has_a_row_per_scan(self) -> bool:
        return True

    def examples(self) -> list[Scan]:
        return [self._example(points) for points in _EXAMPLE_POINTS]

    def _example(self, count: int) -> Scan:
        """Points around the middle of the range, close enough to be neighbours."""
        low, high = np.reshape(self.settings.range or (-10, -10, -2, 10, 10, 2), (2, 3))
        extent = np.minimum(high - low, 8 * np.array(self.settings.voxel_size or np.inf))
        points = np.random.default_rng(count).random((count, self.settings.fields))
        points[:, :3] = (low + high) / 2 + (points[:, :3] - 0.5) * extent
        return Scan(points.astype("<f4").tobytes())


@dataclass(frozen=True)
class _RawPoints(_ScanTask):
    def steps(self) -> list[str]:
        return [*super().steps(), "pass the points as they are"]

    def _tensors(self, points: Array, limit: Limit) -> tuple[Tensors, int]:
        array = np.ascontiguousarray(points[:, : self.channels], self.features.dtype)
        return {self.features.name: array[None] if self._has_a_row_per_scan() else array}, len(points)

    def _has_a_row_per_scan(self) -> bool:
        return len(_shape(self.features)) == 3

    def examples(self) -> list[Scan]:
        points = _shape(self.features)[-2]
        return super().examples() if points == -1 else [self._example(points)]


@dataclass(frozen=True)
class _Voxelising(_ScanTask):
    voxeliser: Voxeliser

    def steps(self) -> list[str]:
        voxeliser, grid = self.voxeliser, " x ".join(map(str, self.voxeliser.grid))
        return [
            *super().steps(),
            f"cut {list(voxeliser.range)} into {grid} (z, y, x) voxels of {list(voxeliser.voxel_size)}",
            f"keep the first {voxeliser.max_voxels} voxels, with {voxeliser.max_points} points each at most",
        ]


@dataclass(frozen=True)
class _SparseVoxels(_Voxelising):
    def steps(self) -> list[str]:
        return [*super().steps(), "average each voxel's points"]

    def _tensors(self, points: Array, limit: Limit) -> tuple[Tensors, int]:
        voxels = self.voxeliser(points, in_grid_order=True)
        values = np.ascontiguousarray(voxels.means()[:, : self.channels], self.features.dtype)
        shape = (1, *_shape(self.features)[1:])
        return {self.features.name: Coo(_with_sample(voxels.cells), values, shape)}, int(voxels.counts.sum())


@dataclass(frozen=True)
class _VoxelTensors(_Voxelising):
    coordinates: InputSpec
    counts: InputSpec | None

    def steps(self) -> list[str]:
        return [
            *super().steps(),
            "pad each voxel with zeros" if self._encodes else "average each voxel's points",
        ]

    @property
    def _encodes(self) -> bool:
        """Whether the model has a voxel encoder of its own."""
        return len(_shape(self.features)) == 3

    def _tensors(self, points: Array, limit: Limit) -> tuple[Tensors, int]:
        voxels, slots = self.voxeliser(points), self.voxeliser.max_points
        if self._encodes:
            limit.check(len(voxels.counts) * slots * points.shape[1] * points.itemsize, "The scan's voxels")
        layout = _shape(self.coordinates)
        cells = _with_sample(voxels.cells) if 4 in layout else voxels.cells
        arrays = [
            (
                self.features,
                (voxels.padded(slots) if self._encodes else voxels.means())[..., : self.channels],
            ),
            (self.coordinates, cells.T if layout[0] == -1 else cells),
        ]
        if self.counts:
            arrays.append((self.counts, voxels.counts.reshape(_shape(self.counts))))
        tensors = {spec.name: np.ascontiguousarray(array, spec.dtype) for spec, array in arrays}
        return tensors, int(voxels.counts.sum())

    def _has_a_row_per_scan(self) -> bool:
        return False  # Even with a column for the sample, nothing shows that the graph reads it.


def find(export: Export) -> Task[Any] | None:
    if (settings := export.manifest.scan) is None:
        return None
    task = _task_for(export.description.inputs, settings)
    if task.channels > settings.fields:
        why = f"{task.features.name!r} takes {task.channels} values for a point, not {settings.fields}"
        raise _unhonoured("scan.fields", why)
    return task


def _task_for(inputs: Sequence[InputSpec], settings: ScanOptions) -> _ScanTask:
    """Inputs are told apart by their shapes, as exporters agree on no names."""
    counts = [spec for spec in inputs if _shape(spec) in ((-1,), (-1, 1))]
    floats = [spec for spec in inputs if spec.dtype.startswith("float") and spec not in counts]
    # A voxel encoder may take its coordinates as floats, so it is the input of higher rank that has features.
    features = max(floats, key=lambda spec: len(_shape(spec)), default=None)
    others = [spec for spec in inputs if spec is not features and spec not in counts]
    shape = _shape(features) if features else ()
    if features and len(inputs) == 1:
        if features.sparse and features.sparse.dims == len(shape) - 1 == 4:
            return _SparseVoxels(settings, features, _voxeliser(settings, shape[1:4]))
        if not features.sparse and len(shape) in (2, 3):
            return _RawPoints(settings, features)
    elif (
        features
        and not features.sparse
        and (shape[:-1] == (-1,) or (len(shape) == 3 and shape[0] == -1))
        and len(counts) <= 1
        and [_shape(spec) for spec in others] in ([(-1, 3)], [(-1, 4)], [(3, -1)], [(4, -1)])
        and (len(shape) == 3 or others[0] not in floats)
    ):
        if len(shape) == 3 and shape[1] not in (-1, settings.max_points):
            why = f"the input {features.name!r} holds {shape[1]} points in a voxel, not {settings.max_points}"
            raise _unhonoured("scan.max_points", why)
        return _VoxelTensors(settings, features, _voxeliser(settings), others[0], next(iter(counts), None))
    found = ", ".join(f"{spec.name!r} {spec.dtype} {list(_shape(spec))}" for spec in inputs)
    raise _unhonoured(
        "scan",
        "a model must take points [-1, fields], a sparse input [-1, z, y, x, fields], or voxels "
        f"[-1, points, fields] with coordinates [-1, 3 or 4] and counts [-1], and this one takes {found}",
    )


def _voxeliser(settings: ScanOptions, model_grid: Shape | None = None) -> Voxeliser:
    if settings.voxel_size is None or settings.range is None:
        missing = "voxel_size" if settings.voxel_size is None else "range"
        raise LoadError(f"scan.{missing} is needed, because the model takes voxels.")
    voxeliser = Voxeliser(settings.voxel_size, settings.range, settings.max_points, settings.max_voxels)
    grid = voxeliser.grid
    if min(grid) < 1:
        raise _unhonoured("scan.range", "it holds no voxel; write the lowest x, y and z, then the highest")
    gives = f"with scan.range it gives a grid of {list(grid)} (z, y, x)"
    if prod(grid) > MAX_CELLS:
        raise _unhonoured("scan.voxel_size", f"{gives}, and {MAX_CELLS} cells are the most")
    if model_grid and any(ours > theirs for ours, theirs in zip(grid, model_grid, strict=True)):
        raise _unhonoured("scan.voxel_size", f"{gives}, which does not fit the model's {list(model_grid)}")
    return voxeliser


def _unhonoured(key: str, why: str) -> LoadError:
    return LoadError(f"{key} cannot be honoured: {why}.")


def _shape(spec: InputSpec) -> Shape:
    return spec.shape or ()


def _with_sample(cells: Array) -> Array:
    return np.pad(cells, [(1, 0), (0, 0)])
