"""Rules for ops that compute: on each element, along axes, or on each row."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from oarlock.backends.axes.sizes import ROWS, TOKENS, Dim, Size, divided, holds, product, some, symbol, times
from oarlock.backends.axes.steps import STATISTIC, Lost, Rule, Traced, Visit

_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a // b if isinstance(a + b, int) else a / b,
    "equal": operator.eq,
}


def _broadcast(shapes: Sequence[Sequence[Dim]]) -> list[Dim]:
    def weight(dim: Dim) -> tuple[bool, ...]:
        return holds(dim), holds(dim, TOKENS), dim != 1, isinstance(dim, int)

    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return [max(column, key=weight) for column in columns][::-1]


def _element(does: str | None, operands: Sequence[Any]) -> Any:
    """One element of arithmetic on shapes."""
    if does == "where":
        return None if operands[0] is None else operands[1 if operands[0] else 2]
    if None in operands:
        return None
    if not any(isinstance(each, Size) for each in operands):
        return _ON_NUMBERS[does](*operands) if does in _ON_NUMBERS else None
    if does == "equal":
        return False if -1 in operands else True if operands[0] == operands[1] else None
    if does in ("multiply", "divide") and not any(isinstance(each, float) for each in operands):
        return (times if does == "multiply" else divided)(*operands)
    return None if does == "compare" else some(*operands)


def _pointwise(step: Visit) -> Traced:
    operands = step.inputs
    if any(each.data for each in operands):
        for name in (ROWS, TOKENS):
            if any(holds(element, name) for each in operands for element in each.elements or ()):
                step.report(name, f"computes with the number of {name} in the batch")
    shapes = [each.shape for each in operands if each.shape is not None]
    if (axis := step.arg("align", -1)) >= 0:  # An old Paddle op, which lines its operands up from there.
        rank = max(map(len, shapes))
        shapes = [(*shape, *[1] * (rank - axis - len(shape))) for shape in shapes]
    after = _broadcast(shapes)
    if len(shapes) < len(operands):
        if not any(map(holds, after)):
            raise Lost
        return step.result([some() if dim == 1 else dim for dim in after])
    lists = [each.elements for each in operands if each.elements]
    if len(lists) < len(operands) or len(after) > 1:
        return step.result(after)
    length = max(map(len, lists))
    columns = zip(*(each * (length // len(each)) for each in lists), strict=True)
    return step.result(after, [_element(step.arg("does"), column) for column in columns])


def _whole(step: Visit) -> Traced:
    """An op whose every result depends on every element, whatever the shape."""
    if step[0].data:
        step.works_across([symbol(ROWS), *(step[0].shape or ())], step.arg("does", STATISTIC))
    return step.result(None)


def _reduce(step: Visit) -> Traced:
    source = step[0]
    if not step.elements("axes"):
        if step.arg("idle_without_axes"):
            return source
        _whole(step)
        kept = [1] * len(source.dims) if step.arg("keep") else []
        if source.elements and step.arg("multiplies") and None not in source.elements:
            return step.result(kept, [product(source.elements)])
        return step.combined(kept)
    axes = step.axes(len(source.dims))
    step.works_across([source.dims[axis] for axis in axes])
    after = [1 if axis in axes else dim for axis, dim in enumerate(source.dims)]
    return step.combined(dim for axis, dim in enumerate(after) if step.arg("keep") or axis not in axes)


def _along(step: Visit) -> Traced:
    """Keeps the rank: a softmax, a sort, a normalisation. `onward` means from the axis to the last."""
    if not step.elements("axes"):
        return replace(_whole(step), shape=step[0].shape)
    after = list(step[0].dims)
    axes = step.axes(len(after))
    for axis in range(axes[0], len(after)) if step.arg("onward") else axes:
        step.works_across([after[axis]], step.arg("does", STATISTIC), tokens=not step.arg("causal"))
        if step.arg("shortens"):
            after[axis] = some()
    return step.result(after)


def _matmul(step: Visit) -> Traced:
    left, right = list(step[0].dims), list(step[1].dims)
    for dims, turned in ((left, step.arg("turn_left")), (right, step.arg("turn_right"))):
        if turned and len(dims) > 1:
            dims[-2:] = dims[-1], dims[-2]
    inner = left.pop(), right.pop(-2 if len(right) > 1 else -1)
    step.works_across(inner, "sums over")
    step.demand(*inner)
    return step.combined([*_broadcast([left[:-1], right[:-1]]), *left[-1:], *right[-1:]])


def _einsum(step: Visit) -> Traced:
    given, arrow, wanted = step.arg("equation").replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        wanted = "." + "".join(sorted(name for name in given if name.isalpha() and given.count(name) == 1))
    found: dict[str, list[Dim]] = {".": []}
    for names, operand in zip(given.split(","), step.inputs, strict=True):
        dims = list(operand.dims)
        for position, name in enumerate(names):
            width = len(dims) - (len(names) - position - 1) if name == "." else 1
            found[name], dims = _broadcast([found.get(name, []), dims[:width]]), dims[width:]
    step.works_across(
        [dim for name, dims in found.items() if name not in wanted for dim in dims], "sums over"
    )
    return step.combined(dim for name in wanted for dim in found[name])


def _rowwise(step: Visit) -> Traced:
    """Treats dimension 0 as its batch: a convolution, a pooling, a forest. `rank` is that of its results."""
    first, *rest = step[0].dims
    step.works_across(rest, "works along")
    if (weights := step.arg("weights")) and (shape := step[weights].shape):
        step.works_across(shape, "takes its weights from")
        step.demand(rest[0], times(shape[1], step.arg("groups", 1)))
    return step.combined([first, *(some() for _ in range(step.arg("rank", len(rest) + 1) - 1))])


def _classifier(step: Visit) -> list[Traced]:
    scores = _rowwise(step)
    return [replace(scores, shape=scores.dims[:1]), scores]


def _attention(step: Visit) -> list[Traced]:
    """A fused layer on `[rows, tokens, ...]`."""
    rows, tokens, *rest = step[0].dims
    step.works_across([tokens], "attends to")
    return [step.combined([rows, tokens, *(some() for _ in range(len(rest) or 1))])]


def _recurrent(step: Visit) -> list[Traced]:
    """`axes` are those of time and of rows in its input, and `shapes` spells each result's: T, R or ?."""
    time, rows = (step[0].dims[axis] for axis in step.arg("axes"))
    step.works_across([time], "steps through")
    known = {"T": time, "R": rows}
    return [step.combined(known.get(name) or some() for name in shape) for shape in step.arg("shapes")]


def _random(step: Visit) -> Traced:
    if step.elements("when") not in ([0], [False]):
        step.findings.random = step.findings.random or step.node.label
        return Traced()
    return step[0]


RULES: dict[str, Rule] = {
    rule.__name__[1:]: rule
    for rule in (
        *(_pointwise, _whole, _reduce, _along, _matmul, _einsum),
        *(_rowwise, _classifier, _attention, _recurrent, _random),
    )
}
