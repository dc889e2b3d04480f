"""What any protocol asks of a model, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Outputs, Tensor
from oarlock.tasks.items import Item, Options
from oarlock.tasks.stages import Rendered

_NO_OPTIONS = Options()


@dataclass(slots=True)
class Request(Generic[Rendered]):
    """It holds items, or else tensors and files.

    The engine empties those, so that what was sent does not wait in the queue beside what was made of it.
    """

    tensors: dict[str, Tensor] = field(default_factory=dict)
    files: dict[str | None, list[bytes]] = field(default_factory=dict)
    """Arrays or pictures, by input. Under None stands one that was sent with no input's name."""
    items: Sequence[Item] = ()
    options: Options = _NO_OPTIONS
    wants: Literal["outputs", "results", "drawing"] = "outputs"
    """The model's own outputs, the results of its task, or the one item with its result drawn on it."""
    outputs: Sequence[str] | None = None
    """The ones to return. None is all."""
    render: Callable[..., Rendered] | None = None
    """Makes what the protocol sends, in the task worker: a `Render`, or for rows' outputs `RenderRows`."""
    reduce: Reduce | None = None


@dataclass(slots=True)
class Reply(Generic[Rendered]):
    model: str
    version: str
    outputs: Outputs
    remarks: dict[str, Any]
    """What the task says of items that became tensors, such as that a text was cut."""
    rendered: Sequence[Rendered]
    """One for each item or page. A drawing, and a table's outputs, are one in all."""
    size: int
    """Its bytes in memory."""
