"""A model worker's process: load and check each model that it is given, and run their batches."""

import gc
import os
import sys
from dataclasses import replace
from time import perf_counter, process_time

from oarlock.backends.model import Model, summarize
from oarlock.checks.loading import check_model
from oarlock.errors import CheckFailed, LoadError, ModelError, OarlockError
from oarlock.host.allocator import give_back_freed_memory
from oarlock.host.memory import own_bytes
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Outputs, Tensors, total_bytes
from oarlock.tasks.base import Export
from oarlock.tasks.discovery import discover
from oarlock.workers.child_side import connect
from oarlock.workers.frames import Header
from oarlock.workers.messages import Checked, Loaded, Order, without_paths
from oarlock.workers.values import as_tensors, from_front

Reply = tuple[Header, Tensors]


class Hosted:
    """A loaded model."""

    def __init__(self, order: Order) -> None:
        before, spec = own_bytes(), order.spec
        self._order, self._model = order, Model(spec)
        export = Export(order.folder, spec.files.graph, spec.manifest, self._model.describe())
        checked = order.checked
        if checked and checked.report.description.details["runtime"] != export.description.details["runtime"]:
            checked = None  # They were passed on another runtime.
        task, examples = discover(export, with_examples=checked is None)
        if checked is None:
            checked = Checked(
                *check_model(self._model, spec.manifest, order.folder / "golden", examples), task
            )
        else:
            checked = replace(checked, task=task)  # A task knows where its private copy lies.
        self._sample = checked.sample if checked.report.warmed_up else None
        started, cpu_before = perf_counter(), process_time()
        if self._sample is not None:
            self._model.run(self._sample)
        seconds, cpu_seconds = perf_counter() - started, process_time() - cpu_before
        gc.collect(1)
        give_back_freed_memory()
        grown = max(own_bytes() - before, 0)
        self.loaded = Loaded(checked, self._model.describe().device, seconds, cpu_seconds, grown)

    def run(self, tensors: Tensors, is_lone: bool, reduce: Reduce | None) -> Reply:
        started, cpu_before = perf_counter(), process_time()
        header: Header = {}
        try:
            outputs = self._model.run(tensors)
            if reduce is not None:
                outputs = _reduced(outputs, tensors, reduce)
            self._order.reply_limit.check(total_bytes(outputs), "The reply")
        except OarlockError as error:
            header, outputs = {"code": error.code, "error": without_paths(str(error), self._order)}, {}
        header["seconds"], header["cpu"] = perf_counter() - started, process_time() - cpu_before
        if is_lone and header.get("code") == ModelError.code:
            self._exit_if_broken()
        return header, outputs

    def _exit_if_broken(self) -> None:
        """A CUDA fault is permanent. The request may then be innocent, and the front retries it."""
        try:
            if self._sample is not None:
                self._model.run(self._sample)
        except OarlockError as error:
            print(f"The warm-up sample no longer runs. {error}", file=sys.stderr, flush=True)
            os._exit(1)


def _reduced(outputs: Outputs, inputs: Tensors, reduce: Reduce) -> Outputs:
    try:
        return reduce.apply(outputs, inputs)
    except (ValueError, IndexError):
        shapes = {name: list(array.shape) for name, array in outputs.items()}
        raise ModelError(f"The model's task cannot read outputs of the shapes {shapes}.") from None


def _answer(header: Header, tensors: Tensors, models: dict[int, Hosted]) -> Reply:
    if "run" in header:
        reduce = Reduce(*header["reduce"]) if header["reduce"] else None
        return models[header["run"]].run(tensors, header["lone"], reduce)
    if "unload" in header:
        models.pop(header["unload"], None)
        gc.collect()
        give_back_freed_memory()
        return {}, {}
    # Copied, because the frame's memory is used again, and the order's sample is kept.
    order: Order = from_front({name: array.copy() for name, array in tensors.items()})  # type: ignore[union-attr]
    try:
        hosted = models[header["load"]] = Hosted(order)
    except Exception as error:
        unforeseen = f"The model could not be loaded: {type(error).__name__}: {summarize(error)}"
        message = without_paths(str(error) if isinstance(error, LoadError) else unforeseen, order)
        return {"error": message, "check_failed": isinstance(error, CheckFailed)}, {}
    return {}, as_tensors(hosted.loaded)


if __name__ == "__main__":
    with connect() as front:
        gc.freeze()
        hosted_models: dict[int, Hosted] = {}
        while True:
            front.write(*_answer(*front.read(), hosted_models))
