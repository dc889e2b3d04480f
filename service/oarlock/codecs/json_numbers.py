"""One flat JSON list of numbers, straight to an array whose dtype and shape are known beforehand."""

import struct
from math import prod
from typing import Any

import numpy as np
import orjson
import simdjson

from oarlock.codecs.json_lists import FLOAT32, float32_packer
from oarlock.errors import InvalidInput
from oarlock.spec.casting import cast
from oarlock.spec.tensors import DTYPES, Array

_FEW = 128  # Up to here, a Python float for each number costs less than NumPy's checked cast.
_POINT, _IN_TRUE, _IN_FALSE = b".tf"  # As integers, which `in` finds several times as fast.
_FLOATS, _INTEGERS = ("d", DTYPES["float64"]), ("i", DTYPES["int64"])


class NumberList:
    __slots__ = ("_dtype", "_pack", "_parser", "_shape")

    def __init__(self, dtype: np.dtype[Any], shape: tuple[int, ...], parser: simdjson.Parser) -> None:
        self._dtype, self._shape, self._parser = dtype, shape, parser
        is_few = dtype is FLOAT32 and prod(shape) <= _FEW
        self._pack = float32_packer(prod(shape)) if is_few else None

    def read(self, text: bytes) -> Array | None:
        """What `JsonReader` and `cast` would give, or None where they must decide. It must be flat."""
        try:
            # Integers alone do not pass through float64, which would round the large ones twice.
            if _POINT not in text:
                code, widest = _INTEGERS
            elif self._pack is None:
                code, widest = _FLOATS
            elif _IN_TRUE in text or _IN_FALSE in text:
                return None
            else:
                return np.ndarray(self._shape, FLOAT32, self._pack(*orjson.loads(text)))
            numbers = self._parser.parse(text).as_buffer(of_type=code)  # type: ignore[union-attr,arg-type]
            return cast(np.frombuffer(numbers, widest).reshape(self._shape), self._dtype)
        except (InvalidInput, OverflowError, RuntimeError, TypeError, ValueError, struct.error):
            return None
