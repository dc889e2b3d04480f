"""A caller that gives up on a large body, with the real child that reads it."""

import asyncio
import os
import signal

import orjson
import pytest

from oarlock.codecs.json_reader import JsonRules
from oarlock.limits import NO_LIMIT
from oarlock.workers import json_helper


def body(value):
    return orjson.dumps({"input": [[value]] * 40_000})  # Too many lists to read on the loop.


async def abandon_a_read(child_answers):
    """Returns whether the same child reads the next body."""
    helper = json_helper.JsonHelper(NO_LIMIT)
    try:
        await helper.read(body(1), JsonRules())
        pid = helper._child.pid
        if not child_answers:
            os.kill(pid, signal.SIGSTOP)
        abandoned = asyncio.create_task(helper.read(body(2), JsonRules()))
        await asyncio.sleep(0)
        abandoned.cancel()
        assert ((await helper.read(body(3), JsonRules()))["input"] == 3).all()
        assert abandoned.cancelled()
        return helper._child.pid == pid
    finally:
        await helper.close()


@pytest.mark.parametrize(("child_answers", "grace"), [(True, 30), (False, 0.01)])
def test_the_next_caller_gets_its_own_tensor(monkeypatch, child_answers, grace):
    monkeypatch.setattr(json_helper, "_GRACE_SECONDS", grace)
    assert asyncio.run(abandon_a_read(child_answers)) == child_answers
