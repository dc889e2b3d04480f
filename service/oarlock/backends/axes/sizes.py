"""Sizes that are known only as a product of symbols, such as 12 x rows x tokens."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

ROWS, TOKENS = "rows", "tokens"
_FOLLOWED = (ROWS, TOKENS)
_serials = count()


@dataclass(frozen=True, slots=True)
class Size:
    factor: int
    symbols: tuple[str, ...]
    """Sorted, and never empty."""


Dim = int | Size
Dims = tuple[Dim, ...]


def symbol(name: str) -> Size:
    return Size(1, (name,))


def holds(value: Any, name: str = ROWS) -> bool:
    return isinstance(value, Size) and name in value.symbols


def some(*sources: Any) -> Size:
    """A new unknown size, which grows with the rows or the tokens if one of its `sources` does."""
    kept = [name for name in _FOLLOWED if any(holds(source, name) for source in sources)]
    return Size(1, (f"?{next(_serials)}", *kept))


def times(left: Dim, right: Dim) -> Dim:
    (a, own), (b, other) = _parts(left), _parts(right)
    return _size(a * b, own + other)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = times(total, dim)
    return total


def divided(left: Dim, right: Dim) -> Dim:
    (a, own), (b, other) = _parts(left), _parts(right)
    rest = Counter(own)
    rest.subtract(other)
    quotient = tuple((+rest).elements())
    if not own and not other:
        return a // b
    return some(_size(1, quotient)) if a % b or -rest else _size(a // b, quotient)


def _parts(dim: Dim) -> tuple[int, tuple[str, ...]]:
    return (dim.factor, dim.symbols) if isinstance(dim, Size) else (int(dim), ())


def _size(factor: int, symbols: tuple[str, ...]) -> Dim:
    return Size(factor, tuple(sorted(symbols))) if factor and symbols else factor
