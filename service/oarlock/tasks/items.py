"""What a caller sends in place of tensors, still undecoded, and what it may ask of a task."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from oarlock.spec.limits import NO_LIMIT, Limit

Kind = Literal["pictures", "text", "rows", "scans", "anything"]


@dataclass(frozen=True, slots=True)
class Picture:
    kind: ClassVar[Kind] = "pictures"
    data: bytes
    """A file. For OCR it may be a PDF or a TIFF of several pages."""


@dataclass(frozen=True, slots=True)
class Text:
    kind: ClassVar[Kind] = "text"
    text: str
    pair: str | None = None


@dataclass(frozen=True, slots=True)
class Table:
    kind: ClassVar[Kind] = "rows"
    format: Literal["csv", "json"]
    data: bytes
    """A CSV file, or the JSON of an object with `rows` and perhaps `columns`. Each row gets a result."""


@dataclass(frozen=True, slots=True)
class Scan:
    kind: ClassVar[Kind] = "scans"
    data: bytes
    fields: int | None = None


@dataclass(frozen=True, slots=True)
class Anything:
    """What a model's hooks are given."""

    kind: ClassVar[Kind] = "anything"
    data: bytes
    is_json: bool


Item = Picture | Text | Table | Scan | Anything
Result = Any
"""What JSON can hold, in which NumPy arrays may stand for lists."""


@dataclass(frozen=True, slots=True)
class Options:
    """A task ignores those that belong to another route."""

    top_k: int = 5
    threshold: float | None = None
    prompt: str | None = None
    truncate: bool = True
    max_pair_tokens: int | None = None
    """Where the second text of a pair is cut, before the model's own length applies."""
    limit: Limit = NO_LIMIT
    """On the memory of one item, decoded or as tensors."""
    page: int | None = None
    """The one to draw of a document, from 1."""
