"""Real models with no configuration: under concurrent load they answer as their runtime does alone."""

import base64
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw

from support import downloads
from support.server import Server

SHAPES = {
    "det": [(1, 3, 64, 96), (1, 3, 96, 64)],
    "rec": [(1, 3, 48, 96), (2, 3, 48, 96), (1, 3, 48, 160)],
    "cls": [(1, 3, 48, 192), (3, 3, 48, 192)],
}
PADDLE_ALONE = """
import sys
import numpy as np
from paddle import inference

for graph, file in zip(sys.argv[1::2], sys.argv[2::2]):
    predictor = inference.create_predictor(inference.Config(graph, graph.replace(".pdmodel", ".pdiparams")))
    answers = []
    for x in np.load(file).values():
        predictor.get_input_handle("x").copy_from_cpu(x)
        predictor.run()
        answers.append(predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu())
    np.savez(file, *answers)
"""


def link(root, name, *files):
    (root / name).mkdir()
    (root / name / "model.yaml").write_text("batching: {max_wait_ms: 20}")  # Else only where that pays.
    for file in files:
        (root / name / file.name).symlink_to(file)


def printed(rng, shape):
    """Random digits in black on white. On noise, a detector answers zero everywhere."""
    rows, channels, height, width = shape
    pages = [Image.new("L", (width, height), 255) for _ in range(rows)]
    for page in pages:
        ImageDraw.Draw(page).text((4, 10), str(rng.integers(10**8)), font_size=24)
    return (np.array(pages, np.float32)[:, None] / 127.5 - 1).repeat(channels, 1)


def assert_same_under_load(server, model, requests, alone, batches):
    def ask(inputs):
        sent = {k: {"shape": v.shape, "b64": base64.b64encode(v).decode()} for k, v in inputs.items()}
        (output,) = server.post(model, sent, output_format="b64").json()["outputs"].values()
        return np.frombuffer(base64.b64decode(output["b64"]), output["dtype"]).reshape(output["shape"])

    assert server.model(model)["batching"]["enabled"] == batches, server.model(model)["batching"]
    with ThreadPoolExecutor(len(requests)) as pool:
        for _ in range(10):  # Until some have met in the queue.
            for answer, expected in zip(pool.map(ask, requests), alone, strict=True):
                np.testing.assert_allclose(answer, expected, atol=1e-4, strict=True)
            runs = server.metric("oarlock_batch_size_count", model=model)
            shared_a_run = runs < server.metric("oarlock_requests_total", model=model)
            if shared_a_run == batches:
                return
    pytest.fail(f"shared a run: {shared_a_run}")


def onnx_alone(file, requests):
    session = onnxruntime.InferenceSession(file)
    return [session.run(None, inputs)[0] for inputs in requests]


@pytest.mark.parametrize("backend", ["onnx", pytest.param("paddle", marks=pytest.mark.paddle)])
def test_ppocr(backend, tmp_path):
    rng, graphs, root = np.random.default_rng(0), downloads.ppocr(backend), tmp_path / "models"
    root.mkdir()
    requests = {kind: [{"x": printed(rng, shape)} for shape in shapes * 5] for kind, shapes in SHAPES.items()}
    for kind, graph in graphs.items():
        link(root, kind, *([graph] if backend == "onnx" else graph.parent.iterdir()))
    if backend == "onnx":
        alone = {kind: onnx_alone(graph, requests[kind]) for kind, graph in graphs.items()}
    else:
        for kind in graphs:
            np.savez(tmp_path / kind, *(inputs["x"] for inputs in requests[kind]))
        arguments = [path for kind, graph in graphs.items() for path in (graph, tmp_path / f"{kind}.npz")]
        subprocess.run([sys.executable, "-c", PADDLE_ALONE, *arguments], check=True)
        alone = {kind: list(np.load(tmp_path / f"{kind}.npz").values()) for kind in graphs}

    with Server(root) as server:
        for kind in graphs:
            assert max(np.ptp(answer) for answer in alone[kind]) > 0.1
            assert_same_under_load(server, kind, requests[kind], alone[kind], batches=True)


def test_minilm(tmp_path):
    rng = np.random.default_rng(0)
    files = {"plain": downloads.minilm(), "quantised": downloads.minilm("onnx/model_quantized.onnx")}
    requests = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in (rng.integers(1000, 30000, shape) for shape in [(1, 12), (2, 12), (1, 20)] * 6)
    ]
    for name, file in files.items():
        link(tmp_path, name, file)
    with Server(tmp_path) as server:
        for name, file in files.items():
            assert_same_under_load(
                server, name, requests, onnx_alone(file, requests), batches=name == "plain"
            )
        assert "batch mates" in server.model("quantised")["batching"]["reason"]
