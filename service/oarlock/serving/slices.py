"""Sparse rows for a model that needs them dense: a long request runs as several short ones, in turn."""

from collections.abc import Awaitable, Callable
from time import monotonic

import numpy as np

from oarlock.checks.loading import Report
from oarlock.checks.verdict import FORCED
from oarlock.errors import ModelError, TooLarge
from oarlock.serving.terms import Terms
from oarlock.spec.limits import MIB, Limit
from oarlock.spec.merging import merge_key
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Coo, Outputs, Tensor, Tensors, dense_bytes, total_bytes

_SLICE_BYTES = 16 * MIB
_SLICES_TO_JUDGE_BY, _SURELY_TOO_SLOW = 3, 2


def rows_are_independent(report: Report) -> bool:
    verdict = report.batching
    has_rows = all(spec.split == "rows" for spec in report.description.outputs)
    return verdict.batches and verdict != FORCED and has_rows


async def run_in_slices(
    run: Callable[[Tensors, Terms], Awaitable[Outputs]],
    tensors: Tensors,
    call: Terms,
    signature: Signature,
    limit: Limit,
) -> Outputs:
    """Other requests get their turns between the slices. `limit` is on a slice, and on all the outputs."""
    sliced = [tensors[name] for name in signature.sliced(tensors)]
    row_bytes = sum(dense_bytes(tensor.shape[1:], tensor.dtype) for tensor in sliced)
    rows, step = merge_key(tensors)[0], max(min(_SLICE_BYTES, limit.size) // row_bytes, 1)
    if rows <= step:
        return await run(tensors, call)
    outputs: Outputs = {}
    quickest = np.inf
    for start in range(0, rows, step):
        end, seconds_before = min(start + step, rows), call.run_seconds
        with call.holding(step * row_bytes):
            part = await run({name: _rows(tensor, start, end) for name, tensor in tensors.items()}, call)
        if not start:
            size = total_bytes(part) * rows // step
            limit.check(size, "The outputs")
            call.hold(call.held + size, "The reply")
            outputs = {name: np.empty((rows, *each.shape[1:]), each.dtype) for name, each in part.items()}
        for name, array in part.items():
            if array.shape != outputs[name][start:end].shape:
                raise ModelError(f"The shape of output {name!r} varies from row to row; send fewer rows.")
            outputs[name][start:end] = array
        quickest = min(quickest, call.run_seconds - seconds_before)
        needed = quickest * (rows - end) / step
        if end == _SLICES_TO_JUDGE_BY * step and needed > _SURELY_TOO_SLOW * (call.deadline - monotonic()):
            raise TooLarge(
                f"Made dense, these {rows} rows would take about {needed:.3g} s, "
                "past the request's time (timeout_ms); send fewer."
            )
    return outputs


def _rows(tensor: Tensor, start: int, end: int) -> Tensor:
    if not isinstance(tensor, Coo):
        return tensor[start:end]
    entries = slice(*np.searchsorted(tensor.indices[0], (start, end)))
    indices = tensor.indices[:, entries].copy()
    indices[0] -= start
    return type(tensor)(indices, tensor.values[entries], (end - start, *tensor.shape[1:]))
