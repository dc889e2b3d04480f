"""Scans to tensors, against `hard_voxelize` written out point by point."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

from oarlock.errors import InvalidInput, LoadError, TooLarge
from oarlock.spec.description import Description, InputSpec, SparseSource
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import Manifest
from oarlock.tasks import scans
from oarlock.tasks.base import Export
from oarlock.tasks.items import Options, Scan
from support.scans import hard_voxelize, lidar

SETTINGS = {"voxel_size": [0.1, 0.3, 0.5], "range": [0, -1.5, -1, 0.7, 1.5, 1], "max_points": 3}
SPARSE = InputSpec("x", "float32", (-1, 5, 10, 7, 4), sparse=SparseSource("at", "int32", True, 4, 8))
POINTS = InputSpec("points", "float32", (-1, 4))
VOXELS, COUNTS = InputSpec("voxels", "float32", (-1, 3, 4)), InputSpec("counts", "int32", (-1,))
CELLS = InputSpec("cells", "int32", (-1, 3))


def task_for(*inputs, **settings):
    export = Export(Path(), Path(), Manifest(scan=SETTINGS | settings), Description("cpu", inputs, ()))
    return pickle.loads(pickle.dumps(scans.find(export)))


def prepare(task, data, fields=None):
    return task.prepare(Scan(data if isinstance(data, bytes) else data.tobytes(), fields), Options())[0]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def crowd(seed, fields=4):
    """Many points to a voxel, some off the grid, and half of them on a border between cells."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-1, 1, (rng.integers(1, 900), fields)) * [0.9, 1.7, 1.2, 1, 1][:fields]
    points[::2] = points[::2].round(1)
    return rng.permutation(points).astype("float32")


@pytest.mark.parametrize("max_voxels", [1, 40, 40000])
def test_voxels_are_exactly_those_of_hard_voxelize(max_voxels):
    encoder = task_for(COUNTS, VOXELS, CELLS, max_voxels=max_voxels)
    backbone = task_for(SPARSE, max_voxels=max_voxels)
    for points in map(crowd, range(15)):
        voxels, cells, counts = hard_voxelize(points, **SETTINGS, max_voxels=max_voxels)
        for name, expected in {"voxels": voxels, "cells": cells, "counts": counts}.items():
            np.testing.assert_array_equal(prepare(encoder, points)[name], expected, strict=True)
        coo, order = prepare(backbone, points)["x"], np.lexsort(cells.T[::-1])
        assert coo.shape == (1, 5, 10, 7, 4)
        assert coo.indices.T.tolist() == [[0, *cell] for cell in cells[order].tolist()]
        means = voxels.sum(axis=1) / counts[:, None].astype("float32")
        np.testing.assert_array_equal(coo.values, means[order], strict=True)


@pytest.mark.parametrize("layout", [(-1, 4), (4, -1)])
def test_a_model_that_builds_its_own_sparse_tensor_gets_means_and_sample_indices(layout):
    tensors = prepare(task_for(InputSpec("at", "int64", layout), POINTS), crowd(0))
    voxels, cells, counts = hard_voxelize(crowd(0), **SETTINGS)
    rows = tensors["at"] if layout[0] == -1 else tensors["at"].T
    assert (rows.dtype, rows.tolist()) == ("int64", [[0, *cell] for cell in cells.tolist()])
    np.testing.assert_allclose(tensors["points"], voxels.sum(axis=1) / counts[:, None], rtol=1e-6)


def test_every_form_of_a_file_gives_the_same_points():
    points, task = lidar(500, 5), task_for(POINTS)
    four = points[:, :4].copy()
    spoiled = np.insert(four, [0, 9, 9], [[np.nan, 0, 0, 0], [0, 0, -np.inf, 0], [1, 1, 0, np.nan]], axis=0)
    files = [four, spoiled, npy(four), npy(np.asfortranarray(four, ">f8")), npy(spoiled)]
    for tensors in [
        *(prepare(task, file) for file in files),
        prepare(task, points, 5),
        prepare(task, npy(points), 5),
    ]:
        np.testing.assert_array_equal(tensors["points"], four, strict=True)


@pytest.mark.parametrize("points", [[[1e38, 0, 0, 1], [0, -3e38, 0, 1]], [[np.nan] * 4]], ids=str)
@pytest.mark.filterwarnings("error")
def test_a_scan_with_nothing_in_range_is_refused(points):
    for task in (task_for(SPARSE), task_for(VOXELS, CELLS, COUNTS)):
        with pytest.raises(InvalidInput, match=r"None of the scan's 2 points|no point"):
            prepare(task, np.float32(points))


