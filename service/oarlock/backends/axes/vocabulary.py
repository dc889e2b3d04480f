"""The ids and words that mean something to a model, traced back from its tables to its inputs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from oarlock.backends.axes.nodes import Node, walk
from oarlock.backends.axes.steps import Traced
from oarlock.spec.description import EVERY_COLUMN, Encoder, Words

_MOST_WORDS = 32
_REARRANGING = {"copy", "reshape", "flatten", "matrix", "transpose", "squeeze", "unsqueeze", "expand", "tile"}


def vocabularies(
    nodes: Sequence[Node], values: Mapping[str, Traced], inputs: Collection[str]
) -> dict[str, dict[int, Words]]:
    """For each input, by column."""
    producers = {name: node for node in walk(nodes) for name in node.outputs}
    found: dict[str, dict[int, Sequence[Any]]] = defaultdict(dict)
    for node in walk(nodes):
        start, words = _looked_up(node, values)
        is_text = bool(words) and isinstance(words[0], str)  # It may be changed first, as by a tokenizer.
        for name, column in _sources(start, producers, values, is_text) if words else ():
            known = found[name].get(column)
            # An id must be in every table that it is looked up in.
            if name in inputs and (known is None or (not is_text and len(words) < len(known))):
                found[name][column] = words
    return {name: {at: _spread(words) for at, words in columns.items()} for name, columns in found.items()}


def encoders(nodes: Sequence[Node], values: Mapping[str, Traced]) -> dict[str, dict[int, Encoder]]:
    """For each input, by column. What an imputer replaces before an encoder counts as a category."""
    producers = {name: node for node in nodes for name in node.outputs}

    def columns_of(node: Node) -> Iterator[tuple[str, int]]:
        for name, column in _sources(node.inputs[0], producers, values, through_any=False):
            if (values.get(name, Traced()).shape or ())[1:] in ((), (1,)):
                yield name, 0
            elif column != EVERY_COLUMN:
                yield name, column

    found: dict[str, dict[int, Encoder]] = defaultdict(dict)
    for node in nodes:
        for name, column in columns_of(node) if "encoder" in node.args else ():
            known, encoder = found[name].get(column, Encoder(())), node.args["encoder"]
            refuses = known.refuses_others or encoder.refuses_others
            found[name][column] = Encoder(known.categories + encoder.categories, refuses)
    for node in (node for node in nodes if "replaces" in node.args):
        for name, column in _sources(node.inputs[0], producers, values, through_any=False):
            for at, known in found[name].items():
                if column in (at, EVERY_COLUMN):
                    found[name][at] = replace(known, categories=known.categories + node.args["replaces"])
    return found


def _looked_up(node: Node, values: Mapping[str, Traced]) -> tuple[str, Sequence[Any]]:
    if words := node.args.get("words"):
        return node.inputs[0], words
    if node.kind in ("gather", "gather_elements") and isinstance(axis := node.args["axes"], int):
        table, indices = (values.get(name, Traced()) for name in node.inputs[:2])
        if indices.data and table.shape and isinstance(size := table.shape[axis % len(table.shape)], int):
            return node.inputs[1], range(size)
    return "", ()


def _spread(words: Sequence[Any]) -> Words:
    """The first, the last, and some between."""
    places = {at * (len(words) - 1) // (_MOST_WORDS - 1) for at in range(_MOST_WORDS)}
    return tuple(words[at] for at in sorted(places))


def _sources(
    start: str, producers: Mapping[str, Node], values: Mapping[str, Traced], through_any: bool
) -> Iterator[tuple[str, int]]:
    """The values whose elements reach `start` unchanged but for imputing, or else `through_any` op."""
    pending, seen = [(start, EVERY_COLUMN)], set()
    while pending:
        name, column = place = pending.pop()
        if place in seen:
            continue
        seen.add(place)
        if (node := producers.get(name)) is None:
            yield place
        elif node.kind == "concat":
            pending += _members(node, column, values)
        elif node.kind in ("gather", "slice"):
            pending.append((node.inputs[0], _column(node, column, values)))
        elif "chooses" in node.args:
            pending += [(each, column) for each in node.inputs[1:]]
        elif node.kind == "pointwise" and "replaces" in node.args:
            pending.append((node.inputs[0], column))
        elif node.inputs and (through_any or node.kind in _REARRANGING):
            pending.append((node.inputs[0], column if node.kind == "copy" else EVERY_COLUMN))


def _column(node: Node, column: int, values: Mapping[str, Traced]) -> int:
    """The column of a matrix that a node takes, or that becomes `column` where it takes several."""
    source, result = (values.get(name, Traced()).shape or () for name in (node.inputs[0], node.outputs[0]))
    if len(source) != 2 or result[:1] != source[:1] or len(result) > 2 or not isinstance(source[1], int):
        return EVERY_COLUMN
    starts = node.args.get("starts")
    name = node.inputs[1] if node.kind == "gather" else getattr(starts, "names", [""])[0]
    places = starts if isinstance(starts, list) else values.get(name, Traced()).elements
    if result[1:] not in ((), (1,)):
        is_picked = node.kind == "gather" and places and column != EVERY_COLUMN
        places = places[column : column + 1] if places and is_picked else None
    return places[-1] % source[1] if places and isinstance(places[-1], int) else EVERY_COLUMN


def _members(node: Node, column: int, values: Mapping[str, Traced]) -> list[tuple[str, int]]:
    for name in node.inputs if column != EVERY_COLUMN else ():
        width = (values.get(name, Traced()).shape or (None,))[-1]
        if not isinstance(width, int):
            break
        if column < width:
            return [(name, column)]
        column -= width
    return [(name, EVERY_COLUMN) for name in node.inputs]
