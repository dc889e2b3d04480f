"""Rules for ops that make, measure and rearrange tensors."""

from dataclasses import replace
from typing import Any

from oarlock.backends.axes.nodes import Ref
from oarlock.backends.axes.sizes import ROWS, TOKENS, Dim, Size, divided, holds, product, some, symbol, times
from oarlock.backends.axes.steps import Lost, Rule, Traced, Visit

_MOST_ELEMENTS = 64


def _constant(step: Visit) -> Traced:
    shape, elements = step.arg("shape"), step.arg("elements")
    dims = None if shape is None else tuple(some() if size < 0 else size for size in shape)
    return Traced(dims, None if elements is None else tuple(elements))


def _copy(step: Visit) -> Traced:
    return step[0]


def _shape(step: Visit) -> Traced:
    if step[0].shape is None:
        return Traced()
    sizes = step[0].dims[step.arg("start") : step.arg("end")]
    return Traced((len(sizes),), sizes)


def _size(step: Visit) -> Traced:
    return Traced((), None if step[0].shape is None else (product(step[0].dims),))


def _like(step: Visit) -> Traced:
    return Traced(step[0].shape)


def _sizes(step: Visit, name: str) -> list[Any]:
    """An argument that sets the result's shape, and so holds for every row of a batch."""
    if isinstance(ref := step.arg(name), Ref) and any(step.values.get(n, Traced()).data for n in ref.names):
        step.report(ROWS, "takes its sizes from the values in the batch")
    if (sizes := step.elements(name)) is None:
        raise Lost
    return [size if size is None or isinstance(size, Size) else int(size) for size in sizes]


def _known(sizes: list[Any]) -> list[Dim]:
    """An unknown size could be the batch's, unless that is accounted for."""
    if None in sizes and not any(map(holds, sizes)):
        raise Lost
    return [some() if size is None else size for size in sizes]


def _fill(step: Visit) -> Traced:
    shape = _known(_sizes(step, "shape"))
    count, value = product(shape), step.elements("value") or [None]
    return step.result(shape, value * count if isinstance(count, int) and count <= _MOST_ELEMENTS else None)


def _range(step: Visit) -> Traced:
    (start,), (end,), (stride,) = (_sizes(step, name) for name in ("start", "end", "step"))
    if end is None:
        raise Lost
    length = divided(end, stride) if start == 0 and stride else some(start, end)
    return replace(step.result([length]), positions=holds(length))


