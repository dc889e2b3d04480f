"""Large dense batches reach a worker through shared memory, where one must never overwrite another."""

import os
import resource
import signal
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock import Client
from oarlock.spec.merging import merge
from oarlock.spec.tensors import DTYPES, Coo
from oarlock.workers.inbox import SLOT_BYTES, Inbox, new_inbox
from support import onnx_models
from support.rig import worker_pid
from support.server import Server

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="the system has no memfd")

LARGE = 1 << 16


@pytest.fixture
def ends():
    """The front's end and the worker's."""
    with new_inbox() as (front, descriptor):
        return front, Inbox(descriptor)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
        assert found[name].flags.aligned


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "string"])
@pytest.mark.parametrize("rows", [[2], [1, 3, 2]], ids=["lone", "merged"])
def test_the_worker_reads_what_merging_gives(ends, dtype, rows):
    front, worker = ends
    rng = np.random.default_rng(0)
    requests = [
        {
            "odd": rng.integers(0, 9, (count, 3), np.uint8),
            "strided": rng.integers(0, 3, (LARGE, count)).astype(dtype).T,
            "empty": np.zeros((count, 0), dtype),
        }
        for count in rows
    ]
    assert_same(worker.arrays(front.put(requests, unanswered=[])), merge(requests))


def test_a_lone_request_may_hold_a_scalar_and_inputs_of_different_lengths(ends):
    front, worker = ends
    request = {"scalar": np.array(7, np.int8), "long": np.arange(LARGE), "short": np.ones(2, np.float16)}
    assert_same(worker.arrays(front.put([request], unanswered=[])), request)


@pytest.mark.parametrize(
    "other",
    [np.array(["text"], object), Coo(np.zeros((1, 1), np.int64), np.ones(1), (9,))],
    ids=["strings", "sparse"],
)
def test_a_batch_with_anything_but_plain_numbers_goes_as_a_frame(ends, other):
    assert ends[0].put([{"x": np.ones(LARGE), "other": other}], unanswered=[]) is None


@pytest.mark.parametrize("unanswered", [[], [{"x": ("uint8", (1,), 0)}]])
def test_only_a_batch_that_is_large_and_fits_a_slot_is_shared(ends, unanswered):
    sizes = (100, SLOT_BYTES + 1, SLOT_BYTES)
    shared = [ends[0].put([{"x": np.zeros(size, np.uint8)}], unanswered) is not None for size in sizes]
    assert shared == [False, False, True]


@given(st.lists(st.sampled_from(["answer", "answer", 10, LARGE, 3 * LARGE, SLOT_BYTES + 1]), max_size=30))
def test_a_batch_stays_whole_until_it_is_answered(events):
    with new_inbox() as (inbox, _):
        unanswered = deque()
        for mark, event in enumerate(events, 1):
            if event != "answer":
                places = inbox.put(
                    [{"x": np.broadcast_to(np.uint8(mark), event)}], [own for _, own in unanswered]
                )
                unanswered.append((mark, places))
            elif unanswered:
                del unanswered[mark % len(unanswered)]
            assert all((inbox.arrays(places)["x"] == own).all() for own, places in unanswered if places)


def shared_bytes(pid):
    return sum(area.rss for area in psutil.Process(pid).memory_maps() if "oarlock-inbox" in area.path)


def check_a_crowd(server):
    def call(seed):
        rng = np.random.default_rng(seed)
        with Client(server.url) as client:
            for _ in range(12):
                x = rng.random((rng.integers(1, 4), rng.choice([8, LARGE])), np.float32)
                np.testing.assert_array_equal(client.predict("double", x=x)["y"], x * 2)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))


def test_a_crowd_gets_its_own_answers_from_a_worker_and_from_the_next(tmp_path):
    onnx_models.scale(tmp_path / "double", shape="N, M")
    with Server(tmp_path) as server:
        first = worker_pid(server, "double")
        assert shared_bytes(first) == 0
        check_a_crowd(server)
        assert shared_bytes(first) > 0

        os.kill(first, signal.SIGKILL)
        check_a_crowd(server)
        assert shared_bytes(worker_pid(server, "double")) > 0
        mapped = psutil.Process(server.process.pid).memory_maps(grouped=False)
        assert sum("oarlock-inbox" in area.path for area in mapped) == 1


def test_a_server_that_is_refused_shared_memory_sends_frames(tmp_path):
    onnx_models.scale(tmp_path / "double", shape="N, M")
    server = Server(tmp_path)
    # Not in `preexec_fn`: that needs a full fork, which the threads of an earlier gRPC test can abort.
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (SLOT_BYTES, SLOT_BYTES))
    with server:
        check_a_crowd(server)
        assert shared_bytes(worker_pid(server, "double")) == 0
