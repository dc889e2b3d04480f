"""How a model's jobs become one run, and the run's outputs their answers."""

import asyncio

from oarlock.serving.batching.job import Batch, Job
from oarlock.serving.terms import Terms
from oarlock.spec.description import Description
from oarlock.spec.merging import merge_key, split, split_rows
from oarlock.spec.padding import cut, has_length, pad, padded_key, padded_length
from oarlock.spec.runs import Reduce
from oarlock.spec.tensors import Coo, Outputs, Tensors, dense_bytes, stored_bytes, total_bytes

_UNCOUNTED_BYTES = 256 << 10


def detached(part: Outputs, whole_bytes: int) -> Outputs:
    """A view keeps all of the worker's reply in memory, which the budget would not know of."""
    if whole_bytes <= _UNCOUNTED_BYTES or whole_bytes == total_bytes(part):
        return part
    return {name: array.copy() for name, array in part.items()}


class Packer:
    def __init__(self, description: Description) -> None:
        self._outputs, self._padding = description.outputs, description.padding
        self._sparse = {spec.name for spec in description.inputs if spec.stays_sparse}
        self._runs_alone_with = frozenset(description.runs_alone_with)
        self._has_rows = all(spec.split == "rows" for spec in description.outputs)
        self._required = len(description.inputs)

    def job(
        self,
        tensors: Tensors,
        call: Terms,
        answer: asyncio.Future[Outputs],
        runs_alone: bool,
        reduce: Reduce | None,
    ) -> Job:
        rows, key = merge_key(tensors)
        size = points = length = 0
        for name, tensor in tensors.items():
            if not isinstance(tensor, Coo):
                size += tensor.nbytes
            elif name in self._sparse:
                size, points = size + stored_bytes(tensor), points + tensor.nnz
            else:
                size += dense_bytes(tensor.shape, tensor.dtype)
        if runs_alone or not self._runs_alone_with.isdisjoint(tensors):
            key = None
        # The padding check at load does not cover optional inputs.
        if key is not None and self._padding and len(tensors) == self._required:
            length = padded_length(tensors, self._padding) or 0
            key = padded_key(tensors, self._padding) if length else key
        if reduce is not None and key is not None:
            key = (key, reduce) if self._has_rows else None
        return Job(tensors, call, answer, key, rows, size, points, length, reduce)

    def pack(self, batch: Batch) -> list[Tensors]:
        """Each job's tensors, ready to be joined along dimension 0."""
        if self._padding and (longest := max(job.length for job in batch)):
            return [pad(job.tensors, self._padding, longest) for job in batch]
        return [job.tensors for job in batch]

    def unpack(self, batch: Batch, outputs: Outputs) -> list[Outputs] | None:
        """Each job's answer, or None where the outputs do not divide as they did at load."""
        is_reduced, rows = batch[0].reduce is not None, [job.rows for job in batch]
        if (
            shares := split_rows(outputs, rows) if is_reduced else split(outputs, self._outputs, rows)
        ) is None:
            return None
        if self._padding and not is_reduced and (longest := max(job.length for job in batch)):
            if not has_length(outputs, self._padding, longest):
                return None
            shares = [cut(share, self._padding, job.length) for share, job in zip(shares, batch, strict=True)]
        whole_bytes = total_bytes(outputs)
        return [detached(share, whole_bytes) for share in shares]
