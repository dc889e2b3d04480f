"""Several requests as one run, and its outputs divided among them again."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from oarlock.spec.description import OutputSpec
from oarlock.spec.tensors import Coo, Outputs, Tensor, Tensors


@dataclass(frozen=True, slots=True)
class Footprint:
    """What a request takes of a batch. `rows` and `key` are those of `merge_key`."""

    rows: int
    key: Hashable | None
    size: int
    points: int = 0


def merge_key(tensors: Tensors) -> tuple[int, Hashable | None]:
    """A request's rows, and a key that is equal for requests that can be merged, or None if it cannot be."""
    rows = -1
    key: list[Hashable] = []
    for tensor in tensors.values():
        shape = tensor.shape
        # Some models accept inputs whose first dimensions differ, which would shift the batch mates' rows.
        if not shape or (rows != -1 and shape[0] != rows):
            return max(rows, 1), None
        rows = shape[0]
        key.append((shape[1:], len(tensor.indices)) if isinstance(tensor, Coo) else shape[1:])
    return (rows, tuple(key)) if rows > 0 else (abs(rows), None)


def merge(requests: Sequence[Tensors]) -> Tensors:
    if len(requests) == 1:
        return requests[0]
    return {name: _concatenate([request[name] for request in requests]) for name in requests[0]}


def _concatenate(parts: list[Tensor]) -> Tensor:
    if not isinstance(parts[0], Coo):
        return np.concatenate(parts)  # type: ignore[arg-type]
    sparse = [part for part in parts if isinstance(part, Coo)]
    *starts, samples = accumulate((part.shape[0] for part in sparse), initial=0)
    indices = np.concatenate([part.indices for part in sparse], axis=1)
    indices[0] += np.repeat(starts, [part.nnz for part in sparse])
    return Coo(indices, np.concatenate([part.values for part in sparse]), (samples, *sparse[0].shape[1:]))


def split(outputs: Outputs, specs: Iterable[OutputSpec], rows: Sequence[int]) -> list[Outputs] | None:
    """Each request's share, or None where an output does not have one row for each input row."""
    if len(rows) == 1:
        return [outputs]
    edges = list(pairwise(accumulate(rows, initial=0)))
    total = edges[-1][1]
    shares: list[Outputs] = [{} for _ in rows]
    for spec in specs:
        name, array = spec.name, outputs[spec.name]
        if spec.split == "rows":
            if array.shape[:1] != (total,):
                return None
            for share, (start, end) in zip(shares, edges, strict=True):
                share[name] = array[start:end]
            continue
        samples = outputs[spec.pair or name][0]
        entries = array.shape[1] if spec.split == "indices" else len(array)
        if entries != len(samples) or samples.max(initial=0) >= total:
            return None
        for share, (start, end) in zip(shares, edges, strict=True):
            own = (samples >= start) & (samples < end)
            share[name] = array.compress(own, axis=1 if spec.split == "indices" else 0)
            if spec.split == "indices":
                share[name][0] -= start
    return shares
