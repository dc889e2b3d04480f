"""Sharing blocks of work among a model's threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

# Waking a thread costs about as much as a small block.
_JOBS_PER_THREAD = 2


def share(work: Callable[[Job], Result], jobs: Sequence[Job], threads: int) -> list[Result]:
    """`work` of each job, in order. The calling thread is one of the `threads`."""
    results: dict[int, Result] = {}
    waiting = iter(range(len(jobs)))

    def drain() -> None:
        for place in waiting:
            results[place] = work(jobs[place])

    wanted = min(threads, len(jobs) // _JOBS_PER_THREAD) - 1
    helpers = [_pool(threads - 1).submit(drain) for _ in range(wanted)]
    drain()
    for helper in helpers:
        if not helper.cancel():  # A helper thread that has not started yet has nothing left to do.
            helper.result()
    return [results[place] for place in range(len(jobs))]


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="sparse")
