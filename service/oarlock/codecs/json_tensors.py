"""The JSON forms of a tensor: nested lists, typed, base64, COO, CSR and ragged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock.codecs.json_lists import as_floats, list_to_array, ragged_to_arrays
from oarlock.codecs.json_writer import Base64
from oarlock.codecs.raw import array_from_bytes, from_base64, read_shape, reshaped
from oarlock.codecs.sparse_files import from_csr
from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.casting import cast, dtype_named
from oarlock.spec.tensors import DTYPE_NAMES, Array, Coo, Ragged, Tensor

Dtype = np.dtype[Any]
_INT64 = np.dtype(np.int64)


def array_of(node: Any, dtype: Dtype, null_is_nan: bool = False) -> Array:
    """The elements at a node of `read_json`'s document, not yet cast to `dtype`."""
    if type(node) is np.ndarray:
        array = node
    elif isinstance(node, InvalidInput):
        raise node
    else:
        array = list_to_array(node, null_is_nan)
    if array.dtype is dtype:
        return array
    kind = array.dtype.kind
    if kind == "O" and dtype.kind == "f":
        return as_floats(array.ravel().tolist()).reshape(array.shape)
    if kind == "b" and dtype.kind != "b":
        raise InvalidInput(f"it holds true or false where {DTYPE_NAMES[dtype]} values belong.")
    return array


def shaped(array: Array, shape: tuple[int, ...]) -> Array:
    """Flat data takes any shape of its size. Nested data must have the shape already."""
    if array.ndim > 1 and array.shape != shape and (array.size or array.shape != shape[: array.ndim]):
        raise InvalidInput(f"`shape` is {list(shape)}, but the data is nested as {list(array.shape)}.")
    return reshaped(array, shape)


def read_tensor(node: Any, model_dtype: Dtype) -> Tensor:
    if not isinstance(node, dict):
        return array_of(node, model_dtype)
    form = next((form for key, form in _FORMS.items() if key in node), None)
    known = form.keys if form else (*_FORMS, "image")
    for key in node:
        if key not in (*known, "dtype", "shape"):
            raise InvalidInput(f"unknown key {quote(key)}; {suggest(key, [*known, 'dtype', 'shape'])}")
    if form is None:
        raise InvalidInput(
            "a tensor object needs `data`, `b64`, `indices`, `points`, `indptr`, `ragged` or `image`."
        )
    stated = dtype_named(node["dtype"]) if node.get("dtype") is not None else None
    shape = read_shape(node["shape"]) if node.get("shape") is not None else None
    return form.read(node, stated or model_dtype, shape)


def _typed(node: dict[str, Any], dtype: Dtype, shape: tuple[int, ...] | None) -> Array:
    array = cast(array_of(node["data"], dtype), dtype)
    return array if shape is None else shaped(array, shape)


def _base64(node: dict[str, Any], dtype: Dtype, shape: tuple[int, ...] | None) -> Array:
    if shape is None:
        raise InvalidInput("`b64` needs a `shape`.")
    if dtype.hasobject:
        raise InvalidInput("strings have no `b64` form; send them as `data`.")
    return array_from_bytes(from_base64(node["b64"]), dtype, shape)


def _coo(node: dict[str, Any], dtype: Dtype, shape: tuple[int, ...] | None) -> Coo:
    if "values" not in node:
        raise InvalidInput("COO needs `values`.")
    indices = array_of(node["points" if "points" in node else "indices"], _INT64)
    if indices.shape == (0,):
        indices = indices.reshape(0, 0)
    values = cast(array_of(node["values"], dtype), dtype)
    return Coo(indices.T if "points" in node else indices, values, shape or ())


def _csr(node: dict[str, Any], dtype: Dtype, shape: tuple[int, ...] | None) -> Coo:
    if shape is None or not {"indices", "values"} <= node.keys():
        raise InvalidInput("CSR needs `indptr`, `indices`, `values` and `shape`.")
    arrays = {"values": cast(array_of(node["values"], dtype), dtype)}
    for key in ("indptr", "indices"):
        try:
            arrays[key] = cast(array_of(node[key], _INT64), _INT64)
        except InvalidInput as error:
            raise InvalidInput(f"in `{key}`, {error}") from None
    return from_csr(arrays, shape)


def _ragged(node: dict[str, Any], dtype: Dtype, shape: tuple[int, ...] | None) -> Ragged:
    if shape is not None:
        raise InvalidInput("`ragged` takes no `shape`.")
    if isinstance(rows := node["ragged"], InvalidInput):
        raise rows
    if not (type(rows) is dict and type(rows.get("lengths")) is np.ndarray):  # A small body stays as lists.
        rows = ragged_to_arrays(rows)
    return Ragged.of(cast(array_of(rows["values"], dtype), dtype), rows["lengths"])


@dataclass(frozen=True, slots=True)
class _Form:
    keys: tuple[str, ...]
    read: Callable[[dict[str, Any], Dtype, tuple[int, ...] | None], Tensor]


_FORMS = {
    "data": _Form(("data",), _typed),
    "b64": _Form(("b64",), _base64),
    "ragged": _Form(("ragged",), _ragged),
    "indptr": _Form(("indptr", "indices", "values"), _csr),
    "indices": _Form(("indices", "values"), _coo),
    "points": _Form(("points", "values"), _coo),
}


def write_tensor(tensor: Tensor, form: str = "dense") -> dict[str, Any]:
    """A tensor object for `json_writer`. `form` is an `output_format`; a `Coo` is always written as COO."""
    head = {"dtype": DTYPE_NAMES[tensor.dtype], "shape": tensor.shape}
    if isinstance(tensor, Ragged):
        rows = np.split(tensor.values, tensor.edges()[1:-1])
        return {"dtype": head["dtype"], "ragged": [row.tolist() for row in rows]}
    if isinstance(tensor, Coo):
        return head | {"indices": tensor.indices, "values": tensor.values}
    if form == "coo":
        coo = Coo.from_dense(np.atleast_1d(tensor), max(tensor.ndim, 1))
        return head | {"indices": coo.indices[: tensor.ndim], "values": coo.values}
    if form == "b64" and not tensor.dtype.hasobject:
        return head | {"b64": Base64(tensor)}
    return head | {"data": tensor}
