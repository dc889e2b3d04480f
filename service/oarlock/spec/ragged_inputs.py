"""Checks for a ragged input, which takes lists of any lengths, or its values beside their offsets."""

from collections.abc import Mapping
from math import prod

import numpy as np

from oarlock.errors import InvalidInput
from oarlock.spec.casting import cast
from oarlock.spec.dense_inputs import check_range
from oarlock.spec.description import InputSpec, RaggedSource
from oarlock.spec.shapes import check_shape, fits
from oarlock.spec.tensors import DTYPES, Array, Coo, Ragged, Tensor, Tensors


def raw_offsets(rows: Ragged, source: RaggedSource) -> Array:
    """The offsets in the form that the graph takes."""
    return rows.edges()[: None if source.has_end else -1].astype(source.dtype)


def from_offsets(values: Tensor, offsets: Tensor, source: RaggedSource) -> Ragged:
    if isinstance(values, Coo) or isinstance(offsets, Coo) or not values.ndim:
        raise InvalidInput(f"send it as `ragged`, or as a plain list of values beside {source.offsets!r}.")
    try:
        edges = cast(offsets, DTYPES["int64"])
        check_shape(edges.shape, (-1,))
        edges = edges if source.has_end else np.append(edges, len(values))
        _check_edges(edges, len(values))
    except InvalidInput as error:
        raise InvalidInput(f"in its offsets, {source.offsets!r}, {error}") from None
    return Ragged.of(values, np.diff(edges))


def _check_edges(edges: Array, count: int) -> None:
    if len(edges) < 2:
        raise InvalidInput("there must be at least one row.")
    if edges[0]:
        raise InvalidInput(f"the first row must start at 0, not {edges[0]}.")
    if edges.max() > count:
        raise InvalidInput(f"{edges.max()} is past the end of the {count} values.")
    if (falls := edges[1:] < edges[:-1]).any():
        at = int(falls.argmax())
        raise InvalidInput(f"{edges[at + 1]} follows {edges[at]}, and offsets never fall.")
    if edges[-1] != count:
        raise InvalidInput(f"the last must be the number of values, {count}, not {edges[-1]}.")


def bind_ragged(tensor: Tensor, spec: InputSpec, source: RaggedSource) -> Ragged:
    assert spec.shape is not None
    rows = tensor if isinstance(tensor, Ragged) else _even_rows(tensor, spec, source)
    if not rows.shape[0]:
        raise InvalidInput("there must be at least one row.")
    if source.needs_as_many_values_as_rows and rows.nnz < rows.shape[0]:
        raise InvalidInput(
            f"Paddle cannot pool {rows.shape[0]} rows that have {rows.nnz} values between them; "
            "leave some empty rows out."
        )
    values, each = rows.values, spec.shape[1:]
    # Paddle's ids have the shape [-1, 1], and JSON cannot show the other dimensions of an empty list.
    if values.ndim == 1 and (prod(each) == 1 or not values.size):
        values = values.reshape(len(values), *map(abs, each))
    if not fits(values.shape, spec.shape):
        raise InvalidInput(f"each value in a row must have shape {list(each)}, not {list(values.shape[1:])}.")
    values = cast(values, DTYPES[spec.dtype])
    if spec.range:
        check_range(values, spec.range)
    return Ragged(rows.indices, values, (rows.shape[0], *values.shape[1:]))


def _even_rows(tensor: Tensor, spec: InputSpec, source: RaggedSource) -> Ragged:
    """Lists that happen to have one length arrive as an array."""
    assert spec.shape is not None
    ranks = {len(spec.shape) + 1, *([2] if prod(spec.shape[1:]) == 1 else [])}
    if isinstance(tensor, Coo) or tensor.ndim not in ranks:
        raise InvalidInput(
            f'this input is ragged; send {{"ragged": [[...], ...]}}, '
            f"or its offsets as {source.offsets!r} beside the values."
        )
    count, length, *each = tensor.shape
    return Ragged.of(tensor.reshape(count * length, *each), np.full(count, length))


def check_shared_offsets(bound: Tensors, specs: Mapping[str, InputSpec]) -> None:
    """Ids and their weights, for instance, have one offsets tensor between them."""
    first: dict[str, tuple[str, Ragged]] = {}
    for name, spec in specs.items():
        if spec.ragged and isinstance(rows := bound[name], Ragged):
            other, like = first.setdefault(spec.ragged.offsets, (name, rows))
            if rows.shape[0] != like.shape[0] or not np.array_equal(rows.indices, like.indices):
                raise InvalidInput(
                    f"Inputs {other!r} and {name!r} share the offsets {spec.ragged.offsets!r}, "
                    "so their rows must have the same lengths."
                )
