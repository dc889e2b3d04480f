"""The columns that a model takes, and where they are among a table's."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from oarlock.errors import InvalidInput, quote

CELLS_AT_ONCE = 1 << 16
"""As Python's objects, cells take many times the room that they take in a tensor."""


@dataclass(frozen=True, slots=True)
class Columns:
    names: tuple[str, ...] | None
    """None for a matrix whose columns have no names."""
    dtypes: tuple[str, ...]
    """One for each column. A matrix of any width has a single one."""
    any_width: bool = False

    def fits(self, width: int) -> bool:
        return width > 0 if self.any_width else width == len(self.dtypes)

    def dtype(self, position: int) -> str:
        return self.dtypes[0 if self.any_width else position]

    def title(self, position: int) -> str:
        return f"column {quote(self.names[position]) if self.names else position + 1}"

    def expected(self) -> str:
        return f"the model takes {len(self.dtypes)}{f': {listed(self.names)}' if self.names else ''}"


class Rows(NamedTuple):
    """Some of a table's rows."""

    numbers: Sequence[int]
    """As messages give them: the row of the spreadsheet, or the place in the list, from 1."""
    cells: Sequence[Sequence[Any]]
    """A sequence for each of the model's columns."""


def listed(names: Sequence[str]) -> str:
    return ", ".join(quote(name, 40) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def _loosely(name: str) -> str:
    """Also undoes skl2onnx, which turns "Income ($)" into "Income____"."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_") or name


def matches(names: Sequence[str], given: Sequence[str]) -> list[list[int]]:
    """For each name, its places in `given`. Letter case and punctuation count only where they must."""
    exact: dict[str, list[int]] = {name: [] for name in names}
    loose: dict[str, list[int]] = {}
    for place, cell in enumerate(given):
        own = cell if cell in exact else cell.strip()
        (exact[own] if own in exact else loose.setdefault(_loosely(own), [])).append(place)
    # Of the names "a" and "A", neither can be said to be the column "a!".
    unmatched: dict[str, list[str]] = {}
    for name in names:
        if not exact[name]:
            unmatched.setdefault(_loosely(name), []).append(name)
    for key, alike in unmatched.items():
        if len(alike) == 1:
            exact[alike[0]] = loose.get(key, [])
    return [exact[name] for name in names]


def locate(names: Sequence[str], given: Sequence[str], where: str) -> list[int]:
    """The place of each name in `given`. `where` starts the sentence of an error."""
    found = matches(names, given)
    if missing := [name for name, places in zip(names, found, strict=True) if not places]:
        unused = [cell[:200] for cell in given[:1000] if cell not in names]
        near = get_close_matches(missing[0], unused, n=1)
        hint = f"is {quote(near[0])} meant as {quote(missing[0])}?" if near else f"it has {listed(given)}."
        raise InvalidInput(
            f"{where} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}"
            + (f"; {hint}" if given else ".")
        )
    for name, places in zip(names, found, strict=True):
        if len(places) > 1:
            twins = listed([given[place] for place in places])
            raise InvalidInput(f"{where} has the column {quote(name)} more than once ({twins}); keep one.")
    return [places[0] for places in found]
