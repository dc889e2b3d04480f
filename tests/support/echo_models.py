"""The fixture `server`, for files and pictures."""

import pytest

from support import onnx_models
from support.server import Server

# name: (element type, shape, `image:` settings)
IDENTITIES = {
    "matrix": ("float", "N, M", None),
    "cube": ("double", "N, M, K", None),
    "vector": ("float", "N", None),
    "longs": ("int64", "N, M", None),
    "flags": ("bool", "N, M", None),
    "words": ("string", "N, M", None),
    "scalar": ("float", None, None),
    "rgb": ("float", "N, 3, H, W", None),
    "rgb bytes é": ("uint8", "N, H, W, 3", None),
    "unclear": ("float", "N, A, B, C", None),
    "caffe": ("float", "N, 3, H, W", "{color: BGR, scale: 1, mean: [104, 117, 123], std: [1, 2, 4]}"),
    "thumbnail": ("float", "N, 3, 8, 8", None),
    "misfit": ("float", "N, 3, H, W", "{mean: [0.5, 0.5]}"),
}
ODD_INPUT, ODD_OUTPUT = 'scope/in "é":0\\', "/head/out,put.0"


@pytest.fixture(scope="session")
def odd_names():
    return ODD_INPUT, ODD_OUTPUT


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Models that return what they were given, behind small limits."""
    root = tmp_path_factory.mktemp("payloads")
    for name, (element, shape, image) in IDENTITIES.items():
        onnx_models.identity(root / name, element, shape)
        if image:
            (root / name / "model.yaml").write_text(f"inputs: {{x: {{image: {image}}}}}")
    onnx_models.save(
        root / "mixed",
        "mixed (float[N, M] a, int64[N, M] b, string[N] version)"
        " => (float[N, M] c, int64[N, M] d, string[N] e)"
        " { c = Identity(a) d = Identity(b) e = Identity(version) }",
    )
    onnx_models.identity(root / "odd" / "7")
    (root / "odd" / "model.yaml").write_text(
        f"inputs: {{x: {{rename: '{ODD_INPUT}'}}}}\noutputs: {{y: {{rename: '{ODD_OUTPUT}'}}}}"
    )
    (root / "chain").mkdir()
    (root / "chain" / "pipeline.yaml").write_text("steps: [{model: caffe}, {model: rgb}]")
    onnx_models.lookup(root / "lookup")
    with Server(root, "--max-tensor-mb", 16, "--max-body-mb", 8, "--max-pending-mb", 28) as running:
        yield running
