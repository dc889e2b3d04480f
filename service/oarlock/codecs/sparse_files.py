"""A sparse tensor in an .npz file: as SciPy's `save_npz` writes it, or under the keys of the JSON form.

SciPy itself checks too little before its C++ follows an `indptr`, so the formats are expanded here.
Indices are checked against the shape later, as those of any COO are.
"""

from collections.abc import Collection
from math import prod

import numpy as np

from oarlock.codecs.npz import Archive
from oarlock.codecs.packed import Packed
from oarlock.codecs.raw import read_shape
from oarlock.errors import InvalidInput, quote
from oarlock.spec.tensors import MAX_RANK, Array, Coo, rows_between

_LARGEST = 1 << 61  # Sums of two such numbers fit int64.
_Arrays = dict[str, Array]


def is_sparse(names: Collection[str]) -> bool:
    return {"format", "shape"} <= {*names} or {*names} - {"shape"} in (
        {"indices", "values"},
        {"points", "values"},
        {"indptr", "indices", "values"},
    )


def open_sparse(archive: Archive) -> Packed:
    headers = archive.headers
    size = sum(header.expanded_bytes for header in headers.values())
    entries = headers.get("data") or ("indptr" in headers and headers.get("values"))
    if entries and not headers.keys() & {"coords", "row"}:
        size += 2 * 8 * prod(side or 1 for side in entries.shape)

    def unpack() -> Coo:
        arrays = {name: archive.read(name) for name in headers}
        if "format" in arrays:
            return _from_scipy(arrays)
        if "indptr" in arrays:
            return from_csr(arrays, _shape(arrays))
        indices = arrays["points"].T if "points" in arrays else arrays["indices"]
        return Coo(indices, arrays["values"], _shape(arrays) if "shape" in arrays else ())

    return Packed(size, unpack)


def from_csr(arrays: _Arrays, shape: tuple[int, ...]) -> Coo:
    """From `indptr`, `indices` and `values`."""
    if len(shape) != 2:
        raise InvalidInput(f"CSR needs a `shape` of rows and columns, not {list(shape)}.")
    values = _member(arrays, "values", 1)
    return Coo(_compressed(arrays, shape[0], len(values)), values, shape)


def _from_scipy(arrays: _Arrays) -> Coo:
    name = arrays["format"].item() if arrays["format"].size == 1 else None
    if name not in _FORMATS:
        raise InvalidInput(f"the sparse format is {quote(name)}; expected one of {', '.join(_FORMATS)}.")
    shape = _shape(arrays)
    if len(shape) != 2 and not (name == "coo" and shape) and (name, len(shape)) != ("csr", 1):
        raise InvalidInput(f"a {name} matrix cannot have shape {list(shape)}.")
    indices, values = _FORMATS[name](arrays, shape)
    return Coo(indices, values, shape)


def _member(arrays: _Arrays, name: str, rank: int) -> Array:
    if name not in arrays:
        raise InvalidInput(f"the sparse matrix has no `{name}`.")
    if arrays[name].ndim != rank:
        raise InvalidInput(f"the sparse matrix's `{name}` must have rank {rank}, not {arrays[name].ndim}.")
    return arrays[name]


def _integers(arrays: _Arrays, name: str, rank: int = 1) -> Array:
    return _checked_integers(arrays, name, rank).astype(np.int64, copy=False)


def _checked_integers(arrays: _Arrays, name: str, rank: int = 1) -> Array:
    array = _member(arrays, name, rank)
    if array.size and array.dtype.kind not in "iu":
        raise InvalidInput(f"the sparse matrix's `{name}` must hold integers.")
    if array.size and max(-int(array.min()), int(array.max())) > _LARGEST:
        raise InvalidInput(f"the sparse matrix's `{name}` holds a number that is too large for an index.")
    return array


def _shape(arrays: _Arrays) -> tuple[int, ...]:
    return read_shape(_integers(arrays, "shape")[: MAX_RANK + 1].tolist())


