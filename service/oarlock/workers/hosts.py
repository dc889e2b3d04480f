"""Finds each instance a model worker: a new one of its own, or one of a few that small models share."""

import asyncio

from oarlock.host.cpus import allowed_cpus, usable_cpus
from oarlock.workers.model_worker import ModelWorker
from oarlock.workers.process import Child
from oarlock.workers.turns import Turns

_MODULE = "oarlock.workers.model_child"
_FEWEST_SHARED, _MOST_SHARED = 2, 4


class Hosts:
    def __init__(self) -> None:
        self._shared: dict[str, list[ModelWorker]] = {}
        self._all: set[ModelWorker] = set()
        self.turns = Turns(usable_cpus(), has_quota=usable_cpus() < allowed_cpus())
        self._choosing = asyncio.Lock()
        self._shared_per_runtime = min(max(usable_cpus(), _FEWEST_SHARED), _MOST_SHARED)

    async def own(self, label: str, threads: int) -> ModelWorker:
        return self._keep(ModelWorker(await Child.start(_MODULE, label, threads), is_shared=False))

    async def shared(self, runtime: str, threads: int, leaving: ModelWorker | None) -> ModelWorker:
        """The emptiest shared worker.

        The caller must load into it at once, or the next caller gets it too.
        """
        async with self._choosing:
            workers = self._shared[runtime] = [w for w in self._shared.get(runtime, []) if w.takes_loads]
            fit = [w for w in workers if w is not leaving and w.child.connected and not w.is_held_up()]
            if fit and len(workers) >= self._shared_per_runtime:
                return min(fit, key=lambda worker: len(worker.instances))
            child = await Child.start(_MODULE, f"a shared {runtime} worker", threads)
            workers.append(self._keep(ModelWorker(child, is_shared=True)))
            return workers[-1]

    async def close(self) -> None:
        for worker in self._all:
            worker.child.kill()
        await asyncio.gather(*(worker.life for worker in self._all))

    def _keep(self, worker: ModelWorker) -> ModelWorker:
        self._all.add(worker)
        worker.life.add_done_callback(lambda _: self._all.discard(worker))
        return worker
