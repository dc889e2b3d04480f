"""A model worker's process: load and check each model that it is given, and run their batches."""

import gc
import os
import sys
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from time import perf_counter, process_time, thread_time

from oarlock.backends.model import summarize
from oarlock.errors import CheckFailed, LoadError, ModelError, OarlockError
from oarlock.host.allocator import give_back_freed_memory
from oarlock.host.memory import own_bytes
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Outputs, Tensors, total_bytes
from oarlock.workers.child_side import connect
from oarlock.workers.frames import Front, Header
from oarlock.workers.messages import LoadReply, LoadRequest, without_paths
from oarlock.workers.opening import open_model
from oarlock.workers.values import as_tensors, from_front

Reply = tuple[Header, Tensors]

# Activations of many sizes leave holes in the heap. Giving those back costs the next run some page faults.
_WORTH_A_TRIM_SECONDS, _SECONDS_BETWEEN_TRIMS = 0.02, 0.5
_WORTH_A_TRIM_BYTES = 64 << 20


class InstanceRunner:
    """Loads one instance in this worker, and runs its batches."""

    def __init__(self, order: LoadRequest) -> None:
        before, self._order = own_bytes(), order
        self._model, checked, is_new = open_model(order.spec, order.folder, order.checked)
        self._sample = checked.sample if checked.report.warmed_up else None
        started, cpu_before = perf_counter(), process_time()
        if self._sample is not None:
            self._model.run(self._sample)
        seconds, cpu_seconds = perf_counter() - started, process_time() - cpu_before
        gc.collect()
        give_back_freed_memory()
        grown, description = max(own_bytes() - before, 0), self._model.describe()
        self._trimmed_at, self._last_size, self._bytes_when_trimmed = 0.0, 0, own_bytes()
        has_imported_more = is_new and self._model.stands_in and checked.known is not None
        size = order.spec.files.graph.stat().st_size
        self.loaded = LoadReply(
            checked, is_new, description.device, seconds, cpu_seconds, grown, size, has_imported_more
        )

    def run(self, tensors: Tensors, is_lone: bool, reduce: Reduce | None, lanes: int) -> Reply:
        beside, started, cpu_before, own_before = lanes > 1, perf_counter(), process_time(), thread_time()
        header: Header = {}
        try:
            outputs = self._model.run(tensors, beside)
            if reduce is not None:
                outputs = _reduced(outputs, tensors, reduce)
            self._order.reply_limit.check(total_bytes(outputs), "The reply")
        except OarlockError as error:
            header, outputs = {"code": error.code, "error": without_paths(str(error), self._order)}, {}
        header["seconds"] = perf_counter() - started
        # A runtime may hand the run to a thread of its own, which only the process's time shows.
        header["cpu"] = max(thread_time() - own_before, (process_time() - cpu_before) / lanes)
        if header["cpu"] > _WORTH_A_TRIM_SECONDS:
            self._trim_after(total_bytes(tensors), started)
        if fallback_bytes := self._model.fallback_bytes:
            header["fallback_bytes"] = fallback_bytes
        if is_lone and header.get("code") == ModelError.code:
            self._exit_if_broken(beside)
        return header, outputs

    def _trim_after(self, size: int, now: float) -> None:
        """Give back freed memory when the input's size has changed.

        Runs of one size reuse the same blocks.
        """
        if size != self._last_size and now > self._trimmed_at + _SECONDS_BETWEEN_TRIMS:
            self._trimmed_at = now
            if own_bytes() > self._bytes_when_trimmed + _WORTH_A_TRIM_BYTES:
                give_back_freed_memory()
                self._bytes_when_trimmed = own_bytes()
        self._last_size = size

    def _exit_if_broken(self, beside: bool) -> None:
        """A CUDA fault is permanent. The request may then be innocent, and the front retries it."""
        try:
            if self._sample is not None:
                self._model.run(self._sample, beside)
        except OarlockError as error:
            print(f"The warm-up sample no longer runs. {error}", file=sys.stderr, flush=True)
            os._exit(1)


def _reduced(outputs: Outputs, inputs: Tensors, reduce: Reduce) -> Outputs:
    try:
        return reduce.apply(outputs, inputs)
    except (ValueError, IndexError):
        shapes = {name: list(array.shape) for name, array in outputs.items()}
        raise ModelError(f"The model's task cannot read outputs of the shapes {shapes}.") from None


def _answer(header: Header, tensors: Tensors, models: dict[int, InstanceRunner]) -> Reply:
    if "run" in header:
        reduce = Reduce(*header["reduce"]) if header["reduce"] else None
        return models[header["run"]].run(tensors, header["lone"], reduce, header.get("lanes", 1))
    if "unload" in header:
        models.pop(header["unload"], None)
    if "unload" in header or "rest" in header:
        gc.collect()
        give_back_freed_memory()
        return {}, {}
    # Copied, because the frame's memory is used again, and the order's sample is kept.
    order: LoadRequest = from_front({name: array.copy() for name, array in tensors.items()})  # type: ignore[union-attr]
    try:
        runner = models[header["load"]] = InstanceRunner(order)
    except Exception as error:
        unforeseen = f"The model could not be loaded: {type(error).__name__}: {summarize(error)}"
        message = without_paths(str(error) if isinstance(error, LoadError) else unforeseen, order)
        return {"error": message, "check_failed": isinstance(error, CheckFailed)}, {}
    return {}, as_tensors(runner.loaded)


def _serve(front: Front) -> None:
    """Runs marked `beside` go side by side, on up to `lanes` threads. Any other work waits for them."""
    models: dict[int, InstanceRunner] = {}
    pool_of, writing, running = cache(ThreadPoolExecutor), threading.Lock(), set[Future[None]]()

    def answer_beside(header: Header, tensors: Tensors) -> None:
        try:
            reply, outputs = _answer(header, tensors, models)
            with writing:
                front.write(reply | {"beside": header["beside"]}, outputs)
        # End the process, as a failure in the main thread would, so that the front notices.
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    while True:
        header, tensors = front.read()
        if "beside" in header:
            running = {
                *(each for each in running if not each.done()),
                pool_of(header["lanes"]).submit(answer_beside, header, tensors),
            }
        else:
            if running:
                running = wait(running).not_done
            front.write(*_answer(header, tensors, models))
            if "load" in header:  # Its reply took copies of a sample input.
                give_back_freed_memory()
        del header, tensors


if __name__ == "__main__":
    with connect() as connection:
        gc.freeze()
        _serve(connection)
