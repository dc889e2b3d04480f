"""What the registry holds for each loaded version: a model with its workers, or a pipeline."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Protocol

from oarlock.checks.loading import Report
from oarlock.serving.ticket import Ticket
from oarlock.spec.merging import Footprint
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Outputs, Tensors


@dataclass(frozen=True, slots=True)
class WorkerStatus:
    pid: int | None
    state: str
    resident_bytes: int


@dataclass(frozen=True, slots=True)
class Status:
    max_batch_size: int = 1
    queue_depth: int = 0
    workers: tuple[WorkerStatus, ...] = ()


class Servable(Protocol):
    signature: Signature
    report: Report
    example: Tensors
    """Inputs that make a valid request."""

    def trouble(self) -> str | None:
        """Why it cannot answer for now."""

    def status(self) -> Status: ...

    def check_room(self) -> None:
        """Raise `Overloaded` if a request would be refused, so that none is decoded in vain."""

    def run(self, tensors: Tensors, ticket: Ticket, footprint: Footprint | None = None) -> Awaitable[Outputs]:
        """Run inputs that `signature` has bound, and give every output. A `footprint` saves measuring them.

        Whoever ends the wait in any other way calls `ticket.withdraw`.
        """
