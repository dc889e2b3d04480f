"""One model worker, from the front's side: a process that holds one instance, or those of several models."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Protocol

from oarlock.errors import CheckFailed, LoadError
from oarlock.host.memory import own_bytes
from oarlock.spec.limits import MIB
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Tensors
from oarlock.workers.frames import Frame, Header
from oarlock.workers.messages import LoadReply, LoadRequest
from oarlock.workers.process import Child, ChildDied
from oarlock.workers.supervised import Allowance, Supervised
from oarlock.workers.values import as_tensors, from_child

log = logging.getLogger(__name__)

IDLE_SECONDS = 15.0
_BLOATED_BYTES = 256 * MIB
_NEIGHBOURS_PATIENCE_SECONDS = 0.5
_LOADS_PATIENCE_SECONDS = 20  # Longer, since a worker's first load imports its runtime.
_UNLOADING = Allowance(60, "was killed while it unloaded a model")
_RESTING = Allowance(60, "was killed while it gave back memory")


class Displaced(Exception):
    """A load must go to another worker, through no fault of its own."""


class Tenant(Protocol):
    """What a worker knows of an `Instance` that it holds."""

    number: int
    label: str
    run_allowance: Allowance
    worker: "ModelWorker | None"

    def take_turn(self) -> None: ...

    def batch_answered(self, worker: "ModelWorker", batch: Any, frame: Frame) -> None: ...

    def still_running(self, worker: "ModelWorker", batch: Any, seconds: float) -> None: ...

    def move(self, because: str) -> None: ...

    def worker_ended(self, worker: "ModelWorker", batches: list[Any], how: str, running: int) -> None: ...


@dataclass(slots=True, eq=False)
class Sent:
    """A load, a batch, an unload or a rest."""

    instance: Tenant
    allowance: Allowance
    batch: Any = None
    """None again once it has been taken back, so that its answer is ignored."""
    is_beside: bool = False
    order: LoadRequest | None = None
    loaded: asyncio.Future[LoadReply] | None = None


class ModelWorker(Supervised[Sent]):
    """It never restarts: when it ends, each of its instances finds another."""

    def __init__(self, child: Child, is_shared: bool) -> None:
        super().__init__(child)
        self.idle_seconds = IDLE_SECONDS
        self.is_shared = is_shared
        self.instances: dict[Tenant, None] = {}
        self.founder: Tenant | None = None
        """The first in a shared worker. It alone has all its threads there, and so may keep the worker."""
        self.takes_loads = is_shared
        self.awaiting_a_turn: dict[Tenant, None] = {}
        self._loads: deque[Sent] = deque()
        self._bytes_at_rest = 0
        self._has_rested = True

    async def load(self, instance: Tenant, order: LoadRequest, allowance: Allowance) -> LoadReply:
        """Raises `LoadError`, `ChildDied` or `Displaced`."""
        if self.life.done():
            raise Displaced
        loaded: asyncio.Future[LoadReply] = self._loop.create_future()
        self.instances[instance] = None
        self._loads.append(Sent(instance, allowance, order=order, loaded=loaded))
        self._give_turns()
        try:
            return await loaded
        except BaseException:
            self.release(instance)
            raise

    def run(
        self, instance: Tenant, batch: Any, requests: Sequence[Tensors], reduce: Reduce | None, lanes: int
    ) -> None:
        """With several `lanes`, on one thread in the next free one. Else on all, after the earlier runs."""
        header = {"run": instance.number, "lone": len(requests) == 1, "reduce": reduce and tuple(reduce)}
        sent, self._has_rested = Sent(instance, instance.run_allowance, batch, is_beside=lanes > 1), False
        if sent.is_beside:
            header |= {"beside": id(sent), "lanes": lanes}
        self.send(sent, header, requests)

    def answered_by(self, header: Header) -> Sent:
        if "beside" in header:
            return next(sent for sent in self.sent if id(sent) == header["beside"])
        return self.sent[0]

    def release(self, instance: Tenant) -> None:
        """A batch that it has been sent is still answered. The process ends with its last work."""
        self.instances.pop(instance, None)
        self.awaiting_a_turn.pop(instance, None)
        if self.instances:
            self.send(Sent(instance, _UNLOADING), {"unload": instance.number}, [{}])
        self._end_if_unused()

    def _end_if_unused(self) -> None:
        if not self.instances and all(sent.batch is None for sent in self.sent):
            self.takes_loads = False
            self.child.kill()

    def answered(self, work: Sent, frame: Frame) -> None:
        if work.batch is not None:
            # Send this instance to the back of the line, so that one model cannot win every turn.
            self.awaiting_a_turn.pop(work.instance, None)
        self._give_turns(loads=False)
        if work.batch is not None:
            work.instance.batch_answered(self, work.batch, frame)
        elif work.allowance is _RESTING:
            self._leave_if_bloated()
        elif work.loaded is not None and not work.loaded.done():
            self._bytes_at_rest = own_bytes(self.child.pid)
            if "error" in frame[0]:
                kind = CheckFailed if frame[0]["check_failed"] else LoadError
                work.loaded.set_exception(kind(frame[0]["error"]))
            else:
                work.loaded.set_result(from_child(frame[1]))
        self._give_turns()
        self._end_if_unused()

    def _give_turns(self, loads: bool = True) -> None:
        while self.awaiting_a_turn and not self.sent:
            instance = next(iter(self.awaiting_a_turn))
            del self.awaiting_a_turn[instance]
            instance.take_turn()
        while loads and self._loads and all(sent.order is None for sent in self.sent):
            load = self._loads.popleft()
            if load.loaded is not None and not load.loaded.done():
                self.send(load, {"load": load.instance.number}, [as_tensors(load.order)])

    def still_running(self, work: Sent, seconds: float) -> None:
        if work.batch is not None:
            work.instance.still_running(self, work.batch, seconds)
        if seconds < _NEIGHBOURS_PATIENCE_SECONDS:
            return
        waiting = [*self.awaiting_a_turn, *(sent.instance for sent in self.sent if sent.batch is not None)]
        for neighbour in waiting:
            if neighbour is not work.instance and neighbour.worker is self:
                neighbour.move(f"{work.instance.label} holds up their worker")
        if seconds > _LOADS_PATIENCE_SECONDS or work.order is None:
            self._displace([*list(self.sent)[1:], *self._loads])

    def is_held_up(self) -> bool:
        """Whether a model that is loaded here now would have to wait long."""
        if not self.sent:
            return False
        is_starting = self.sent[0].order is not None and not self._bytes_at_rest
        patience = _LOADS_PATIENCE_SECONDS if is_starting else _NEIGHBOURS_PATIENCE_SECONDS
        return self.seconds_running() >= patience

    def rested(self) -> None:
        """Have an idle worker return freed memory to the system. What a runtime keeps needs a new process."""
        if self.instances and not self._has_rested:
            self._has_rested = True
            self.send(Sent(next(iter(self.instances)), _RESTING), {"rest": True}, [{}])

    def _leave_if_bloated(self) -> None:
        if own_bytes(self.child.pid) - self._bytes_at_rest > max(_BLOATED_BYTES, self._bytes_at_rest):
            self.takes_loads = False
            for instance in list(self.instances):
                instance.move("its worker is idle, and still holds the memory of a large run")

    def ended(self, lost: list[Sent], how: str) -> None:
        self.takes_loads = False
        running = lost[0] if lost else None
        if running and running.loaded and not running.loaded.done():
            is_overdue = how == running.allowance.overrun
            running.loaded.set_exception(LoadError(how) if is_overdue else ChildDied(how))
        self._displace([*lost, *self._loads])
        for instance in dict.fromkeys([*self.instances, *(sent.instance for sent in lost)]):
            batches = [sent.batch for sent in lost if sent.instance is instance and sent.batch is not None]
            begun = [*takewhile(lambda sent: sent.is_beside, lost)] or lost[:1]
            begun_batches = sum(sent.instance is instance and sent.batch is not None for sent in begun)
            instance.worker_ended(self, batches, how, begun_batches)
        self.instances.clear()

    @staticmethod
    def _displace(loads: Sequence[Sent]) -> None:
        for load in loads:
            if load.loaded is not None and not load.loaded.done():
                load.loaded.set_exception(Displaced())