@pytest.mark.parametrize(("true", "claimed"), [(5, 4), (4, 5), (3, 4), (6, 4), (4, 3)])
@pytest.mark.parametrize("count", [60, 1200, 60000])
def test_the_wrong_fields_are_refused_even_where_the_length_fits_them(true, claimed, count):
    task = task_for(InputSpec("points", "float32", (-1, 3)))
    with pytest.raises(InvalidInput, match=f"plainly have {true} fields, not {claimed}.*`fields`"):
        prepare(task, lidar(count, true), claimed)


def test_the_right_fields_are_never_refused():
    task = task_for(InputSpec("points", "float32", (-1, 3)))
    for seed in range(300):
        rng = np.random.default_rng(seed)
        count, fields = int(rng.choice([1, 2, 5, 10, 30, 105, 840])), int(rng.integers(3, 7))
        for points in (lidar(count, fields, seed), rng.random((count, fields)), np.zeros((count, fields))):
            assert len(prepare(task, points.astype("float32"), fields)["points"]) == count


@pytest.mark.parametrize(
    ("data", "fields", "message"),
    [
        (b"", None, "empty file"),
        (lidar(7, 5), None, "140 bytes are not whole points of 4"),
        (lidar(400, 4).astype("float64"), None, "float32"),
        (lidar(400, 4).astype(">f4"), None, "little-endian"),
        (npy(lidar(8, 5)), None, "5 columns, not 4 fields"),
        (npy(np.zeros(8)), None, "a row for each point"),
        (npy(lidar(8, 4))[:-3], None, "The scan cannot be read"),
        (lidar(8, 3), 3, "4 to 64 fields, not 3"),
        (lidar(8, 4), 0, "4 to 64 fields, not 0"),
    ],
    ids=range(9),
)
def test_a_file_that_does_not_fit_is_refused(data, fields, message):
    with pytest.raises(InvalidInput, match=message):
        prepare(task_for(SPARSE), data, fields)


def test_padded_voxels_count_against_the_limit():
    task = task_for(InputSpec("voxels", "float32", (-1, -1, 4)), CELLS, max_points=10**9)
    with pytest.raises(TooLarge, match=r"voxels would take .*--flag"):
        task.prepare(Scan(crowd(0).tobytes()), Options(limit=Limit(1 << 20, "--flag")))


def test_several_scans_are_samples_or_are_refused_but_never_one_cloud():
    task = task_for(SPARSE)
    parts = [prepare(task, crowd(seed)) for seed in range(2)]
    assert np.bincount(task.join(parts)["x"].indices[0]).tolist() == [part["x"].nnz for part in parts]
    for task in (task_for(POINTS), task_for(VOXELS, CELLS, COUNTS)):
        with pytest.raises(InvalidInput, match="one at a time"):
            task.join([prepare(task, crowd(seed)) for seed in range(2)])


@pytest.mark.parametrize(
    "inputs", [[SPARSE], [POINTS], [VOXELS, CELLS, COUNTS], [InputSpec("points", "float32", (-1, 32, 3))]]
)
def test_the_examples_give_tensors_that_fit(inputs):
    task = task_for(*inputs, fields=5)
    assert task.examples()
    for example in task.examples():
        tensors = task.prepare(example, Options())[0]
        for spec in inputs:
            sizes = zip(spec.shape, tensors[spec.name].shape, strict=True)
            assert all(size > 0 and wanted in (-1, size) for wanted, size in sizes)


@pytest.mark.parametrize(
    ("inputs", "settings", "message"),
    [
        ([SPARSE], {"voxel_size": None}, "scan.voxel_size is needed"),
        ([SPARSE], {"range": None}, "scan.range is needed"),
        ([SPARSE], {"range": [0, 0.7, -1.5, 1.5, -1, 1]}, "scan.range cannot"),
        ([SPARSE], {"voxel_size": [0.05, 0.3, 0.5]}, r"scan.voxel_size .*\[4, 10, 14\].*\[5, 10, 7\]"),
        ([VOXELS, CELLS], {"voxel_size": [1e-9] * 3}, "scan.voxel_size cannot"),
        ([SPARSE], {"fields": 3}, "scan.fields cannot"),
        ([VOXELS, CELLS, COUNTS], {"max_points": 5}, "scan.max_points cannot"),
        ([InputSpec("image", "float32", (-1, 3, 8, 8))], {}, "scan cannot .* 'image' float32"),
        ([POINTS, InputSpec("other", "float32", (-1, 4))], {}, "scan cannot"),
    ],
)
def test_settings_that_cannot_be_honoured_name_their_key(inputs, settings, message):
    with pytest.raises(LoadError, match=message):
        task_for(*inputs, **settings)
