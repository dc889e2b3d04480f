"""Takes a graph's nodes in order, and sums up what they show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from oarlock.backends.axes import arithmetic, indexing, layout
from oarlock.backends.axes.nodes import Body, Net, Node, needed
from oarlock.backends.axes.sizes import ROWS, TOKENS, Dim, holds, some, symbol
from oarlock.backends.axes.steps import Findings, Lost, Traced, Visit
from oarlock.backends.axes.vocabulary import encoders, vocabularies
from oarlock.spec.description import GraphFacts, Hint, Shape
from oarlock.spec.padding import find_mask

_RULES = layout.RULES | indexing.RULES | arithmetic.RULES


def analyse(net: Net) -> GraphFacts:
    names = {value: net.names.get(value, value) for value in net.inputs}
    mask = find_mask({names[value]: shape for value, shape in net.inputs.items()})
    values = {name: _input(shape, names[name] == mask, bool(mask)) for name, shape in net.inputs.items()}
    inputs, nodes = dict(values), needed(net.nodes, net.outputs)
    follower = _Follower(net.declared)
    follower.follow(nodes, values)
    found, words = follower.findings, vocabularies(nodes, values, net.inputs)
    encoded = encoders(nodes, values)
    hints = {
        names[name]: Hint(
            tuple(found.sizes.get(dim, -1) for dim in value.dims), words.get(name, {}), encoded.get(name, {})
        )
        for name, value in inputs.items()
    }
    return GraphFacts(
        found.across.get(ROWS), mask, found.across.get(TOKENS), found.random, found.unknown, hints
    )


def _input(shape: Shape | None, is_mask: bool, has_tokens: bool) -> Traced:
    """An input of unknown rank is taken for a matrix."""
    names = (ROWS, TOKENS) if has_tokens else (ROWS,)
    dims: list[Dim] = [
        size if size >= 0 else symbol(names[axis]) if axis < len(names) else some()
        for axis, size in enumerate((-1, -1) if shape is None else shape)
    ]
    return Traced(tuple(dims), data=shape is None or shape[:1] == (-1,), masked=is_mask)


class _Follower:
    def __init__(self, declared: Mapping[str, Shape | None]) -> None:
        self.findings = Findings()
        self._declared = declared

    def follow(self, nodes: Iterable[Node], values: dict[str, Traced]) -> None:
        for node in nodes:
            step = Visit(node, values, self.findings)
            try:
                found = self._enter(step) if node.bodies else _RULES.get(node.kind, _unknown)(step)
            except (Lost, ArithmeticError, LookupError, TypeError, ValueError):
                found = []  # A graph can be valid and still not fit what a rule has assumed of it.
            for position, name in enumerate(node.outputs):
                value = found if isinstance(found, Traced) else (found[position:] or [step.result(None)])[0]
                values[name] = _with_declared(value, self._declared.get(name), step)

    def _enter(self, step: Visit) -> list[Traced]:
        """A branch, a loop or a call."""
        bodies = step.node.bodies
        if step.arg("condition") and (step.values.get(step.arg("condition").names[0], Traced())).data:
            step.report(ROWS, "decides for every row by the values in the batch")
        if step.node.kind == "scan":
            step.works_across(_scanned(step), "carries its state through")
        if step.node.kind == "branch" and (known := _constant_condition(step)) is not None:
            bodies = bodies[:1] if known else bodies[1:]
        results = zip(*(self._run(body, step) for body in bodies), strict=True)
        return [_either(options) for options in results]

    def _run(self, body: Body, step: Visit) -> list[Traced]:
        values = dict(step.values)
        for name, outer in body.given.items():
            given = step.values.get(outer, Traced())
            values[name] = replace(given, elements=None) if name in body.carried else given
        for name, axis in step.arg("slices", {}).items():
            values[name] = _one_slice(values[name], axis)
        self.follow(body.nodes, values)
        if body.carried:  # What starts as a constant may hold data from the second turn on.
            turned = {name: values.get(inner, Traced()) for name, inner in body.carried.items()}
            values |= {name: replace(value, elements=None) for name, value in turned.items()}
            self.follow(body.nodes, values)
        results = [values.get(name, Traced()) for name in body.results]
        if body.carried:
            results = [replace(result, elements=None) for result in results]
        # The results of all turns are stacked on a new axis, which may be that of the rows.
        stacked = step.arg("first_stacked", len(results))
        data = any(value.data for value in (step.result(None), *results))
        return [*results[:stacked], *[Traced(data=data)] * (len(results) - stacked)]


def _unknown(step: Visit) -> Traced:
    result = step.result(None)
    if result.data:
        step.findings.unknown = step.findings.unknown or step.node.label
    return result


def _constant_condition(step: Visit) -> bool | None:
    elements = step.values.get(step.arg("condition").names[0], Traced()).elements
    return bool(elements[0]) if elements and isinstance(elements[0], int) else None


def _scanned(step: Visit) -> list[Dim]:
    (body,) = step.node.bodies
    slices = [
        (step.values.get(body.given[name], Traced()), axis) for name, axis in step.arg("slices").items()
    ]
    # A state that passes through unchanged carries nothing, as in scikit-learn's distances.
    copies = {node.outputs[0]: node.inputs[0] for node in body.nodes if node.kind == "copy"}
    changes = any(copies.get(inner, inner) != name for name, inner in body.carried.items())
    return [value.shape[axis] for value, axis in slices if value.shape and changes]


def _one_slice(value: Traced, axis: int) -> Traced:
    if value.shape is None:
        return Traced()
    dims = list(value.shape)
    is_one_row = holds(dims.pop(axis))
    return Traced(tuple(dims), data=value.data and not is_one_row)


def _either(options: Sequence[Traced]) -> Traced:
    """What holds for the result of a branch, whichever way it goes."""
    first, data = options[0], any(each.data for each in options)
    if len({each.shape and tuple(map(holds, each.shape)) for each in options}) > 1:
        return Traced(data=data)
    same = all(each.elements == first.elements for each in options)
    return replace(first, data=data, elements=first.elements if same else None)


def _with_declared(value: Traced, declared: Shape | None, step: Visit) -> Traced:
    """Fills in what the file says of a value's shape."""
    if declared is None:
        return value
    if value.shape is None or len(value.shape) != len(declared):
        dims: list[Dim] = [some() if size < 0 else size for size in declared]
        if -1 not in declared:
            return replace(value, shape=tuple(dims))
        # Where a dynamic first dimension comes out of an unknown op, it is the one that went in.
        before = step[0].shape if step.node.inputs and step.node.kind == "unknown" else None
        if before and holds(before[0]) and declared[0] == -1:
            return replace(value, shape=(before[0], *dims[1:]))
        return replace(value, shape=None)
    pairs = zip(value.shape, declared, strict=True)
    return replace(value, shape=tuple(own if size < 0 or holds(own) else size for own, size in pairs))
