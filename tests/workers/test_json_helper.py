"""Callers of the real child that reads large bodies, while some give up and some kill it."""

import asyncio
import os
import signal

import orjson
import psutil
import pytest

from oarlock.codecs.json_reader import JsonRules
from oarlock.errors import WorkerCrashed
from oarlock.spec.limits import NO_LIMIT
from oarlock.workers import json_process
from oarlock.workers.inbox import SLOT_BYTES
from oarlock.workers.json_helper import JsonHelper
from oarlock.workers.process import Child


def run(scenario):
    async def with_helper():
        helper = JsonHelper(NO_LIMIT)
        try:
            async with asyncio.timeout(60):
                return await scenario(helper)
        finally:
            await helper.close()

    return asyncio.run(with_helper())


async def read(helper, value, padding=0):
    """The values of the tensor that comes back."""
    body = orjson.dumps({"input": [[value]] * 40_000})  # Too many lists to read on the loop.
    return set((await helper.read(b" " * padding + body, JsonRules()))["input"].flat)


def pid_of(helper):
    return helper._process.child.pid


@pytest.mark.parametrize(("child_answers", "grace"), [(True, 30), (False, 0)])
def test_the_next_caller_gets_its_own_tensor(monkeypatch, child_answers, grace):
    monkeypatch.setattr(json_process, "_GRACE_SECONDS", grace)
    monkeypatch.setattr(Child, "kill_if_frozen", lambda child: None)  # Frozen stands for a long read.

    async def abandon_a_read(helper):
        await read(helper, 1)
        pid = pid_of(helper)
        if not child_answers:
            os.kill(pid, signal.SIGSTOP)
        abandoned = asyncio.create_task(read(helper, 2))
        await asyncio.sleep(0)
        abandoned.cancel()
        assert await read(helper, 3) == {3}
        assert abandoned.cancelled()
        return pid_of(helper) == pid

    assert run(abandon_a_read) == child_answers


@pytest.mark.parametrize("leaving", [(), (0,), (1,), (2,), (0, 1, 3)], ids=str)
def test_callers_in_line_get_their_own_tensors_whoever_leaves(leaving):
    async def crowd(helper):
        await read(helper, 9)
        callers = [asyncio.create_task(read(helper, value)) for value in range(5)]
        await asyncio.sleep(0)
        for at in leaving:
            callers[at].cancel()
        return [await caller for at, caller in enumerate(callers) if at not in leaving]

    assert run(crowd) == [{value} for value in range(5) if value not in leaving]


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="the system has no memfd")
def test_bodies_of_any_size_in_one_line_stay_apart():
    """Those that fit go through shared memory, and the others as frames."""
    paddings = [0, SLOT_BYTES, 5 << 20, 0, 0, SLOT_BYTES, SLOT_BYTES, 1 << 20, 0]

    async def crowd(helper):
        values = await asyncio.gather(*(read(helper, *each) for each in enumerate(paddings)))
        areas = psutil.Process(pid_of(helper)).memory_maps()
        assert sum(area.rss for area in areas if "oarlock-inbox" in area.path) > 5 << 20
        return values

    assert run(crowd) == [{value} for value in range(len(paddings))]


def test_a_body_that_kills_the_child_fails_alone(monkeypatch):
    send = Child.send_merged

    def die_of_sevens(child, header, requests, unanswered):
        if b"[7]" in requests[0]["body"].tobytes():
            os.kill(child.pid, signal.SIGKILL)
        send(child, header, requests, unanswered)

    monkeypatch.setattr(Child, "send_merged", die_of_sevens)
    poison, *others = run(
        lambda helper: asyncio.gather(*(read(helper, value) for value in (7, 1, 2)), return_exceptions=True)
    )
    assert type(poison) is WorkerCrashed and "SIGKILL" in str(poison)
    assert others == [{1}, {2}]


def test_a_child_that_cannot_start_fails_its_callers_and_is_tried_again(monkeypatch):
    async def start_late(helper):
        with monkeypatch.context() as patch:
            patch.setattr("sys.executable", "/no/such/python")
            errors = await asyncio.gather(read(helper, 1), read(helper, 2), return_exceptions=True)
        assert [type(error) for error in errors] == [WorkerCrashed] * 2
        assert "could not be started" in str(errors[0])
        return await read(helper, 3)

    assert run(start_late) == {3}


def test_an_idle_child_ends_and_the_next_body_starts_another(monkeypatch):
    async def rest(helper):
        await read(helper, 1)
        pid = pid_of(helper)
        monkeypatch.setattr(json_process, "_IDLE_SECONDS", 0)
        await helper._process._supervisor
        assert not psutil.pid_exists(pid)
        return await read(helper, 2)

    assert run(rest) == {2}
