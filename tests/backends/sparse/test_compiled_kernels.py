"""Threads, the cache of machine code, and who pays for Numba."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from backends.sparse.cases import assert_close, random_cloud
from oarlock.backends import sparse
from oarlock.backends.sparse.threads import share
from support.server import MODELS, ROOT

# The smallest kernel, in a process of its own. It prints how often the cache spared it a compile.
UNITE = """
import sys, pathlib, numpy as np
from oarlock.backends.sparse import compiler, neighbours
compiler.keep_compiled_in(pathlib.Path(sys.argv[1]))
unite, merged = compiler.compiled(neighbours.unite, *["int64[::1]"] * 3), np.zeros(3, int)
assert unite(np.array([1, 3]), np.array([2, 3]), merged) == 3 and merged.tolist() == [1, 2, 3]
print(sum(unite.stats.cache_hits.values()))
"""


def python(code, *arguments):
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    variables["PYTHONPATH"] = str(ROOT / "service")
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def net(x, threads):
    rng = np.random.default_rng(0)
    first, second = (rng.normal(size=(3, 3, 3, *sizes)).astype("float32") for sizes in ((5, 20), (20, 33)))
    x = sparse.Conv(first, subm=True, relu=True, threads=threads)(x)
    x = sparse.Conv(second, strides=[1, 2, 2], threads=threads)(x)
    return sparse.max_pool(x, [2, 2, 2], threads=threads)


def cloud():
    return random_cloud(np.random.default_rng(0), (2, 20, 50, 50), 5, count=12000)


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_any_number_of_threads_gives_the_same_bits(threads):
    alone, shared = net(cloud(), 1), net(cloud(), threads)
    assert shared.indices().tobytes() == alone.indices().tobytes()
    assert shared.values.tobytes() == alone.values.tobytes()


def test_a_sample_has_the_same_bits_alone_as_in_a_batch():
    both = cloud()
    second = both.indices()[0] == 1
    alone = net(
        sparse.SparseTensor.from_indices(both.indices()[:, second], both.values[second], both.shape), 1
    )
    assert net(both, 1).values[-alone.nnz :].tobytes() == alone.values.tobytes()


def test_work_is_shared_among_exactly_the_threads_given():
    all_there = threading.Barrier(3, timeout=30)

    def work(job):
        all_there.wait()
        return job, threading.get_ident()

    jobs, threads = zip(*share(work, range(12), 3), strict=True)
    assert (jobs, len(set(threads))) == (tuple(range(12)), 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [1, 8, 16, 17, 64])
def test_every_strip_of_output_channels_is_computed(channels, dtype):
    rng = np.random.default_rng(channels)
    x = random_cloud(rng, (1, 5, 5), 19, dtype, count=13)
    weight, bias = (
        rng.normal(size=(1, 1, 19, channels)).astype(dtype),
        rng.normal(size=channels).astype(dtype),
    )
    assert_close(sparse.Conv(weight, bias, relu=True)(x).values, (x.values @ weight[0, 0] + bias).clip(0))


def test_nan_passes_through_relu_and_pooling():
    x = sparse.SparseTensor.from_indices(np.array([[0, 0], [0, 1]]), np.float32([[np.nan], [1]]), (1, 2, 1))
    y = sparse.Conv(np.ones((1, 1, 1), "float32"), relu=True)(x)
    assert np.isnan(sparse.max_pool(y, [2]).values).tolist() == [[True]]


def test_the_cache_spares_a_compile_and_outlives_damage(tmp_path):
    assert [python(UNITE, tmp_path), python(UNITE, tmp_path)] == ["0", "1"]
    [code] = tmp_path.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert python(UNITE, tmp_path) == "0"
    assert not code.exists()


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    assert python(UNITE, tmp_path / "file" / "cache") == "0"
    assert not list((ROOT / "service").rglob("*.nbi"))


def test_only_a_sparse_model_imports_numba_and_it_compiles_at_load(tmp_path):
    code = """
import os, sys, pathlib, numpy as np
from oarlock.backends.base import LoadSpec, ModelFiles
from oarlock.backends.paddle import load
from oarlock.backends.sparse.compiler import compiled
from oarlock.spec.manifest import Manifest
from oarlock.spec.tensors import Coo
cache, os.environ["NUMBA_CACHE_DIR"], dense, voxels = sys.argv[1:]

def loaded(folder):
    graph = pathlib.Path(folder, "model.json")
    files = ModelFiles("paddle-json", graph, graph.with_suffix(".pdiparams"))
    return load(LoadSpec(files, Manifest(device="cpu"), pathlib.Path(cache), threads=2))

loaded(dense)
assert "numba" not in sys.modules
model, kernels = loaded(voxels), compiled.cache_info().currsize
cells = np.array(np.unravel_index(np.arange(9000), (1, 41, 1600, 1408)))
model.run({"voxels": Coo(cells, np.ones((9000, 4), "float32"), (1, 41, 1600, 1408, 4))})
assert compiled.cache_info().currsize == kernels > 0
import threading
print(sum(thread.name.startswith("sparse") for thread in threading.enumerate()))
"""
    dense = next(path for path in sorted(MODELS.glob("*/model.json")) if "_sp" not in path.read_text())
    assert (
        python(code, tmp_path, os.environ["NUMBA_CACHE_DIR"], dense.parent, MODELS / "voxel-backbone") == "1"
    )
