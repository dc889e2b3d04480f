"""A caller's values as the files of a form, and an .npz reply as arrays."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

import numpy as np

from oarlock.client.items import as_json, is_records, named_files
from oarlock.codecs.npy import write_npy
from oarlock.codecs.npz import write_npz
from oarlock.errors import InvalidInput
from oarlock.spec.signature import about_input
from oarlock.spec.tensors import Array, Coo


class Prediction(dict[str, Array]):
    """The outputs by name, with the `model` and the `version` that gave them, and what the task remarked."""

    def __init__(self, npz: bytes, headers: Mapping[str, str]) -> None:
        super().__init__()

        def told(key: str) -> list[str]:
            return [unquote(each) for each in headers.get(f"x-oarlock-{key}", "").split(",") if each]

        self.model, self.version = "".join(told("model")), "".join(told("model-version"))
        self.truncated = bool(told("truncated"))
        self.unknown = told("unknown")
        self.points_used = list(map(int, told("points-used")))
        with ZipFile(BytesIO(npz)) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    self[member.removesuffix(".npy")] = np.lib.format.read_array(file, allow_pickle=False)


def is_by_name(value: object) -> bool:
    """SciPy's dictionary of keys is a mapping too."""
    return isinstance(value, Mapping) and not hasattr(value, "tocoo")


def form_files(inputs: Mapping[str, Any]) -> list[tuple[str, tuple[str, bytes]]]:
    parts = []
    for name, value in inputs.items():
        try:
            parts += [(name, file) for file in _files(name, value)]
        except InvalidInput as error:
            raise about_input(name, error) from None
    return parts


def _files(name: str, value: Any) -> list[tuple[str, bytes]]:
    if is_records(value):
        return [("rows.json", as_json({"rows": value}))]
    # A data frame is a table only as `rows`. Under an input's name it is that input's array.
    if (name == "rows" or not hasattr(value, "to_csv")) and (files := named_files(value)):
        return files
    if is_by_name(value) or _is_ragged(value):
        return [("tensor", _json_form(value if is_by_name(value) else {"ragged": value}))]
    if getattr(value, "format", None) in ("csr", "csc") and value.ndim == 2:
        # As it is, because SciPy would follow a bad `indptr` without a word, and the server checks it.
        members = {key: getattr(value, key) for key in ("format", "shape", "indptr", "indices", "data")}
        return [("tensor", write_npz({key: _array(member) for key, member in members.items()}))]
    if hasattr(value, "tocoo"):  # So that SciPy need not be imported to be recognised.
        matrix = value.tocoo()
        value = Coo(np.array(matrix.coords), matrix.data, matrix.shape)
    if isinstance(value, Coo):
        shape = {"shape": value.shape} if len(value.shape) else {}
        members = {"indices": value.indices, "values": value.values, **shape}
        return [("tensor", write_npz({key: _array(member) for key, member in members.items()}))]
    return [("tensor", write_npy(_array(value)))]


def _is_ragged(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    are_rows = all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in value)
    return are_rows and len(set(map(len, value))) > 1


def _json_form(form: Any) -> bytes:
    """With the standard library, since orjson writes NaN as null."""
    try:
        return json.dumps(dict(form), default=lambda value: value.tolist(), separators=(",", ":")).encode()
    except (AttributeError, TypeError) as error:
        raise InvalidInput(f"it cannot be written as JSON: {error}.") from None


def _array(value: Any) -> Array:
    if np.ma.is_masked(value):
        raise InvalidInput("it has masked elements, which a model cannot see; fill them first.")
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidInput("the list is ragged: its rows differ in length.") from None
    # NumPy would make strings of any numbers among them.
    return np.array(value, object) if array.dtype.kind == "U" and not isinstance(value, np.ndarray) else array
