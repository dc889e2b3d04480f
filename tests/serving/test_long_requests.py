"""Long requests under overload, and items that cost a task worker too much."""

import asyncio
import heapq
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest

from oarlock.errors import Overloaded, TooLarge
from oarlock.serving import backlog, forecast
from oarlock.serving.backlog import Backlog
from oarlock.serving.offload import in_lanes
from support.onnx_models import save, scale
from support.rig import assert_at_rest, error_of
from support.server import Server, wait_for

HOOKS = """
import pathlib, time

REUSED = []

def prepare(item):
    if isinstance(item, bytes):
        item = {"hang": item[5:].decode()} if item.startswith(b"hang ") else {"numbers": list(item)}
    if "hang" in item:
        pathlib.Path(item["hang"]).touch()
        time.sleep(1000)
    if "grow" in item:
        heap = []
        while True:
            heap.append(b"x" * (1 << 20))
            time.sleep(0.002)
    REUSED[:] = item["numbers"]
    return {"x": [item["numbers"]]}, REUSED

def finish(outputs, context):
    return {"y": outputs["y"][0], "x": list(context)}
"""


def ends_of(monkeypatch, requests):
    """Each request is (arrival, parts, seconds allowed), and the model does one part a second, in turn."""
    now, model_free_at, sleepers, order = 0, 0, [], count()
    monkeypatch.setattr(backlog, "monotonic", lambda: now)
    line = Backlog(slots=4)

    async def until(moment):
        heapq.heappush(sleepers, (moment, next(order), woken := asyncio.Event()))
        await woken.wait()

    async def request(arrival, parts, allowed):
        async def part(_):
            nonlocal model_free_at
            async with line.turn(ticket, 1):
                model_free_at = max(model_free_at, now) + 1
                await until(model_free_at)

        await until(arrival)
        try:
            with line.ticket(parts, arrival + allowed) as ticket:
                await in_lanes(part, range(parts), line.slots)
        except Overloaded as refusal:
            return "refused", now - arrival, refusal.retry_seconds
        return "answered" if now <= arrival + allowed else "late", now - arrival, None

    async def play():
        nonlocal now
        ends = asyncio.gather(*(request(*each) for each in requests))
        while not ends.done():
            for _ in range(20):
                await asyncio.sleep(0)
            if sleepers:
                now, _, woken = heapq.heappop(sleepers)
                woken.set()
        return ends.result()

    return asyncio.run(play())


@pytest.mark.parametrize("parts", [1, 5, 20, 55])
def test_at_three_times_capacity_the_oldest_are_answered_and_the_rest_refused_early(monkeypatch, parts):
    ends = ends_of(monkeypatch, [(0, parts, 104)] * (300 // parts))
    fit = sum(end == "answered" for end, _, _ in ends)
    assert fit >= 100 // parts
    assert [end for end, _, _ in ends] == ["answered"] * fit + ["refused"] * (len(ends) - fit)
    assert all(seconds < 20 and retry > 50 for _, seconds, retry in ends[len(ends) // 2 :])


def test_a_short_request_passes_long_ones_and_a_flood_of_them_starves_none(monkeypatch):
    ends = ends_of(monkeypatch, [(0, 100, 300), (0, 100, 1000), (10, 2, 20), *[(20, 1, 1000)] * 300])
    assert [end for end, _, _ in ends] == ["answered"] * 303


def test_the_first_in_line_is_never_refused(monkeypatch):
    assert ends_of(monkeypatch, [(0, 20, 100), (50, 20, 5)])[1][0] == "late"


def test_a_request_that_will_run_out_of_time_turns_nobody_away(monkeypatch):
    ends = ends_of(monkeypatch, [(0, 200, 30), (20, 60, 150)])
    assert ends[1][0] != "refused"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scale(folder := tmp_path_factory.mktemp("models") / "hooked")
    (folder / "model.yaml").write_text("hooks: hooks.py")
    (folder / "hooks.py").write_text(HOOKS)
    bounds = ("--max-item-seconds", 10, "--max-item-mb", 100)
    with Server(folder, "--allow-code", "--task-workers", 2, *bounds) as running:
        yield running
        assert_at_rest(running)


def invoke(server, **item):
    return server.http.post("/invoke", json={"input": item})


def test_hooks_that_hang_in_every_worker_hold_up_no_good_request(server, tmp_path):
    with ThreadPoolExecutor() as threads:
        hung = [threads.submit(invoke, server, hang=str(tmp_path / name)) for name in "ab"]
        wait_for(lambda: len(list(tmp_path.iterdir())) == 2)
        assert invoke(server, numbers=[1, 2, 3]).json()["results"] == [{"y": [2, 4, 6], "x": [1, 2, 3]}]
        assert not any(each.done() for each in hung)
    for each in hung:
        assert error_of(each.result()) == (413, "too_large")
        assert "10 s (--max-item-seconds)" in each.result().json()["error"]


def test_a_request_whose_items_all_hang_holds_up_no_other_of_several(server, tmp_path):
    def send(*files):
        return server.http.post("/invoke", files=[("file", ("a.dat", data)) for data in files])

    with ThreadPoolExecutor() as threads:
        hung = threads.submit(send, *(b"hang %b/%d" % (bytes(tmp_path), at) for at in range(6)))
        wait_for(lambda: len(list(tmp_path.iterdir())) == 4)
        assert [result["y"] for result in send(b"\1\2\3", b"\4\5\6").json()["results"]] == [
            [2, 4, 6],
            [8, 10, 12],
        ]
        assert not hung.done()
    assert error_of(hung.result()) == (413, "too_large")


def test_a_context_that_a_hook_reuses_stays_its_own_requests(server):
    with ThreadPoolExecutor(12) as threads:
        replies = threads.map(lambda at: invoke(server, numbers=[at] * 3).json()["results"][0], range(60))
    assert [reply["x"][0] for reply in replies] == list(range(60))


def test_an_item_that_takes_too_much_memory_is_refused_alone(server):
    with ThreadPoolExecutor() as threads:
        greedy = threads.submit(invoke, server, grow=True)
        while not greedy.done():
            assert invoke(server, numbers=[1, 2, 3]).is_success
    assert error_of(greedy.result()) == (413, "too_large")
    assert "100 MiB (--max-item-mb)" in greedy.result().json()["error"]


def test_a_reply_that_the_shapes_show_to_be_too_large_is_not_computed(tmp_path):
    graph = "wide (float[N, 1] x) => (float[N, 65536] y) <int64[2] by = {1, 65536}> { y = Tile(x, by) }"
    save(tmp_path / "wide", graph)
    with Server(tmp_path / "wide", "--max-pending-mb", 16) as server:
        reply = server.http.post("/predict", json={"input": [[1.0]] * 100})
        assert error_of(reply) == (413, "too_large") and "25 MiB" in reply.json()["error"]
        assert 'oarlock_batch_size_count{model="wide",version="1"} 0' in server.http.get("/metrics").text
        assert server.http.post("/predict", json={"input": [[1.0]]}).is_success


@pytest.mark.parametrize(("reading", "waiting", "error"), [(1, 0, TooLarge), (0.1, 0.9, Overloaded)])
def test_a_document_is_too_large_only_by_its_own_pages_time(monkeypatch, reading, waiting, error):
    now = 1
    monkeypatch.setattr(forecast, "monotonic", lambda: now)
    pages = forecast.Forecast(100, 1, SimpleNamespace(started=now, deadline=now + 20, is_probe=False))
    with pytest.raises(error):
        for _ in range(4):
            with pages.page():
                now += reading
            now += waiting
