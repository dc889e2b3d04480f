"""The columns that a model takes, and where they are among a table's."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from oarlock.errors import InvalidInput, quote
from oarlock.tasks.items import Options

CELLS_AT_ONCE = 1 << 16
"""As Python's objects, cells take many times the room that they take in a tensor."""
MOST_BAD_FIRST_ROWS = 100
"""Where so many fail from the start, the fault is the table's, and is not marked on each."""


@dataclass(frozen=True, slots=True)
class Columns:
    names: tuple[str, ...] | None
    """None for a matrix whose columns have no names."""
    dtypes: tuple[str, ...]
    """One for each column. A matrix of any width has a single one."""
    any_width: bool = False
    is_one_input: bool = False
    """Its one name is then that of a tensor, such as X, which no header need have."""

    def fits(self, width: int) -> bool:
        return width > 0 if self.any_width else width == len(self.dtypes)

    def dtype(self, position: int) -> str:
        return self.dtypes[0 if self.any_width else position]

    def title(self, position: int) -> str:
        return f"column {quote(self.names[position]) if self.names else position + 1}"

    def expected(self) -> str:
        return f"the model takes {len(self.dtypes)}{f': {listed(self.names)}' if self.names else ''}"

    def fix(self) -> str:
        """The end of a sentence about a table of another width."""
        if self.names:
            return f"{self.expected()}; start the file with a header that names them."
        return f"{self.expected()}, which have no names; list them as `columns:` in model.yaml."


class Rows(NamedTuple):
    """Some of a table's rows."""

    numbers: Sequence[int]
    """As messages give them: the row of the spreadsheet, or the place in the list, from 1."""
    cells: Sequence[Sequence[Any]]
    """A sequence for each of the model's columns."""
    kept: dict[str, list[Any]]
    is_empty: list[bool]
    problems: dict[int, InvalidInput]
    """By their places here, the rows that cannot be read. Their cells are empty."""


class Places(NamedTuple):
    """Where in a row the cells are."""

    taken: list[int]
    """For each of the model's columns."""
    kept: dict[str, int]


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


def places_in(header: Sequence[str], columns: Columns, options: Options, where: str) -> Places:
    """`where` names the header, and starts the sentence of an error."""
    keep = [name for text in options.keep for name in ([text] if text in header else text.split(","))]
    keep = list(dict.fromkeys(filter(str.strip, keep)))
    kept = dict(zip(keep, locate(keep, header, where), strict=True))
    may_lack_its_name = columns.is_one_input and options.match == "position"
    if columns.names and (not may_lack_its_name or matches(columns.names, header)[0]):
        return Places(locate(columns.names, header, where), kept)
    if options.match != "position":
        raise InvalidInput(
            f"{where} names its columns, but the model's have no names, so their order cannot be checked; "
            "list them as `columns:` in model.yaml, or send `match=position` to take them as they stand."
        )
    if columns.any_width and kept:
        raise InvalidInput("The model takes any number of columns, so `keep` needs `columns:` in model.yaml.")
    # A column that is kept, and is one too many for the model, is no feature.
    everything = list(range(len(header)))
    for taken in (everything, [place for place in everything if place not in kept.values()]):
        if columns.fits(len(taken)):
            return Places(taken, kept)
    raise InvalidInput(f"{where} has {len(header)} columns, but {columns.fix()}")


def places_without_header(width: int, columns: Columns, options: Options) -> Places:
    if not options.keep:
        return Places(list(range(width)), {})
    if not columns.names:
        raise InvalidInput("`keep` names columns, and the table has no header.")
    return places_in(columns.names, columns, options, "The table, which has no header,")
