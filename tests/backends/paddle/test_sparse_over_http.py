"""Sparse models behind a real server: concurrent callers share runs, and each gets its own answer."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from paddle import nn, sparse

from backends.paddle.exports import assert_same, copy_example, export_sparse, plain_paddle, random_coo, raw
from support.server import Server, arrays

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]
both_engines = pytest.mark.parametrize("engine", ["oarlock", "paddle"])

GRID, SLOTS = (6, 6, 3), 8


def export_net(folder, slots):
    """With an output of each kind: indices, their values, and a row per sample from a dense head."""
    convs = nn.Sequential(sparse.nn.SubmConv2D(3, 4, 3), sparse.nn.ReLU(), sparse.nn.Conv2D(4, 2, 3, 2, 1))
    head = nn.Linear(18, 5)

    def forward(x):
        x = convs(x)
        return x.indices(), x.values(), head(x.to_dense().reshape([slots, -1]))

    return export_sparse(folder, forward, [convs, head], (slots, *GRID))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("sparse")
    # A batch leaves when it is full, so that who shares a run does not depend on timing.
    batching = f"device: cpu\nbatching: {{max_size: {SLOTS}, max_wait_ms: 500}}\n"
    for engine, slots in (("oarlock", 1), ("paddle", SLOTS)):
        folder = export_net(root / engine, slots)
        (folder / "model.yaml").write_text(f"{batching}paddle: {{sparse_engine: {engine}}}\n")
    with (copy_example("voxel-backbone", root) / "model.yaml").open("a") as manifest:
        manifest.write("device: cpu\nmax_run_ms: 5000\npaddle: {sparse_engine: paddle}\n")
    shutil.rmtree(root / "voxel-backbone/golden")
    return root


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository) as server:
        yield server


@pytest.fixture(scope="module")
def reference(repository):
    """Paddle's answer to one request alone. Both exports have the same weights."""
    run = plain_paddle(repository / "paddle")

    def answer(coo):
        indices, values, rows = run(**raw(coo))
        return [indices, values, rows[: coo.shape[0]]]

    return answer


def post(server, model, coo, name="values"):
    tensor = {"indices": coo.indices.tolist(), "values": coo.values.tolist(), "shape": coo.shape}
    return server.post(model, {name: tensor})


def runs(server, model):
    return server.metric("oarlock_batch_size_count", model=model)


@both_engines
def test_concurrent_requests_share_a_run_and_get_their_own_answers(server, reference, engine):
    assert server.model(engine)["batching"]["enabled"]
    rng = np.random.default_rng(0)
    for _ in range(3):
        sizes = [(1, 3), (3, 4), (1, 0), (2, 1), (1, 2)]  # Samples, which fill the slots, and points.
        requests = [random_coo(rng, (samples, *GRID), points) for samples, points in sizes]
        before = runs(server, engine)
        with ThreadPoolExecutor(len(requests)) as pool:
            replies = list(pool.map(lambda coo: post(server, engine, coo), requests))
        for coo, reply in zip(requests, replies, strict=True):
            assert_same(arrays(reply), reference(coo))
        assert runs(server, engine) - before < len(requests)


@both_engines
def test_bad_requests_are_refused_beside_good_ones(server, reference, engine):
    good = random_coo(np.random.default_rng(0), (SLOTS, *GRID), 12)
    one = {"values": [[1, 2, 3]]}
    bad = [
        {"values": one | {"indices": [[0], [6], [0]]}},
        {"values": one | {"indices": [[SLOTS], [0], [0]]}},
        one | {"indices": [[0], [0], [-1]]},
        one | {"indices": [[0, 0], [1, 2], [1, 2]]},
    ]
    with ThreadPoolExecutor(len(bad)) as pool:
        refusals = pool.map(lambda inputs: server.post(engine, inputs), bad)
        assert_same(arrays(post(server, engine, good)), reference(good))
    assert [reply.status_code for reply in refusals] == [400] * len(bad)


@both_engines
def test_unsorted_and_repeated_entries_are_merged(server, reference, engine):
    coo = random_coo(np.random.default_rng(0), (SLOTS, *GRID), 40)
    inputs = {"indices": np.tile(coo.indices[:, ::-1], 2), "values": np.tile(coo.values[::-1] / 2, (2, 1))}
    assert_same(server.predict(engine, inputs), reference(coo))


def test_a_cloud_too_slow_for_paddle_is_refused_and_the_worker_lives(server):
    rng, shape = np.random.default_rng(0), (1, 41, 1600, 1408, 4)
    model = server.model("voxel-backbone")
    limit = int(model["notes"][0].split(" points")[0].split()[-1])
    for points in (limit + 1, limit):  # Refused by the count, then by the worker for being scattered.
        reply = post(server, "voxel-backbone", random_coo(rng, shape, points), "voxels")
        assert reply.status_code == 413 and "max_run_ms" in reply.json()["error"]
    assert post(server, "voxel-backbone", random_coo(rng, shape, 20), "voxels").status_code == 200
    assert server.model("voxel-backbone")["workers"] == model["workers"]


def test_workers_print_nothing(server):
    assert "printed" not in server.log
