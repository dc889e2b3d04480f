"""Changing dtype: floats round to the nearest value, and nothing else changes silently."""

from typing import Any

import numpy as np

from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.tensors import DTYPE_NAMES, DTYPES, Array

_ALIASES = {
    "fp16": "float16",
    "half": "float16",
    "fp32": "float32",
    "float": "float32",  # As in C, ONNX and PyTorch. NumPy alone means float64 by it.
    "fp64": "float64",
    "double": "float64",
    "long": "int64",
    "boolean": "bool",
    "bytes": "string",
    "str": "string",
}
_EXACT_IN_FLOAT64 = 2.0**53


def dtype_named(name: object) -> np.dtype[Any]:
    """Also knows the spellings of Triton, ONNX, PyTorch and Paddle."""
    spelling = name.lower().rpartition(".")[2] if isinstance(name, str) else ""
    dtype = DTYPES.get(_ALIASES.get(spelling, spelling))
    if dtype is None:
        raise InvalidInput(f"dtype {quote(name)} is unknown; {suggest(spelling, DTYPES)}")
    return dtype


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype is dtype or array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    kind = array.dtype.kind
    if kind == "U" and dtype.hasobject:
        return array.astype(object)
    if kind not in "biuf" or dtype.hasobject:
        expected = "strings" if dtype.hasobject else f"{DTYPE_NAMES[dtype]} values"
        raise InvalidInput(f"expected {expected}, not {_first(array)}.")
    if dtype.kind == "f":
        try:
            return _round(array, dtype)
        except FloatingPointError:
            with np.errstate(over="ignore"):
                lost = np.isinf(array.astype(dtype)) & np.isfinite(array)
            raise InvalidInput(f"{_first(array[lost])} does not fit {dtype.name}.") from None
    if not np.can_cast(array.dtype, dtype):
        _check_whole_numbers(array, dtype)
    return array.astype(dtype)


@np.errstate(over="raise", under="ignore", invalid="ignore")
def _round(array: Array, dtype: np.dtype[Any]) -> Array:
    return array.astype(dtype)


def _check_whole_numbers(array: Array, dtype: np.dtype[Any]) -> None:
    if array.dtype.kind == "f":
        broken = ~np.isfinite(array) | (array != np.floor(array))
        if broken.any():
            raise InvalidInput(f"{_first(array[broken])} is not a whole number, as {dtype.name} needs.")
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for extreme in (array.min().item(), array.max().item()):
        if not lowest <= extreme <= highest:
            raise InvalidInput(f"{extreme} does not fit {dtype.name}, which holds {lowest} to {highest}.")
        if isinstance(extreme, float) and abs(extreme) >= _EXACT_IN_FLOAT64:
            raise InvalidInput(
                f"{extreme} is too large to be exact as a float; write every value as an integer."
            )


def _first(array: Array) -> str:
    return quote(array.item(0))
