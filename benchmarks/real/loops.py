"""A bare runtime in a loop, on every core, at the best of several settings. No server can pass it by much."""

import contextlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product

import numpy as np

from benchmarks.models import check_answer
from benchmarks.real.runtimes import RUNTIMES
from benchmarks.rivals import CORES
from benchmarks.rounds import fastest


class Loops(contextlib.ExitStack):
    """Each runtime has a process for each core, since Paddle and OpenVINO bring clashing libraries."""

    def __init__(self):
        super().__init__()
        self._processes = {}

    def best(self, runtime, file, samples, answers, rows, tolerance, seconds):
        """The fastest setting, and a function of the seconds to run it for."""
        candidates = {}
        for copies, batch in dict.fromkeys([(1, rows), (CORES, 1), (CORES, rows)]):
            batches = _batches(samples, answers, batch)
            name = f"{copies} x {CORES // copies} threads, batch of {batch}"
            candidates[name] = partial(self._run, runtime, file, copies, batches, tolerance)
        best = fastest(candidates, seconds)
        return best, candidates[best]

    def _run(self, runtime, file, copies, batches, tolerance, seconds):
        if runtime not in self._processes:
            start = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
            self._processes[runtime] = [self.enter_context(start()) for _ in range(CORES)]
        # Every copy runs every batch, so that all end together.
        processes, task = self._processes[runtime][:copies], (runtime, file, CORES // copies)
        for loaded in [process.submit(_load, *task, batches) for process in processes]:
            loaded.result()
        running = [process.submit(_loop, *task, tolerance, seconds) for process in processes]
        return {"rate": sum(each.result() for each in running)}


def _batches(samples, answers, rows):
    """Samples of like length go together, padded. With each batch comes the answer for its last row."""
    order = sorted(range(len(samples)), key=lambda at: answers[at].size)
    batches = []
    for start in range(0, len(order), rows):
        places = order[start : start + rows]
        longest = samples[places[-1]]
        batch = {name: np.zeros((len(places), *each.shape[1:]), each.dtype) for name, each in longest.items()}
        for (row, at), name in product(enumerate(places), batch):
            batch[name][row, : samples[at][name].shape[1]] = samples[at][name][0]
        batches.append((batch, answers[places[-1]]))
    np.random.default_rng(0).shuffle(batches)
    return batches


# In a loop's process: the batches that it was last sent, and the shapes that each runtime has met.
_given, _prepared = [], set()


@cache
def _opened(runtime, file, threads):
    return RUNTIMES[runtime](file, threads)


def _load(runtime, file, threads, batches):
    """The first run at each shape prepares kernels, so it is not timed."""
    run = _opened(runtime, file, threads)
    for batch, _ in batches:
        if (case := (run, *(tensor.shape for tensor in batch.values()))) not in _prepared:
            _prepared.add(case)
            run(batch)
    _given[:] = batches


def _loop(runtime, file, threads, tolerance, seconds):
    """Rows a second. Where batches differ in shape, only whole passes over them count."""
    run = _opened(runtime, file, threads)
    is_mixed = len({expected.size for _, expected in _given}) > 1
    rows, runs, started = 0, 0, time.perf_counter()
    while time.perf_counter() - started < seconds or (is_mixed and runs % len(_given)):
        batch, expected = _given[runs % len(_given)]
        answer = run(batch)
        rows, runs = rows + len(answer), runs + 1
    rate = rows / (time.perf_counter() - started)
    check_answer(answer[-1], expected, tolerance)
    return rate