def _reshape(step: Visit) -> Traced:
    source, sizes = step[0], _sizes(step, "shape")
    if source.shape is None:
        if source.data and not any(map(holds, sizes)):
            raise Lost
        return step.result(_known([None if size in (0, -1) else size for size in sizes]))
    before = source.dims
    sizes = [before[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if None in sizes and sizes[0] in (-1, None) and holds(before[0]) and not any(map(holds, sizes)):
        sizes[0] = some(before[0])  # In row-major order, what was outermost stays so.
    after = _known(sizes)
    if -1 in after:
        after[after.index(-1)] = divided(product(before), product(size for size in after if size != -1))
    rows = symbol(ROWS)
    if before[:1] == (rows,) and rows in after and product(after[: after.index(rows)]) != 1:
        step.works_across([rows], "deals out anew the elements of")
    return step.result(after, source.elements)


def _flatten(step: Visit) -> Traced:
    before = step[0].dims or (1,)
    first, last = step.axes(len(before))
    return step.result([*before[:first], product(before[first : last + 1]), *before[last + 1 :]])


def _matrix(step: Visit) -> Traced:
    before, axis = step[0].dims, step.arg("axis")
    return step.result([product(before[:axis]), product(before[axis:])], step[0].elements)


def _transpose(step: Visit) -> Traced:
    before, order = step[0].dims, step.arg("order")
    return step.result([before[axis] for axis in order] if order else before[::-1])


def _squeeze(step: Visit) -> Traced:
    before = step[0].dims
    if not (axes := step.axes(len(before))):
        if not all(isinstance(dim, int) or holds(dim) for dim in before):
            raise Lost
        axes = list(range(len(before)))
    # Paddle passes over an axis whose size is not 1.
    dropped = [at for at in axes if before[at] == 1 or not (isinstance(before[at], int) or holds(before[at]))]
    return step.result([dim for axis, dim in enumerate(before) if axis not in dropped], step[0].elements)


def _unsqueeze(step: Visit) -> Traced:
    after, axes = list(step[0].dims), step.integers("axes")
    for axis in axes if step.arg("in_turn") else sorted(step.axes(len(after) + len(axes))):
        after.insert(range(len(after) + 1)[axis], 1)
    return step.result(after, step[0].elements)


def _expand(step: Visit) -> Traced:
    before, sizes = list(step[0].dims), _sizes(step, "shape")
    before, sizes = [1] * (len(sizes) - len(before)) + before, [1] * (len(before) - len(sizes)) + sizes
    wanted = zip(before, sizes, strict=True)
    return step.result(_known([own if own != 1 or size == -1 else size for own, size in wanted]))


def _tile(step: Visit) -> Traced:
    before, counts = list(step[0].dims), _sizes(step, "repeats")
    before, counts = [1] * (len(counts) - len(before)) + before, [1] * (len(before) - len(counts)) + counts
    known = _known([*before, *counts])[len(before) :]
    return step.result(map(times, before, known))


def _concat(step: Visit) -> Traced:
    parts = step.inputs
    if not (shapes := [part.shape for part in parts if part.shape]):
        raise Lost
    after = list(max(shapes, key=lambda shape: any(map(holds, shape))))
    (axis,) = step.axes(len(after))
    sizes = [part.shape[axis] if part.shape else some() for part in parts]
    fixed = [size for size in sizes if isinstance(size, int)]
    after[axis] = sum(fixed) if len(fixed) == len(sizes) else some(*sizes)
    if holds(after[axis]) and any(fixed):
        step.works_across([after[axis]], "adds rows to")
    if len(after) > 1 or len(fixed) < len(sizes) or sum(fixed) > _MOST_ELEMENTS:
        return step.result(after)
    listed = (part.elements or [None] * size for part, size in zip(parts, fixed, strict=True))
    return step.result(after, [element for elements in listed for element in elements])


def _stack(step: Visit) -> Traced:
    parts = step.inputs
    after = list(max(parts, key=Traced.has).dims)
    after.insert(step.axes(len(after) + 1)[0], len(parts))
    return step.result(after, [(part.elements or [None])[0] for part in parts] if len(after) == 1 else None)


def _split(step: Visit) -> list[Traced]:
    before, count = step[0].dims, len(step.node.outputs)
    (axis,) = step.axes(len(before))
    if before[axis] == symbol(ROWS) and count > 1:
        step.works_across([before[axis]], "divides")
    if step.arg("drop"):
        return [step.result(before[:axis] + before[axis + 1 :])] * count
    sizes = step.elements("sizes") or [divided(before[axis], count)] * count
    if isinstance(whole := before[axis], int) and whole % count and not step.elements("sizes"):
        sizes = [None] * count
    sizes = [some(before[axis]) if size in (None, -1) else size for size in sizes]
    return [step.result([*before[:axis], size, *before[axis + 1 :]]) for size in sizes]


def _pad(step: Visit) -> Traced:
    """`pads` has a pair for each of the `axes`, or else the starts of all and then their ends."""
    after, pads = list(step[0].dims), _sizes(step, "pads")
    axes = step.axes(len(after)) or range(len(after) - len(pads) // 2, len(after))
    pairs = (pads[::2], pads[1::2]) if step.arg("paired") else (pads[: len(axes)], pads[len(axes) :])
    for axis, start, end in zip(axes, *pairs, strict=True):
        if (start, end) != (0, 0):
            if start or end:
                step.works_across([after[axis]], "adds rows to", tokens=False)
            after[axis] = some(after[axis])
    return step.result(after)


def _resize(step: Visit) -> Traced:
    """Any dimension may change, but nobody resizes a batch."""
    first, *rest = step[0].dims
    step.works_across([dim for dim in rest if holds(dim, TOKENS) and not holds(dim)], "resamples")
    return step.result([first, *map(some, rest)])


def _one_hot(step: Visit) -> Traced:
    after = list(step[0].dims)
    after.insert(range(len(after) + 1)[step.arg("axis", -1)], some())
    return step.result(after)


def _listing(step: Visit) -> Traced:
    """Lists the places of some elements, as NonZero does. Each place says which row it is in."""
    length = some(*step[0].dims)
    return Traced((length, some()) if step.arg("axis") == 0 else (some(), length), positions=True)


RULES: dict[str, Rule] = {
    rule.__name__[1:]: rule
    for rule in (
        *(_constant, _copy, _shape, _size, _like, _fill, _range, _reshape, _flatten, _matrix, _transpose),
        *(_squeeze, _unsqueeze, _expand, _tile, _concat, _stack, _split, _pad, _resize, _one_hot, _listing),
    )
}
