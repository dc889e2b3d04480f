"""The pool with real task workers, while callers give up, hog it and kill its members."""

import asyncio
import os
import signal
import time
from fractions import Fraction
from pickle import UnpicklingError

import numpy as np
import psutil
import pytest

from oarlock.errors import InvalidInput, ModelError, OarlockError, WorkerCrashed
from oarlock.spec.casting import dtype_named
from oarlock.workers import task_pool
from oarlock.workers.inbox import SLOT_BYTES
from oarlock.workers.task_pool import TaskPool
from support.yielding import sum_around_a_run

FOR_EVER = (time.sleep, 1000)


def play(scenario, ceiling=2):
    async def with_pool():
        pool = TaskPool(ceiling)
        try:
            async with asyncio.timeout(60):
                return await scenario(pool)
        finally:
            await pool.close()

    return asyncio.run(with_pool())


async def result(pool, *work, owner="a"):
    return (await pool.run(owner, *work))[0]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_members_start_on_demand_up_to_the_ceiling_and_end_when_idle(monkeypatch):
    monkeypatch.setattr(task_pool, "IDLE_SECONDS", 0.3)

    async def scenario(pool):
        assert pool.workers == []
        pids = set(await asyncio.gather(*(result(pool, os.getpid) for _ in range(9))))
        await until(lambda: not pool.workers)
        assert 1 <= len(pids) <= 2 and not any(map(psutil.pid_exists, pids))
        return await result(pool, abs, -3)

    assert play(scenario) == 3


def test_each_caller_gets_its_own_result_or_error_whatever_its_size_and_whoever_leaves():
    async def scenario(pool):
        arrays = [np.full(size, at, np.int8) for at, size in enumerate([1, SLOT_BYTES, 1 << 20, 5, 1 << 20])]
        callers = [asyncio.create_task(result(pool, np.negative, array)) for array in arrays]
        await asyncio.sleep(0)
        callers.pop(2).cancel()
        del arrays[2]
        for array, caller in zip(arrays, callers, strict=True):
            np.testing.assert_array_equal(await caller, -array, strict=True)
        with pytest.raises(InvalidInput, match="float33"):
            await result(pool, dtype_named, "float33")
        with pytest.raises(OarlockError, match="its log has the details"):
            await result(pool, divmod, 1, 0)
        with pytest.raises(UnpicklingError, match="Fraction"):
            await result(pool, Fraction, 1, 3)

    play(scenario, ceiling=1)


def test_owners_take_turns():
    async def scenario(pool):
        await result(pool, abs, 1)
        times = [result(pool, time.monotonic, owner=owner) for owner in "aaaaab"]
        order = np.argsort(await asyncio.gather(*times)).tolist()
        assert order.index(5) <= 2

    play(scenario, ceiling=1)


def test_an_owner_that_holds_every_member_gives_one_up():
    async def scenario(pool):
        hogs = [asyncio.create_task(result(pool, *FOR_EVER)) for _ in range(3)]
        await until(lambda: sum(bool(member.sent) for member in pool.workers) == 2)
        assert await result(pool, abs, -1, owner="b") == 1
        assert not any(hog.done() for hog in hogs)

    play(scenario)


def test_work_that_is_given_up_is_never_begun_and_a_hung_member_is_replaced(tmp_path):
    async def scenario(pool):
        hung = asyncio.create_task(result(pool, *FOR_EVER))
        waiting = asyncio.create_task(result(pool, os.mkdir, tmp_path / "begun"))
        await until(lambda: pool.workers and pool.workers[0].sent)
        hung.cancel()
        waiting.cancel()
        return await result(pool, abs, -1)

    assert play(scenario, ceiling=1) == 1
    assert not (tmp_path / "begun").exists()


def test_work_that_kills_its_member_fails_alone():
    def scenario(pool):
        work = [(signal.raise_signal, signal.SIGKILL), (abs, -1), (abs, -2)]
        return asyncio.gather(*(result(pool, *each) for each in work), return_exceptions=True)

    poison, *others = play(scenario, ceiling=1)
    assert type(poison) is WorkerCrashed and "SIGKILL" in str(poison)
    assert others == [1, 2]


def test_a_member_that_cannot_start_fails_its_callers_and_is_tried_again(monkeypatch):
    async def scenario(pool):
        with monkeypatch.context() as patch:
            patch.setattr("sys.executable", "/no/such/python")
            with pytest.raises(WorkerCrashed, match="could not be started"):
                await result(pool, abs, -1)
        return await result(pool, abs, -3)

    assert play(scenario) == 3


async def paused(pool, array):
    """Work that waits for its run: its task, the runs asked so far, and the event that answers them."""
    asked, go = [], asyncio.Event()

    async def infer(runs):
        asked.append(runs)
        await go.wait()
        return [{"y": np.full(1 << 17, 2)}]

    task = asyncio.create_task(pool.run("a", sum_around_a_run, array, infer=infer))
    await until(lambda: asked)
    return task, asked, go


def test_a_worker_does_other_work_during_a_run_and_keeps_each_generators_arrays(monkeypatch):
    monkeypatch.setattr(task_pool, "IDLE_SECONDS", 0.05)

    async def scenario(pool):
        waiting = [await paused(pool, np.full(1 << 17, value)) for value in (3, 5)]
        pid = await result(pool, os.getpid)
        pool.workers[0].rested()  # As at the end of its idle time.
        for (task, asked, go), value in zip(waiting, (3, 5), strict=True):
            go.set()
            assert (await task)[0] == (value << 17, 2 << 17, pid) and len(asked) == 1
        await until(lambda: not pool.workers)

    play(scenario, ceiling=1)


@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_a_generator_starts_again_elsewhere_when_its_worker_is_lost(fault):
    async def scenario(pool):
        task, asked, go = await paused(pool, np.ones(4))
        [worker] = pool.workers
        if fault == "dies":
            worker.child.kill()
        else:
            hog = asyncio.create_task(result(pool, *FOR_EVER))
            await until(lambda: worker.sent or hog.done())
        go.set()
        (own, of_the_run, pid), _ = await task
        assert (own, of_the_run, len(asked)) == (4, 2 << 17, 2) and pid != worker.child.pid

    play(scenario, ceiling=1)


def test_a_models_failure_is_raised_inside_the_generator():
    async def fail(runs):
        raise ModelError("It is broken.")

    assert play(lambda pool: pool.run("a", sum_around_a_run, None, infer=fail))[0] == "It is broken."


def test_a_generator_ends_beside_an_owner_whose_steps_never_do():
    async def infer(runs):
        return [{"y": np.ones(2)}]

    async def scenario(pool):
        hogs = [asyncio.create_task(result(pool, *FOR_EVER)) for _ in range(20)]
        await until(lambda: sum(bool(worker.sent) for worker in pool.workers) == 2)
        (sums, _), _ = await pool.run("b", sum_around_a_run, np.ones(3), infer=infer), hogs
        return sums[:2]

    assert play(scenario) == (3, 2)
