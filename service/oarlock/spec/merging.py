"""Several requests as one run, and its outputs divided among them again."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from oarlock.spec.description import OutputSpec
from oarlock.spec.tensors import Array, Coo, Outputs, Tensor, Tensors


def merge_key(tensors: Tensors) -> tuple[int, Hashable | None]:
    """A request's rows, and a key that is equal for requests that can be merged, or None if it cannot be."""
    rows = -1
    key: list[Hashable] = []
    for name, tensor in tensors.items():
        shape = tensor.shape
        # Some models accept inputs whose first dimensions differ, which would shift the batch mates' rows.
        if not shape or (rows != -1 and shape[0] != rows):
            return max(rows, 1), None
        rows = shape[0]
        key.append((name, shape[1:], len(tensor.indices) if isinstance(tensor, Coo) else None))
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
    values = np.concatenate([part.values for part in sparse])
    return type(sparse[0])(indices, values, (samples, *sparse[0].shape[1:]))


def split(outputs: Outputs, specs: Iterable[OutputSpec], rows: Sequence[int]) -> list[Outputs] | None:
    """Each request's share, or None where an output does not divide as its spec says."""
    if len(rows) == 1:
        return [outputs]
    edges = list(accumulate(rows, initial=0))
    by_name = {spec.name: spec for spec in specs}
    shares: list[Outputs] = [{} for _ in rows]
    for name, spec in by_name.items():
        array = outputs[name]
        if spec.split == "rows":
            parts = _between(array, edges)
        elif spec.split == "counted":
            parts = _by_counts(array, outputs[spec.pair or name], edges)
        else:
            parts = _by_sample(array, spec, outputs[spec.pair or name], by_name[spec.pair or name], edges)
        if parts is None:
            return None
        for share, part in zip(shares, parts, strict=True):
            share[name] = part
    return shares


def split_rows(outputs: Outputs, rows: Sequence[int]) -> list[Outputs] | None:
    """As `split`, for outputs that all have a row for each row of the run."""
    return split(outputs, [OutputSpec(name, "float32", None, split="rows") for name in outputs], rows)


def _between(array: Array, edges: list[int]) -> list[Array] | None:
    return [array[start:end] for start, end in pairwise(edges)] if array.shape[:1] == (edges[-1],) else None


def _by_counts(array: Array, counts: Array, edges: list[int]) -> list[Array] | None:
    if counts.shape != (edges[-1],) or counts.min(initial=0) < 0:
        return None
    starts = list(accumulate(counts.tolist(), initial=0))
    return _between(array, [starts[edge] for edge in edges])


def _by_sample(
    array: Array, spec: OutputSpec, indices: Array, indices_spec: OutputSpec, edges: list[int]
) -> list[Array] | None:
    """The entries of a sparse result, whose `indices` say which sample each belongs to."""
    samples = indices[0] if indices_spec.split == "indices" else indices[:, 0]
    axis = 1 if spec.split == "indices" else 0
    if array.shape[axis] != len(samples) or samples.max(initial=0) >= edges[-1]:
        return None
    parts = [array.compress((samples >= start) & (samples < end), axis) for start, end in pairwise(edges)]
    if spec.split != "values":
        for part, start in zip(parts, edges, strict=False):
            (part if axis else part.T)[0] -= start
    return parts
