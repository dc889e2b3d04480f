"""The process in which one runtime is checked and timed on a model. It serves no request."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from time import perf_counter, process_time

from oarlock.backends.base import LoadSpec
from oarlock.backends.model import Model, summarize
from oarlock.checks.contest import Reference, largest_difference, make_reference
from oarlock.checks.loading import Report, real_inputs
from oarlock.errors import LoadError
from oarlock.host.memory import own_bytes
from oarlock.spec.merging import merge
from oarlock.spec.tensors import Tensors
from oarlock.tasks.base import Export
from oarlock.tasks.discovery import discover
from oarlock.workers.child_side import connect
from oarlock.workers.opening import as_checked, open_model
from oarlock.workers.values import as_tensors, from_front

_LEAST_ROUNDS, _LEAST_SECONDS = 2, 0.15


class Steps:
    """What the front may ask for."""

    def __init__(self) -> None:
        self._models: list[Model] = []
        self._beside = False
        self._pool = ThreadPoolExecutor(256)

    def load(self, spec: LoadSpec, folder: Path) -> None:
        self._spec, self._folder = spec, folder

    def make_reference(self) -> Reference:
        """Make the samples, and their answers on the file's own graph."""
        model, spec = Model(self._spec), self._spec
        export = Export(self._folder, spec.files.graph, spec.manifest, model.describe())
        real = real_inputs(model, self._folder / "golden", discover(export, with_examples=True)[1])
        return make_reference(model.run, model.describe(), real)

    def check(self, reference: Reference) -> tuple[Report, float]:
        """Load it as a worker would. Returns the largest difference from the reference's answers too."""
        model, checked, _ = open_model(self._spec, self._folder, None)
        self._spec, self._models = as_checked(self._spec, checked), [model]
        return checked.report, largest_difference(model.run, reference)

    def runs_side_by_side(self) -> bool:
        return self._models[0].describe().side_by_side

    def lay_out(self, instances: int, threads: int) -> None:
        self._beside = threads < self._spec.threads and self.runs_side_by_side()
        if self._beside:
            self._models = self._models[:1] * instances
        elif (instances, threads) != (len(self._models), self._spec.threads):
            self._spec, self._models = replace(self._spec, threads=threads), []
            gc.collect()
            self._models = [Model(self._spec) for _ in range(instances)]

    def memory_bytes(self) -> int:
        return own_bytes()

    def time(self, samples: list[Tensors], requests: int) -> float:
        """The seconds of one run on a batch of so many requests, while every instance runs one."""
        batches = [merge([sample] * requests) for sample in samples]
        for batch in batches:
            self._round(batch)  # The first run on a shape sets it up.
        rounds: list[list[float]] = []
        started = perf_counter()
        while len(rounds) < _LEAST_ROUNDS or perf_counter() - started < _LEAST_SECONDS:
            rounds.append([self._round(batch) for batch in batches])
        return sum(map(min, zip(*rounds, strict=True))) / len(batches)

    def _round(self, batch: Tensors) -> float:
        first, *others = self._models
        started, cpu_before = perf_counter(), process_time()
        running = [self._pool.submit(model.run, batch, self._beside) for model in others]
        first.run(batch, self._beside)
        for run in running:
            run.result()
        seconds, cpu_seconds = perf_counter() - started, process_time() - cpu_before
        # Other programs stretch the time that passes, but not the CPU time of a single thread.
        return (
            min(seconds, cpu_seconds / len(self._models))
            if self._beside or self._spec.threads == 1
            else seconds
        )


if __name__ == "__main__":
    with connect() as front:
        steps = Steps()
        while True:
            header, tensors = front.read()
            arguments = from_front(tensors)
            try:
                result = getattr(steps, header["step"])(*arguments)
            except Exception as error:
                front.write({"error": str(error) if isinstance(error, LoadError) else summarize(error)}, {})
            else:
                front.write({}, as_tensors(result))
