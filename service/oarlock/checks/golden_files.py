"""Golden cases on disk: `CASE.npz`, or MindSpore Lite's `CASE.bin` with `CASE.out`."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError  # noqa: N812

import numpy as np

from oarlock.codecs.file_types import IMAGE_SUFFIXES
from oarlock.codecs.raw import array_from_bytes, read_shape
from oarlock.errors import InvalidInput, LoadError, quote, suggest
from oarlock.spec.description import InputSpec, Shape
from oarlock.spec.ragged_inputs import raw_offsets
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Array, Coo, Ragged, Tensor, Tensors, dense_bytes

TENSOR_SUFFIXES = (".npz", ".bin", ".out")
ITEM_SUFFIXES = (*IMAGE_SUFFIXES, ".pdf", ".txt", ".csv", ".dat")
SUFFIXES = (*TENSOR_SUFFIXES, ".json", *ITEM_SUFFIXES, *map(str.upper, ITEM_SUFFIXES))
_COO_PARTS = ("indices", "values", "shape")
_MOST_DENSE_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    inputs: Tensors
    expected: dict[str, Array]


def read_cases(folder: Path, signature: Signature) -> list[Case]:
    cases = []
    for path in sorted(folder.glob("[!.]*")):
        try:
            if path.suffix == ".npz":
                cases.append(_read_npz(path, signature))
            elif path.suffix == ".bin":
                cases.append(_read_benchmark_form(path, signature))
            elif path.suffix == ".out" and not path.with_suffix(".bin").exists():
                raise InvalidInput(f"it has no {path.stem}.bin beside it.")
        except InvalidInput as error:
            raise LoadError(f"Golden case golden/{path.name} cannot be used: {error}") from None
    return cases


def _read_npz(path: Path, signature: Signature) -> Case:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (BadZipFile, EOFError, MemoryError, NotImplementedError, OSError, ValueError, ZlibError):
        raise InvalidInput("it is cut short, or is not a NumPy archive of plain arrays.") from None
    inputs: dict[str, Tensor] = {}
    for name, spec in (signature.raw_inputs | signature.optional).items():
        if name in arrays:
            inputs[name] = arrays.pop(name)
        elif all(f"{name}.{part}" in arrays for part in _COO_PARTS):
            inputs[name] = _sparse_rows(spec, *(arrays.pop(f"{name}.{part}") for part in _COO_PARTS))
    for name in arrays:
        if name not in signature.outputs:
            known = [*signature.raw_inputs, *signature.outputs]
            raise InvalidInput(f"the model has no input or output {quote(name)}; {suggest(name, known)}")
    if not arrays:
        raise InvalidInput(f"it holds none of the outputs {list(signature.outputs)}.")
    return Case(path.stem, inputs, arrays)


def _sparse_rows(spec: InputSpec, indices: Array, values: Array, shape: Array) -> Coo:
    coo = Coo(indices, values, read_shape(shape.tolist()))
    if not spec.product_width and dense_bytes(coo.shape, DTYPES[spec.dtype]) > _MOST_DENSE_BYTES:
        raise InvalidInput(f"this model needs {spec.name!r} dense, and it has too many rows for that.")
    return coo


def _read_benchmark_form(path: Path, signature: Signature) -> Case:
    specs = list(signature.raw_inputs.values())
    if len(specs) != 1 or specs[0].dtype == "string":
        raise InvalidInput("this form is for a model with one numeric input; use an .npz file.")
    answers = path.with_suffix(".out")
    if not answers.exists():
        raise InvalidInput(f"it has no {answers.name} beside it.")
    data, dtype = path.read_bytes(), DTYPES[specs[0].dtype]
    given = array_from_bytes(data, dtype, _shape_for(specs[0], len(data) // dtype.itemsize))

    found = _read_answers(answers)
    names = list(signature.outputs)
    if len(found) > len(names):
        raise InvalidInput(f"{answers.name} lists {len(found)} outputs, and the model has {len(names)}.")
    expected = {name if name in names else names[at]: array for at, (name, array) in enumerate(found)}
    if len(expected) != len(found):
        raise InvalidInput(f"{answers.name} lists an output twice; name them as the model does: {names}.")
    return Case(path.stem, {specs[0].name: given}, expected)


def _shape_for(spec: InputSpec, elements: int) -> Shape:
    """The file has no shape, so the model's must leave at most one size open."""
    shape = spec.shape
    if spec.warmup_shape and (shape is None or shape.count(-1) > 1):
        shape = (-1, *spec.warmup_shape[1:])
    if shape and shape.count(-1) == 2 and shape[0] == -1:
        shape = (1, *shape[1:])
    if shape is None or shape.count(-1) > 1:
        raise InvalidInput(f"its shape is not known; set inputs.{spec.name}.warmup_shape in model.yaml.")
    fixed = abs(prod(shape)) or 1
    return tuple(max(elements // fixed, 1) if size == -1 else size for size in shape)


def _read_answers(path: Path) -> list[tuple[str, Array]]:
    lines = [
        line.split() for line in path.read_text("utf-8-sig", errors="replace").splitlines() if line.strip()
    ]
    try:
        if not lines:
            raise ValueError
        found = []
        for (name, rank, *sizes), values in zip(lines[::2], lines[1::2], strict=True):
            if int(rank) != len(sizes):
                raise ValueError
            found.append((name, np.array(values, np.float64).reshape([int(size) for size in sizes])))
    except ValueError:
        raise InvalidInput(
            f"for each output, {path.name} needs a line `name rank d0 d1 ...` and a line of its values."
        ) from None
    return found


def as_case_arrays(tensors: Tensors, signature: Signature) -> dict[str, Array]:
    """As `as_plain_arrays`, but wide rows that the model keeps sparse are stored so."""
    arrays: dict[str, Array] = {}
    for name, tensor in tensors.items():
        if isinstance(tensor, Coo) and signature.input(name).product_width:
            arrays |= {f"{name}.{part}": np.asarray(getattr(tensor, part)) for part in _COO_PARTS}
        else:
            arrays |= as_plain_arrays({name: tensor}, signature)
    return arrays


def as_plain_arrays(tensors: Tensors, signature: Signature) -> dict[str, Array]:
    """Dense inputs scattered, and each sparse or ragged one as the graph's two raw tensors."""
    arrays = {}
    for name, tensor in tensors.items():
        sparse, ragged = signature.input(name).sparse, signature.input(name).ragged
        if not isinstance(tensor, Coo):
            arrays[name] = tensor
        elif ragged and isinstance(tensor, Ragged):
            arrays |= {name: tensor.values, ragged.offsets: raw_offsets(tensor, ragged)}
        elif sparse is None:
            arrays[name] = tensor.to_dense()
        else:
            indices = tensor.indices.T if sparse.transposed else tensor.indices
            arrays |= {sparse.indices: indices.astype(sparse.indices_dtype), name: tensor.values}
    return arrays
