"""Memory that the front shares with one child, for the batches and bodies that are costly to send as frames.

Requests are stacked straight into it, and the runtime reads them there. That saves two copies, and leaves
the model the CPU cache that they would take.
"""

import mmap
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from typing import cast

import numpy as np

from oarlock.spec.tensors import DTYPE_NAMES, DTYPES, Array, Coo, Tensors

Places = dict[str, tuple[str, tuple[int, ...], int]]
"""Each tensor's dtype, shape and offset."""

SLOT_BYTES = 16 << 20  # Pages cost nothing until a batch has reached them.
# One slot for each running batch, and one for a batch sent ahead. Further batches go through the socket.
_SLOTS = 8
_WORTH_SHARING_BYTES = 64 << 10
_ALIGNMENT = 64


class Inbox:
    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, _SLOTS * SLOT_BYTES)

    def put(self, requests: Sequence[Tensors], unanswered: Iterable[Places | None]) -> Places | None:
        """Stack requests that can be merged, or return None where they must go as a frame.

        The worker may still read the batches that are `unanswered`.
        """
        first_bytes = 0
        for tensor in requests[0].values():
            if isinstance(tensor, Coo) or tensor.dtype.hasobject:
                return None
            first_bytes += tensor.nbytes
        if first_bytes * len(requests) < _WORTH_SHARING_BYTES:
            return None

        dense = cast(Sequence[Mapping[str, Array]], requests)
        taken = {next(iter(places.values()))[2] // SLOT_BYTES for places in unanswered if places}
        slot = min(set(range(_SLOTS + 1)) - taken)
        places, end = _lay_out(dense, slot * SLOT_BYTES)
        if slot == _SLOTS or end > (slot + 1) * SLOT_BYTES:
            return None
        for name, target in self.arrays(places).items():
            if len(dense) == 1:
                target[...] = dense[0][name]  # It may be a scalar, which has no rows to stack.
            else:
                np.concatenate([request[name] for request in dense], out=target)
        return places

    def arrays(self, places: Places) -> dict[str, Array]:
        """Views of the shared memory, valid until the batch has been answered."""
        return {
            name: np.ndarray(shape, DTYPES[dtype], self._memory, offset)
            for name, (dtype, shape, offset) in places.items()
        }


def _lay_out(requests: Sequence[Mapping[str, Array]], offset: int) -> tuple[Places, int]:
    places: Places = {}
    for name, first in requests[0].items():
        shape = first.shape
        if len(requests) > 1:
            shape = (sum(len(request[name]) for request in requests), *shape[1:])
        offset += -offset % _ALIGNMENT
        places[name] = (DTYPE_NAMES[first.dtype], shape, offset)
        offset += prod(shape) * first.itemsize
    return places, offset


@contextmanager
def new_inbox() -> Iterator[tuple[Inbox, int] | tuple[None, None]]:
    """An inbox, and the descriptor for a child that starts within the block. Not every system grants one."""
    with ExitStack() as cleanup:
        made: tuple[Inbox, int] | tuple[None, None] = None, None
        if hasattr(os, "memfd_create"):  # Unlike a file in /dev/shm, it has no name and no quota.
            with suppress(OSError):
                descriptor = os.memfd_create("oarlock-inbox")
                cleanup.callback(os.close, descriptor)
                os.ftruncate(descriptor, _SLOTS * SLOT_BYTES)
                made = Inbox(descriptor), descriptor
        yield made
