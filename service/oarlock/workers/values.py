"""Python values in a frame: a pickle, whose arrays travel beside it as the frame's raw tensors."""

import copyreg
import pickle
import sys
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np

from oarlock.spec.runs import KeptFile
from oarlock.spec.tensors import DTYPE_NAMES, Array, Tensors

_PICKLE = "pickle"
_PLAIN_VALUES = {
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "scalar"),
    ("pathlib", "PosixPath"),
    ("pathlib._local", "PosixPath"),
}


def as_tensors(value: object, files: list[KeptFile] | None = None) -> dict[str, Array]:
    """Kept files are left out, and added to `files`."""
    arrays: dict[str, Array] = {}

    def name_file(file: KeptFile) -> tuple[Any, ...]:
        assert files is not None
        files.append(file)
        return _array_named, (file.name,)

    def set_aside(array: Array) -> tuple[Any, ...]:
        if array.dtype not in DTYPE_NAMES:
            array = array.astype(object if array.dtype.kind in "UT" else array.dtype.newbyteorder("="))
        arrays[name := str(len(arrays))] = array
        return _array_named, (name,)

    file = BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, np.ndarray: set_aside, KeptFile: name_file}
    pickler.dump(value)
    return {**arrays, _PICKLE: np.frombuffer(file.getbuffer(), np.uint8)}


def from_front(tensors: Mapping[str, Any]) -> Any:
    """`tensors` also holds the kept files, by name."""
    return _Unpickler(tensors).load()


def from_child(tensors: Tensors) -> Any:
    """Takes only plain data and Oarlock's own classes, so that a child cannot make the front run code."""
    return _CarefulReader(tensors).load()


def _array_named(name: str) -> Array:
    raise NotImplementedError("The reader replaces this with a look-up in the frame.")


class _Unpickler(pickle.Unpickler):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__(BytesIO(np.asarray(tensors[_PICKLE]).data))
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _array_named.__name__):
            return self._tensors.__getitem__
        return self._named(module, name)

    def _named(self, module: str, name: str) -> Any:
        return super().find_class(module, name)


class _CarefulReader(_Unpickler):
    def _named(self, module: str, name: str) -> Any:
        if (module, name) in _PLAIN_VALUES:
            return super()._named(module, name)
        found = getattr(sys.modules.get(module), name, None)
        if not (isinstance(found, type) and found.__module__.startswith("oarlock.")):
            raise pickle.UnpicklingError(f"The front does not take a {module}.{name} from a child.")
        return found
