"""The fixture `plain`."""

import pytest

from oarlock.spec.tensors import DTYPES
from support import onnx_models
from support.server import Server

ONNX_ELEMENTS = {name: name for name in DTYPES} | {"float32": "float", "float64": "double"}


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    """Small ONNX models that return their inputs, so that a reply shows what the server read."""
    root = tmp_path_factory.mktemp("plain")
    for dtype in ("float32", "int64", "uint8", "bool", "string"):
        onnx_models.identity(root / dtype, ONNX_ELEMENTS[dtype])
    onnx_models.identity(root / "scalar", shape=None)
    onnx_models.scale(root / "double")
    onnx_models.lookup(root / "lookup")
    inputs = ", ".join(f"{element}[N] {dtype}_in" for dtype, element in ONNX_ELEMENTS.items())
    body = " ".join(f"{dtype}_out = Identity({dtype}_in)" for dtype in ONNX_ELEMENTS)
    onnx_models.save(root / "every", f"every ({inputs}) => ({inputs.replace('_in', '_out')}) {{ {body} }}")
    onnx_models.identity(root / "ranged", "int64")
    (root / "ranged" / "model.yml").write_text(
        "inputs:\n  x: {rename: ids, shape: [-1, 2], range: [1, 9]}\noutputs:\n  y: {rename: a/b.0}\n"
    )
    with Server(root, "--max-body-mb", 8, "--max-tensor-mb", 16) as server:
        yield server
