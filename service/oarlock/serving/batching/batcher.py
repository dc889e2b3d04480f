"""Feeds a version's workers from its queue, and ends each request exactly once."""

import asyncio
from collections.abc import Iterator, Sequence
from time import monotonic

from oarlock.errors import OarlockError, Overloaded, TooLarge, WorkerCrashed
from oarlock.serving.batching.alarm import Alarm
from oarlock.serving.batching.queue import BatchLimits, Queue, Queued
from oarlock.serving.metrics import Stats
from oarlock.serving.ticket import Ticket
from oarlock.spec.description import Description
from oarlock.spec.merging import Footprint, merge_key, split
from oarlock.spec.tensors import Coo, Outputs, Tensors, dense_bytes, stored_bytes
from oarlock.workers.worker import Worker

# Behind a run this short, the next batch is sent early, so that the worker never waits for the front.
# Behind a longer one the gain is nil, and a batch that has been sent cannot be withdrawn.
_SHORT_RUN_SECONDS = 0.1
# After a lone run this short, splitting a burst into two runs costs next to nothing.
_TRIFLING_RUN_SECONDS = 0.0005
# After so many trifling runs with no other request in the server, the worker may share the front's CPU.
_ALONE_IN_A_ROW = 8
_WORTH_HOLDING_BACK = 2  # Evening out two batches by a single request may cost a run, and gains little.


class Job(Queued):
    __slots__ = ("future", "has_crashed", "queue", "tensors", "ticket")

    future: asyncio.Future[Outputs]
    has_crashed: bool
    queue: Queue["Job"]
    tensors: Tensors
    ticket: Ticket

    def leave(self) -> None:
        self.queue.remove(self)


Batch = list[Job]


def _fail_overdue(jobs: list[Job], now: float) -> None:
    for job in jobs:
        if now >= job.ticket.deadline and not job.future.done():
            job.future.set_exception(job.ticket.expired())


