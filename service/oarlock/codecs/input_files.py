"""The array files of a request, matched to a model's inputs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from oarlock.codecs.file_types import IMAGE_WORDS, file_type, why_unknown
from oarlock.codecs.npy import open_npy
from oarlock.codecs.npz import Archive
from oarlock.codecs.packed import Packed
from oarlock.codecs.sparse_files import is_sparse, open_sparse
from oarlock.errors import InvalidInput, TooLarge, about_input, quote
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensor

Files = Mapping[str | None, list[bytes]]
"""By input. Under None stands a file that was sent with no input's name."""


def open_files(files: Files, signature: Signature) -> dict[str, Packed]:
    packed: dict[str, Packed] = {}
    for name, group in files.items():
        if name is None and file_type(group[0]) == "npz":
            packed |= _open_named_arrays(group[0], signature)
            continue
        spec = signature.input(lone_input(signature) if name is None else name)
        with about(spec.name):
            packed[spec.name] = open_array(group)
    return packed


def unpack(packed: Mapping[str, Packed]) -> dict[str, Tensor]:
    tensors = {}
    for name, item in packed.items():
        with about(name):
            tensors[name] = item.unpack()
    return tensors


def open_array(group: list[bytes]) -> Packed:
    kind = file_type(group[0])
    if kind in (None, "PDF"):
        raise InvalidInput(f"the file {why_unknown(group[0])}; expected .npy, .npz, {IMAGE_WORDS}.")
    if len(group) > 1:
        raise InvalidInput(f"it has {len(group)} files, and only images are joined into a batch.")
    return open_npy(group[0]) if kind == "npy" else _one_tensor(Archive(group[0]))


def _one_tensor(archive: Archive) -> Packed:
    names = list(archive.headers)
    if is_sparse(names):
        return open_sparse(archive)
    if len(names) != 1:
        raise InvalidInput(f"expected an .npz file of one array or one sparse matrix, not {quote(names)}.")
    return archive.packed(names[0])


def _open_named_arrays(data: bytes, signature: Signature) -> dict[str, Packed]:
    try:
        archive = Archive(data)
    except InvalidInput as error:
        raise InvalidInput(f"In the body, {error}") from None
    names = archive.headers.keys()
    # The model's own names come first: a sparse model's raw tensors may be `indices` and `values`.
    if not names <= signature.raw_inputs.keys() and (is_sparse(names) or names == {"arr_0"}):
        return {lone_input(signature): _one_tensor(archive)}
    return {signature.input(name).name: archive.packed(name) for name in names}


def lone_input(signature: Signature) -> str:
    if len(signature.inputs) > 1:
        raise InvalidInput(
            f"The model has the inputs {list(signature.inputs)}, and this file holds one tensor; "
            "send multipart/form-data with a part for each, or an .npz file of arrays by name."
        )
    return signature.only_input()


@contextmanager
def about(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, TooLarge) as error:
        raise about_input(name, error) from None