def _compressed(arrays: _Arrays, lines: int, entries: int) -> Array:
    """The line of each entry, and its place in that line."""
    indptr, places = _integers(arrays, "indptr"), _checked_integers(arrays, "indices")
    if len(places) != entries:
        raise InvalidInput(f"the sparse matrix has {len(places)} `indices` for {entries} values.")
    if len(indptr) != lines + 1:
        raise InvalidInput(f"the sparse matrix's shape needs an `indptr` of {lines + 1}, not {len(indptr)}.")
    if indptr[0] != 0 or indptr[-1] != entries or (indptr[1:] < indptr[:-1]).any():
        raise InvalidInput(f"the sparse matrix's `indptr` must run from 0 to {entries} and never fall.")
    indices = np.empty((2, entries), np.int64)
    rows_between(indptr[1:], indices[0])
    indices[1] = places
    return indices


def _csr(arrays: _Arrays, shape: tuple[int, ...]) -> tuple[Array, Array]:
    data = _member(arrays, "data", 1)
    return _compressed(arrays, prod(shape[:-1]), len(data))[-len(shape) :], data


def _csc(arrays: _Arrays, shape: tuple[int, ...]) -> tuple[Array, Array]:
    data = _member(arrays, "data", 1)
    return _compressed(arrays, shape[1], len(data))[::-1].copy(), data


def _coo(arrays: _Arrays, shape: tuple[int, ...]) -> tuple[Array, Array]:
    data = _member(arrays, "data", 1)
    if "coords" in arrays:
        coords = _integers(arrays, "coords", 2)
    else:
        rows, columns = _integers(arrays, "row"), _integers(arrays, "col")
        if len(rows) != len(columns):
            raise InvalidInput(f"the sparse matrix has {len(rows)} of `row` and {len(columns)} of `col`.")
        coords = np.stack([rows, columns])
    if coords.shape != (len(shape), len(data)):
        raise InvalidInput(
            f"the sparse matrix's shape and `data` need coordinates of shape {[len(shape), len(data)]}, "
            f"not {list(coords.shape)}."
        )
    return coords, data


def _bsr(arrays: _Arrays, shape: tuple[int, ...]) -> tuple[Array, Array]:
    data = _member(arrays, "data", 3)
    blocks, height, width = data.shape
    if not height or not width or shape[0] % height or shape[1] % width:
        raise InvalidInput(f"blocks of {height} x {width} do not tile a matrix of shape {list(shape)}.")
    rows, columns = _compressed(arrays, shape[0] // height, blocks)
    if blocks and not 0 <= columns.min() <= columns.max() < shape[1] // width:
        raise InvalidInput(f"the sparse matrix's `indices` must lie from 0 to {shape[1] // width - 1}.")
    indices = np.empty((2, *data.shape), np.int64)
    indices[0] = rows[:, None, None] * height + np.arange(height)[:, None]
    indices[1] = columns[:, None, None] * width + np.arange(width)
    return indices.reshape(2, data.size), data.reshape(-1)


def _dia(arrays: _Arrays, shape: tuple[int, ...]) -> tuple[Array, Array]:
    data, offsets = _member(arrays, "data", 2)[:, : shape[1]], _integers(arrays, "offsets")
    ordered = np.sort(offsets)
    if len(offsets) != len(data) or (ordered[1:] == ordered[:-1]).any():
        raise InvalidInput(f"the sparse matrix needs {len(data)} different `offsets`, one for each diagonal.")
    rows = np.arange(data.shape[1]) - offsets[:, None]
    # As in SciPy, a diagonal's zeros are padding, not entries.
    is_entry = (rows >= 0) & (rows < shape[0]) & (data != 0)
    return np.stack([rows[is_entry], np.nonzero(is_entry)[1]]), data[is_entry]


_FORMATS = {"csr": _csr, "csc": _csc, "coo": _coo, "bsr": _bsr, "dia": _dia}