class Batcher:
    def __init__(
        self,
        workers: Sequence[Worker[Batch]],
        description: Description,
        limits: BatchLimits,
        max_queue: int,
        stats: Stats,
    ) -> None:
        self.queue: Queue[Job] = Queue(limits)
        self._workers = workers
        self._outputs = description.outputs
        self._sparse = {spec.name for spec in description.inputs if spec.sparse}
        self._max_queue = max_queue
        self._stats = stats
        self._loop = asyncio.get_running_loop()
        self._dispatch_is_planned = False
        self._expects_lone_request = False
        self._alone_in_a_row = 0
        self._deadlines = Alarm(self._expire)
        self._end_of_wait = Alarm(self._dispatch)

    def check_room(self) -> None:
        if self.queue.depth >= self._max_queue:
            self._dispatch()  # A burst can fill the queue before an idle worker has had its turn.
        if self.queue.depth >= self._max_queue:
            raise Overloaded(
                f"The model's queue is full, at {self._max_queue} requests (batching.max_queue)."
            )

    def run(
        self, tensors: Tensors, ticket: Ticket, footprint: Footprint | None = None
    ) -> asyncio.Future[Outputs]:
        """Whoever gets anything but outputs from it calls `ticket.withdraw`."""
        queue = self.queue
        if queue.depth >= self._max_queue:
            self.check_room()
        takes = footprint or self._footprint(tensors)
        key = takes.key if queue.limits.rows > 1 else None
        job = ticket.place = Job(key, takes.rows, takes.size, takes.points, ticket.priority, monotonic())
        job.tensors, job.ticket, job.queue = tensors, ticket, queue
        job.future, job.has_crashed = self._loop.create_future(), False
        queue.add(job)
        self._deadlines.no_later_than(ticket.deadline)
        if self._expects_lone_request:
            # Waiting a turn of the loop for others costs more than a wrong guess does.
            self._expects_lone_request = False
            self._dispatch()
        elif not self._dispatch_is_planned:
            # Requests that arrived together leave together.
            self._dispatch_is_planned = True
            self._loop.call_soon(self._planned_dispatch)
        return job.future

    def close(self) -> None:
        self._deadlines.cancel()
        self._end_of_wait.cancel()

    def _footprint(self, tensors: Tensors) -> Footprint:
        rows, key = merge_key(tensors)
        size = points = 0
        for name, tensor in tensors.items():
            if not isinstance(tensor, Coo):
                size += tensor.nbytes
            elif name in self._sparse:
                size, points = size + stored_bytes(tensor), points + tensor.nnz
            else:
                size += dense_bytes(tensor.shape, tensor.dtype)
        return Footprint(rows, key, size, points)

    def _planned_dispatch(self) -> None:
        self._dispatch_is_planned = False
        self._dispatch()

    def _dispatch(self) -> None:
        while self.queue.depth:
            now = monotonic()
            worker = self._free_worker(now)
            if worker is None:
                return
            taken = self.queue.take(now, self._even_share(worker))
            if not taken:
                self._end_of_wait.no_later_than(self.queue.next_due())
                return
            _fail_overdue(taken, now)
            if batch := [job for job in taken if not job.future.done()]:
                self._send(worker, batch)

    def _free_worker(self, now: float) -> Worker[Batch] | None:
        second_best = None
        for worker in self._workers:
            if not worker.is_ready:
                continue
            if not worker.sent:
                return worker
            # Only a batch as large as the running one goes early, or batches would shrink under load.
            if (
                len(worker.sent) == 1
                and self.queue.depth >= len(worker.sent[0])
                and max(worker.last_run_seconds, now - worker.busy_since) < _SHORT_RUN_SECONDS
            ):
                second_best = worker
        return second_best

    def _even_share(self, worker: Worker[Batch]) -> int | None:
        """The most requests to send ahead. A model with a wait wants its batches full instead.

        Callers that wait for their answers come back in the groups that they left in. Groups of 56 and 8
        would stay so, with the front and the worker waiting for each other in turn.
        """
        if not worker.sent or self.queue.limits.wait_seconds:
            return None
        held_back = (self.queue.depth - len(worker.sent[0])) // 2
        return self.queue.depth - held_back if held_back >= _WORTH_HOLDING_BACK else None

    def _send(self, worker: Worker[Batch], batch: Batch) -> None:
        is_alone = batch[0].ticket.is_alone() and worker.last_run_seconds < _TRIFLING_RUN_SECONDS
        self._alone_in_a_row = self._alone_in_a_row + 1 if is_alone else 0
        try:
            worker.send(batch, [job.tensors for job in batch], self._alone_in_a_row > _ALONE_IN_A_ROW)
        except MemoryError:
            self._blame(batch, TooLarge("There is too little memory to run this request."))

    def _expire(self) -> None:
        """A deadline ends the wait, and never the run."""
        jobs = list(self._jobs())
        _fail_overdue(jobs, monotonic())
        for job in jobs:
            if not job.future.done():
                self._deadlines.no_later_than(job.ticket.deadline)

    def _jobs(self) -> Iterator[Job]:
        yield from self.queue
        for worker in self._workers:
            for batch in worker.sent:
                yield from batch

    def worker_ready(self) -> None:
        self._dispatch()

    def batch_done(self, batch: Batch, result: Outputs | OarlockError, seconds: float) -> None:
        rows = [job.rows for job in batch]
        self._stats.inference_seconds.observe(seconds)
        self._stats.batch_size.observe(sum(rows))
        self._expects_lone_request = len(rows) == 1 and seconds < _TRIFLING_RUN_SECONDS
        if isinstance(result, OarlockError):
            self._blame(batch, result)
        elif (shares := split(result, self._outputs, rows)) is None:
            self._retry([[job] for job in batch])
        else:
            self._answer(batch, shares, seconds)
        self._dispatch()

    def batches_lost(self, batches: list[Batch], how: str) -> None:
        self._retry(batches[1:])
        running = batches[0] if batches else []
        for job in running:
            if job.has_crashed and not job.future.done():
                job.future.set_exception(WorkerCrashed(f"The worker {how}, on this request's second try."))
            job.has_crashed = True
        self._retry([[job] for job in running])
        self._dispatch()

    def _answer(self, batch: Batch, shares: list[Outputs], seconds: float) -> None:
        now = monotonic()
        began, observe_wait, answered = now - seconds, self._stats.queue_seconds.observe, 0
        _fail_overdue(batch, now)
        for job, share in zip(batch, shares, strict=True):
            if not job.future.done():
                ticket, waited = job.ticket, began - job.queued_at if began > job.queued_at else 0.0
                observe_wait(waited)
                ticket.queue_seconds += waited
                ticket.run_seconds += seconds
                ticket.place = None
                job.future.set_result(share)
                answered += 1
        self._stats.caller_run_seconds += answered * seconds

    def _blame(self, batch: Batch, error: OarlockError) -> None:
        """Bisect, until the error is one request's own."""
        if len(batch) > 1:
            self._retry([batch[: len(batch) // 2], batch[len(batch) // 2 :]])
        elif not batch[0].future.done():
            batch[0].future.set_exception(error)

    def _retry(self, batches: list[Batch]) -> None:
        self.queue.retry([[job for job in batch if not job.future.done()] for batch in batches])
