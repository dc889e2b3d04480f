"""Rules for ops that pick elements out of a tensor, or put them into one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from oarlock.backends.axes.sizes import ROWS, TOKENS, Dim, Size, holds, product, some, symbol
from oarlock.backends.axes.steps import Lost, Rule, Traced, Visit

_TO_THE_END = 10**7  # Exporters write an open end as some large number.


def _slice(step: Visit) -> Traced:
    source = step[0]
    after, elements = list(source.dims), source.elements
    starts, ends = step.elements("starts") or [], step.elements("ends") or []
    axes = step.axes(len(after)) or range(len(starts))
    strides = step.elements("steps") or [1] * len(starts)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        dim, fixed = after[axis], all(isinstance(each, int) for each in (start, end, stride))
        if (start, stride) == (0, 1) and (end == dim or (fixed and end >= _TO_THE_END)):
            continue
        if fixed and isinstance(dim, int):
            after[axis] = len(range(dim)[start:end:stride])
            elements = elements[start:end:stride] if elements and len(after) == 1 else None
            continue
        elements = None
        if fixed:
            # The first tokens are the same with and without padding, and the last are not.
            step.works_across([dim], "picks by position from", tokens=min(start, stride) < 0)
            after[axis] = some(dim)
        elif (start, stride) == (0, 1) and isinstance(end, Size):
            after[axis] = end
        elif holds(dim) and None in (start, end):
            return Traced()  # This may be a loop over the rows.
        else:
            after[axis] = some(dim, start, end)
    dropped = step.axes(len(after), "drop")
    return step.result([dim for axis, dim in enumerate(after) if axis not in dropped], elements)


def _reach(step: Visit, dims: Iterable[Dim], indices: Traced) -> None:
    """The op looks along these dimensions of its first input, where `indices` say."""
    for dim in dims:
        if holds(dim) and indices.data and not (indices.positions and dim == symbol(ROWS)):
            flattened = "" if dim == symbol(ROWS) else "flattened "
            step.report(ROWS, f"reaches into the {flattened}batch with indices that come from the data")
        elif indices.elements and all(isinstance(each, int) for each in indices.elements):
            step.works_across([dim], "picks by position from", tokens=min(indices.elements) < 0)


def _picked(step: Visit, shape: Iterable[Dim], elements: list[Any] | None = None) -> Traced:
    source, result = step[0], step.result(shape, elements)
    # With the rows gone, this is one row in a loop over them, whose statistics are its own.
    data = result.data and (result.has() or not source.has())
    return replace(result, data=data, positions=source.positions)


def _gather(step: Visit) -> Traced:
    source, indices = step[0], step[1]
    (axis,) = step.axes(len(source.dims))
    _reach(step, [source.dims[axis]], indices)
    elements = None
    if source.elements and indices.elements and len(source.dims) == 1:
        elements = [source.elements[at] if isinstance(at, int) else None for at in indices.elements]
    ahead, taken = source.dims[:axis], indices.dims
    if step.arg("flat_indices") and taken:
        taken = (product(taken),)
    if step.arg("as_matrix"):
        ahead, taken = ahead or (1,), (product(taken),)
    return _picked(step, [*ahead, *taken, *source.dims[axis + 1 :]], elements)


def _gather_elements(step: Visit) -> Traced:
    (axis,) = step.axes(len(step[0].dims))
    _reach(step, [step[0].dims[axis]], step[1])
    return _picked(step, step[1].dims)


def _depth(indices: Traced) -> int:
    """How many dimensions each of a list of coordinates spans."""
    if not isinstance(depth := indices.dims[-1], int):
        raise Lost
    return depth


def _gather_nd(step: Visit) -> Traced:
    source, indices, first = step[0].dims, step[1], step.arg("batch_dims", 0)
    _reach(step, source[first : first + 1], replace(indices, elements=None))
    last = first + _depth(indices)
    _reach(step, source[first:last], replace(indices, elements=None))
    return _picked(step, [*indices.dims[:-1], *source[last:]])


def _scatter(step: Visit) -> Traced:
    """Writes along one axis, or at lists of coordinates where it has none."""
    target, indices = step[0], step[1]
    for axis in step.axes(len(target.dims)) or range(_depth(indices)):
        _reach(step, [target.dims[axis]], indices)
    if not target.has() and any(each.has() for each in step.inputs[1:]):
        step.works_across([symbol(ROWS)], "gathers into one tensor the rows of")
    return replace(step.result(target.dims), positions=target.positions)


def _compress(step: Visit) -> Traced:
    """Keeps the elements that a mask of booleans marks. They stay in the order of their rows."""
    before = step[0].dims
    if not (axes := step.axes(len(before))):
        return step.result([some(product(before))])
    if not holds(before[axes[0]]) and step[1].has() and step[1].data:
        step.report(ROWS, "chooses columns by the values in the batch")
    step.works_across([dim for dim in before if dim == symbol(TOKENS)], "chooses among")
    return step.result([some(dim) if axis in axes else dim for axis, dim in enumerate(before)])


def _box_list(step: Visit) -> list[Traced]:
    """Non-maximum suppression within each picture: the boxes that are kept, their places, and counts."""
    rows = step[0].dims[0]
    boxes = some(rows)
    return [step.result([boxes, some()]), Traced((boxes, 1), positions=True), step.result([rows])]


RULES: dict[str, Rule] = {
    rule.__name__[1:]: rule
    for rule in (_slice, _gather, _gather_elements, _gather_nd, _scatter, _compress, _box_list)
}
