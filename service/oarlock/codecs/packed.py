"""A tensor that is still inside its file."""

from collections.abc import Callable
from dataclasses import dataclass

from oarlock.spec.tensors import Tensor


@dataclass(frozen=True, slots=True)
class Packed:
    """Only headers have been read, so the sizes can be refused before anything is allocated."""

    size: int
    """Bytes that the tensor will take."""
    unpack: Callable[[], Tensor]
