"""Which of several busy models may start a run."""

import asyncio

import pytest

from oarlock.workers.pace import Pace
from oarlock.workers.turns import Turns


class Busy:
    """An instance whose queue never empties."""

    def __init__(self, turns, label, threads):
        self.turns, self.label, self.threads, self.running = turns, label, threads, 0.0
        self.runs_on_single_threads = threads == 1

    def seconds_running(self):
        return self.running

    def take_turn(self):
        if not self.running and self.turns.allows(self):
            self.running = 0.001

    def finish(self, seconds):
        self.running = 0.0
        self.turns.charge(self, seconds)
        self.take_turn()
        self.turns.wake()


@pytest.mark.parametrize(
    ("has_quota", "threads", "at_once"), [(False, 2, 1), (True, 2, 1), (True, 1, 2), (False, 1, 3)]
)
def test_busy_models_get_equal_time_within_the_cpus(has_quota, threads, at_once):
    async def simulate():
        turns, lengths = Turns(2, has_quota), {"slow": 100, "middling": 30, "quick": 10}
        models = [Busy(turns, label, threads) for label in lengths]
        spent = dict.fromkeys(lengths, 0)
        for model in models:
            model.take_turn()
        for _ in range(9000):  # Milliseconds.
            running = [model for model in models if model.running]
            assert len(running) == at_once
            for model in running:
                spent[model.label] += 1
                if not spent[model.label] % lengths[model.label]:
                    model.finish(lengths[model.label] / 1000)
        assert min(spent.values()) > 0.9 * max(spent.values())

    asyncio.run(simulate())


def test_a_run_that_hangs_holds_nobody_up():
    async def simulate():
        turns = Turns(2, has_quota=True)
        stuck, other = Busy(turns, "stuck", 2), Busy(turns, "other", 2)
        stuck.take_turn()
        other.take_turn()
        assert not other.running
        stuck.running = 1.0
        async with asyncio.timeout(30):
            while not other.running:
                await asyncio.sleep(0.01)

    asyncio.run(simulate())


@pytest.mark.parametrize(
    ("runs", "seconds", "is_heavy"), [(20, 0.05, True), (1, 0.05, False), (999, 0.001, False)]
)
def test_quick_or_quiet_models_wait_for_no_turn(runs, seconds, is_heavy):
    pace = Pace()
    for _ in range(runs):
        pace.observe(1, seconds, seconds)
    assert pace.is_heavy() == is_heavy
