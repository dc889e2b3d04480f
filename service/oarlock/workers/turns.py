"""Busy models take turns at the CPUs.

Together, each one's threads would wait for those that the other has displaced. Under a cgroup's quota they
would also use it up early, and the kernel would then freeze every process, the front included.
"""

import asyncio
from dataclasses import dataclass
from typing import Protocol

_PATIENCE_SECONDS = 0.5  # Other models wait no longer than this for one run.
_LOOK_SECONDS = 0.05


class Runner(Protocol):
    label: str
    """The same for all instances of a version."""

    @property
    def threads(self) -> int: ...

    @property
    def runs_on_single_threads(self) -> bool: ...

    def seconds_running(self) -> float: ...

    def take_turn(self) -> None: ...


@dataclass(slots=True)
class _Account:
    used: float
    """CPU seconds, from a start that is level with the others."""
    is_waiting: bool = False


class Turns:
    def __init__(self, cpus: int, has_quota: bool) -> None:
        self._cpus, self._has_quota = cpus, has_quota
        self._accounts: dict[Runner, _Account] = {}
        self._floor = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def allows(self, runner: Runner) -> bool:
        """Whether a busy instance may start a run. If not, its `take_turn` is called later."""
        account = self._accounts.setdefault(runner, _Account(self._floor))
        # Cap the CPU time that an idle model can save up, or it would starve the others when it returns.
        account.used = max(account.used, self._floor - _PATIENCE_SECONDS)
        running = [each for each in self._accounts if 0 < each.seconds_running() < _PATIENCE_SECONDS]
        ahead = [each for each, its in self._accounts.items() if its.is_waiting and its.used < account.used]
        rivals = [each for each in (*running, *ahead) if each.label != runner.label]
        busy = {runner, *running, *ahead}
        # Runs on one thread need no turns, since the kernel shares the CPUs well among them.
        may_mingle = not self._has_quota and all(each.runs_on_single_threads for each in busy)
        if rivals and sum(each.threads for each in busy) > self._cpus and not may_mingle:
            account.is_waiting = True
            self._timer = self._timer or asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)
            return False
        account.is_waiting, self._floor = False, max(self._floor, account.used)
        return True

    def threads_beside(self, runner: Runner) -> int:
        """How many threads other busy models are running now, or waiting to run."""
        return sum(
            each.threads
            for each, account in self._accounts.items()
            if each.label != runner.label and (account.is_waiting or each.seconds_running())
        )

    def charge(self, runner: Runner, seconds: float) -> None:
        """Count a finished run's time. The instance that has used the least goes next."""
        if account := self._accounts.get(runner):
            account.used += min(seconds, _PATIENCE_SECONDS) * runner.threads

    def wake(self) -> None:
        """Let waiting instances go. Call it after the model that just ran has asked for its next run."""
        waiting = [each for each, account in self._accounts.items() if account.is_waiting]
        for runner in sorted(waiting, key=lambda each: self._accounts[each].used):
            if account := self._accounts.get(runner):
                # It stops waiting unless it asks again, since its queue may be empty by now.
                account.is_waiting = False
                runner.take_turn()

    def forget(self, runner: Runner) -> None:
        self._accounts.pop(runner, None)

    def _look(self) -> None:
        """Wake waiting instances on a timer, in case the current run is long or its worker has died."""
        self._timer = None
        self.wake()
