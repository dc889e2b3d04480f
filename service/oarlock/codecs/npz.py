"""NumPy's .npz format: a zip file of .npy files."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from oarlock.codecs.npy import Header, npy_pieces, read_array, read_header
from oarlock.codecs.packed import Packed
from oarlock.errors import InvalidInput, quote
from oarlock.spec.tensors import Array

_STEP_BYTES = 256 << 10
_MAX_MEMBERS = 1024
_DAMAGE = (BadZipFile, EOFError, OSError, OverflowError, RuntimeError, ValueError, struct.error, zlib.error)


def _too_many() -> InvalidInput:
    return InvalidInput(
        f"it lists too many arrays; the most is {_MAX_MEMBERS}, with names of a usual length."
    )


class _ReadInSteps(BytesIO):
    """`ZipFile` reads its whole directory at once, and would make an object of each of a million entries."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _STEP_BYTES:
            raise _too_many()
        return super().read(size)


class Archive:
    """Opening it reads the arrays' headers, and none of their data."""

    def __init__(self, data: bytes) -> None:
        with _reading():
            self._zip = ZipFile(_ReadInSteps(data))
        if len(self._zip.infolist()) > _MAX_MEMBERS:
            raise _too_many()
        self.headers: dict[str, Header] = {}
        self._members: dict[str, ZipInfo] = {}
        for member in self._zip.infolist():
            name = member.filename.removesuffix(".npy")
            with _reading(name):
                if name in self.headers:
                    raise InvalidInput("it appears twice.")
                # The other methods cannot be stopped at a size.
                if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or member.flag_bits & 1:
                    raise InvalidInput("it is encrypted, or compressed with something other than deflate.")
                with self._zip.open(member) as file:
                    self.headers[name] = read_header(file)
                self.headers[name].check_length(member.file_size)
            self._members[name] = member

    def packed(self, name: str) -> Packed:
        return Packed(self.headers[name].expanded_bytes, lambda: self.read(name))

    def read(self, name: str) -> Array:
        header = self.headers[name]
        data = np.empty(header.data_bytes, np.uint8)
        with _reading(name), self._zip.open(self._members[name]) as file:
            file.read(header.length)
            for at in range(0, len(data), _STEP_BYTES):
                # NumPy copies without the GIL, and raises if the read is short.
                step = data[at : at + _STEP_BYTES]
                step[:] = np.frombuffer(file.read(_STEP_BYTES), np.uint8, len(step))
            return read_array(header, data.data)


@contextmanager
def _reading(name: str | None = None) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise InvalidInput("the .npz file is damaged or cut short.") from None
    except InvalidInput as error:
        where = "" if name is None else f" at {quote(name)}"
        raise InvalidInput(f"the .npz file cannot be read{where}: {error}") from None


def write_npz(arrays: Mapping[str, Array]) -> bytes:
    """Unlike `np.savez`, this takes any name, and never pickles."""
    file = BytesIO()
    with ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            is_large = array.dtype.hasobject or array.nbytes > 1 << 30
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=is_large) as member:
                for piece in npy_pieces(array):
                    member.write(piece)
    return file.getvalue()
