"""Progress, on stderr: a bar on a terminal, and elsewhere a line for each stage."""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

from oarlock.host.logs import printable

Item = TypeVar("Item")


class Progress:
    def __init__(self, is_quiet: bool = False) -> None:
        self._is_quiet = is_quiet
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,  # Drawing takes time from what `bench` measures.
            disable=is_quiet or not sys.stderr.isatty(),
        )

    def begin(self, stage: str, steps: int | None = None) -> None:
        if self._bar.disable and not self._is_quiet:
            print(f"{printable(stage)}...", file=sys.stderr, flush=True)
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._bar.add_task(printable(stage), total=steps if steps != 1 else None)
        self._bar.start()

    def reach(self, step: int) -> None:
        for task in self._bar.task_ids:
            self._bar.update(task, completed=step)

    def through(self, stage: str, items: Sequence[Item]) -> Iterator[Item]:
        self.begin(stage, len(items))
        for done, item in enumerate(items):
            self.reach(done)
            yield item

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
