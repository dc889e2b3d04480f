"""Nested Python lists as an array of the widest dtype of their kind.

`np.array` alone would turn null into NaN, true into 1 and "2" into 2.
"""

from itertools import chain
from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, quote
from oarlock.spec.tensors import MAX_RANK, Array

NON_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}
_NUMBERS = {float, int}


def list_to_array(nested: Any, null_is_nan: bool = False) -> Array:
    shape: list[int] = []
    level = [nested]
    while len(level) == 1 and type(level[0]) is list:
        level = level[0]
        shape.append(len(level))
    while list in (kinds := set(map(type, level))):
        shape.append(_common_length(level, kinds, len(shape)))
        level = list(chain.from_iterable(level))
    if len(shape) > MAX_RANK:
        raise InvalidInput(f"it has {len(shape)} dimensions, and a tensor has at most {MAX_RANK}.")
    return _elements(level, kinds, null_is_nan).reshape(shape)


def ragged_to_arrays(rows: Any) -> dict[str, Array]:
    """The `values` of all rows in turn, and the `lengths` of the rows."""
    if type(rows) is not list or set(map(type, rows)) - {list}:
        raise InvalidInput("`ragged` must be a list with a list for each row.")
    values = list_to_array(list(chain.from_iterable(rows)))
    return {"values": values, "lengths": np.fromiter(map(len, rows), np.int64, len(rows))}


def _common_length(level: list[Any], kinds: set[type], axis: int) -> int:
    if len(kinds) > 1:
        raise InvalidInput(f"the list is ragged: dimension {axis - 1} mixes lists and single values.")
    lengths = set(map(len, level))
    if len(lengths) > 1:
        raise InvalidInput(
            f"the list is ragged: dimension {axis} has lengths {min(lengths)} and {max(lengths)}."
        )
    return lengths.pop()


def _elements(flat: list[Any], kinds: set[type], null_is_nan: bool) -> Array:
    if kinds == {int}:
        lowest, highest = min(flat), max(flat)
        if lowest >= -(1 << 63) and highest < 1 << 63:
            return np.array(flat, np.int64)
        if lowest >= 0 and highest < 1 << 64:
            return np.array(flat, np.uint64)
    if kinds <= _NUMBERS:
        return np.array(flat, np.float64)
    if kinds == {bool}:
        return np.array(flat, bool)
    if kinds == {str}:
        return np.array(flat, object)
    return as_floats(flat, null_is_nan)


def as_floats(flat: list[Any], null_is_nan: bool = False) -> Array:
    """Numbers among which NaN and the infinities may be written as strings."""

    def number(element: Any) -> Any:
        if type(element) in _NUMBERS:
            return element
        if element is None and null_is_nan:
            return np.nan
        if isinstance(element, str) and element in NON_FINITE:
            return NON_FINITE[element]
        raise InvalidInput(_not_a_number(element, flat))

    return np.array(list(map(number, flat)), np.float64)


def _not_a_number(element: Any, flat: list[Any]) -> str:
    if any(other is None for other in flat):
        return 'it holds null, which is not a value; a float that is not a number is written "NaN".'
    if any(isinstance(other, dict) for other in flat):
        return "it holds an object where a value belongs."
    shown = str(element).lower() if isinstance(element, bool) else quote(element)
    if any(type(other) is not type(element) for other in flat):
        return f"it mixes {shown} with values of another type."
    return f"it holds {shown} where a number belongs."
