"""What the registry holds for each loaded version: a model with its workers, or a pipeline."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from oarlock.checks.loading import Report
from oarlock.errors import InvalidInput
from oarlock.serving.items import ItemRunner
from oarlock.serving.terms import Terms
from oarlock.spec.runs import Reduce
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors
from oarlock.tasks.items import Item, Options
from oarlock.tasks.packed import PackedTask
from oarlock.tasks.stages import Render, Rendered


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    pid: int | None
    state: str
    resident_bytes: int
    """Of a shared worker, an equal part for each of its models."""
    is_shared: bool = False


@dataclass(frozen=True, slots=True)
class Status:
    max_batch_size: int = 1
    queue_depth: int = 0
    workers: tuple[WorkerStatus, ...] = ()
    max_batch_tokens: int = 0
    is_tuned: bool = False


class Servable(Protocol):
    """The default methods suit a servable with no workers and no task."""

    signature: Signature
    report: Report
    example: Tensors
    """Inputs that make a valid request."""
    task: PackedTask | None = None

    def trouble(self) -> str | None:
        """Why it cannot answer for now."""

    def check_room(self) -> None:
        """Raise `Overloaded` if a request would be refused, so that none is decoded in vain."""

    async def run(self, tensors: Tensors, call: Terms, reduce: Reduce | None = None) -> Outputs:
        """Run inputs that `signature` has bound, and give every output, or what `reduce` makes of them."""

    def status(self) -> Status:
        return Status()

    def has_backlog(self) -> bool:
        return False

    def add_note(self, note: str) -> None:
        description = self.report.description
        if note not in description.notes:
            self.report = replace(
                self.report, description=replace(description, notes=(*description.notes, note))
            )

    def memory_bytes(self) -> int:
        """What it counts for under --max-models-mb."""
        return 0

    def runner(self, options: Options, call: Terms) -> AbstractAsyncContextManager[ItemRunner]:
        """For one request's items, which `task` takes."""
        raise InvalidInput("This model takes only tensors.")

    async def answer(
        self, items: Sequence[Item], options: Options, render: Render[Rendered], call: Terms
    ) -> list[Rendered]:
        async with self.runner(options, call) as runner:
            return await runner.answer(items, render)
