import base64
import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from scipy import special

from oarlock import Settings, create_app
from support import downloads, onnx_models
from support.server import MODELS, Server, wait_for
from support.text_models import write_files

X = np.array([[0.5, -1, 2]], np.float32)
GOOD = {
    "chain": "steps: [{op: sigmoid}, {model: double}, {model: double}, {op: softmax}]",
    "classify": "steps: [{model: double}, {op: top_k, k: 2, labels: labels.txt}]",
    "fork": """
steps:
  - {name: best, op: argmax, inputs: {x: first.y}}
  - {name: first, model: double, inputs: {x: request.features}}
  - {model: lookup, inputs: {ids: best}}
outputs: {price: lookup, doubled: first}
""",
    "turned": "steps: [{op: transpose, perm: [1, 0]}, {model: double}]",
    "turned-pixels": "steps: [{op: transpose, perm: [0, 3, 1, 2]}, {model: pixels}]",
    "slow": "steps: [{model: spin}, {op: sigmoid}]",
    "unsafe": "steps: [{model: lookup}, {op: sigmoid}]",
    "embed": """
steps:
  - {name: encode, model: minilm}
  - {op: mean_pool, inputs: {x: encode.last_hidden_state, mask: request.attention_mask}}
  - {op: l2_normalize}
""",
}
BAD = {
    "steps: [{model: dubble}]": "step 1 (dubble): There is no model 'dubble'; did you mean 'double'?",
    "steps: [{model: broken}]": "step 1 (broken): Model 'broken' version 1 has failed",
    "steps: [{op: sigmod}]": "steps.0.op: expected 'sigmoid'",
    "steps: [{op: sigmoid, k: 3}]": "'k' does not apply to sigmoid",
    "steps: [{model: double}, {model: lookup}]": "takes int64 [-1], and its source gives float32 [-1, 3]",
    "steps: [{model: lookup}, {model: double}]": "takes float32 [-1, 3], and its source gives float32 [-1]",
    "steps: [{model: double}, {op: argmax}, {op: sigmoid}]": "sigmoid takes floats, not int64",
    "steps: [{model: double}, {op: sigmoid, inputs: {x: double.z}}]": "double gives no 'z'",
    "steps: [{model: double}, {op: top_k}, {op: sigmoid}]": "pick one in `inputs`, as top_k.scores",
    "steps: [{model: double}, {op: top_k, labels: none.txt}]": "no file 'none.txt'",
    "steps: [{model: minilm}, {op: mean_pool}]": "add `mask: request.attention_mask`",
    "steps: [{op: sigmoid, inputs: {x: softmax}}, {op: softmax}]": "cycle: sigmoid -> softmax -> sigmoid",
    "steps: [{model: chain}]": "a step cannot be a pipeline",
    "steps: [{model: double}]\noutputs: {y: nothing}": "outputs.y: the source 'nothing' names no step",
}


def write_pipeline(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "pipeline.yaml").write_text(text)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("pipelines")
    onnx_models.scale(root / "double")
    onnx_models.lookup(root / "lookup")
    onnx_models.spin(root / "spin")
    onnx_models.identity(root / "pixels", shape="N, 3, H, W")
    (root / "pixels" / "model.yaml").write_text(
        "inputs: {x: {image: {layout: NCHW, color: BGR, scale: 1, mean: [1, 2, 3]}}}"
    )
    (root / "broken").mkdir()
    (root / "minilm").mkdir()
    (root / "minilm" / "model.onnx").symlink_to(downloads.minilm())
    for name, text in [*GOOD.items(), *((f"bad-{at}", text) for at, text in enumerate(BAD))]:
        write_pipeline(root / name, text)
    (root / "classify" / "labels.txt").write_bytes("\ufeffcat\r\ndog\r\nlöwe\r\n".encode())
    with Server(root) as running:
        yield running


def test_each_model_step_goes_through_its_models_queue(server):
    runs = server.metric("oarlock_batch_size_count", model="double")
    answer = server.predict("chain", {"x": X})["output"]
    np.testing.assert_allclose(answer, special.softmax(special.expit(X) * 4), rtol=1e-6)
    assert server.metric("oarlock_batch_size_count", model="double") == runs + 2
    assert server.metric("oarlock_requests_total", model="chain", outcome="ok") == 1


def test_it_is_listed_with_the_signature_of_its_steps(server):
    model = server.model("classify")
    assert (model["backend"], model["state"], model["workers"]) == ("pipeline", "ready", [])
    assert model["inputs"] == server.model("double")["inputs"]
    assert [(out["name"], out["dtype"], out["shape"]) for out in model["outputs"]] == [
        ("scores", "float32", [-1, 2]),
        ("indices", "int64", [-1, 2]),
        ("labels", "string", [-1, 2]),
    ]
    assert server.predict("classify", {"x": X})["labels"].tolist() == [["löwe", "cat"]]
    assert server.model("turned")["inputs"][0]["shape"] == [3, -1]


def test_steps_run_in_the_order_of_their_sources(server):
    answer = server.predict("fork", {"features": X})
    assert {name: array.tolist() for name, array in answer.items()} == {
        "price": [30],
        "doubled": [[1, -2, 4]],
    }


@pytest.mark.parametrize("name", GOOD)
def test_the_example_request_works(server, name):
    example = server.http.get(f"/models/{name}/example").content
    assert server.http.post("/predict", content=example).status_code == 200


def test_coo_reaches_an_op_as_dense(server):
    coo = {"points": [[0, 2]], "values": [2], "shape": [1, 3]}
    assert server.predict("chain", {"x": coo})["output"].tolist() == (
        server.predict("chain", {"x": [[0, 0, 2]]})["output"].tolist()
    )


def test_sentence_embeddings_ignore_padding(server):
    ids = [101, 7592, 2088, 102]

    def embed(padding):
        tokens = {"input_ids": ids + [0] * padding, "attention_mask": [1] * 4 + [0] * padding}
        tokens["token_type_ids"] = [0] * (4 + padding)
        return server.predict("embed", {name: [row] for name, row in tokens.items()})["output"]

    assert embed(0).shape == (1, 384)
    assert np.linalg.norm(embed(0)) == pytest.approx(1)
    np.testing.assert_allclose(embed(5), embed(0), atol=1e-5)


def test_a_failed_step_is_named(server):
    response = server.post("unsafe", {"ids": [9]})
    assert (response.status_code, response.json()["code"]) == (422, "model_error")
    assert response.json()["error"].startswith("Step 1 (lookup): ")


def test_the_steps_share_the_requests_deadline(server):
    response = server.post("slow", {"x": [[1, 2e6]]}, timeout_ms=50)
    assert response.status_code == 504
    assert "within its 50 ms" in response.json()["error"]


@pytest.mark.parametrize(("at", "message"), list(enumerate(BAD.values())))
def test_bad_wiring_fails_at_load(server, at, message):
    model = server.model(f"bad-{at}")
    assert model["state"] == "failed"
    assert model["error"].startswith("pipeline.yaml: ")
    assert message in model["error"]


def test_a_pipeline_follows_its_model(tmp_path):
    def publish(version, **options):
        onnx_models.scale(tmp_path / "scale" / ".next", **options)
        (tmp_path / "scale" / ".next").rename(tmp_path / "scale" / str(version))
        wait_for(lambda: [m["version"] for m in server.models("scale")] == [str(version)])

    def state_becomes(name, state):
        return wait_for(lambda: (model := server.model(name))["state"] == state and model)

    def keep_asking():
        while not stop:
            answers.add(server.predict("twice", {"x": [[1, 1, 1]]})["y"][0, 0])

    write_pipeline(tmp_path / "twice", "steps: [{model: scale}, {model: scale}]")
    (write_pipeline(tmp_path / "gated", "steps: [{model: scale}]") / "golden").mkdir()
    np.savez(tmp_path / "gated" / "golden" / "known.npz", x=X, y=X * 2)
    stop, answers = False, set()
    with Server(tmp_path, "--poll-seconds", 0.05) as server, ThreadPoolExecutor() as pool:
        assert server.http.get("/readyz").status_code == 503
        publish(1, factor=2)
        state_becomes("twice", "ready"), state_becomes("gated", "ready")
        assert server.http.get("/readyz").status_code == 200

        askers = [pool.submit(keep_asking) for _ in range(4)]
        try:
            wait_for(lambda: answers)
            publish(2, factor=3)
            wait_for(lambda: 9 in answers)
        finally:
            stop = True
        assert [asker.result() for asker in askers] == [None] * 4
        assert answers == {4, 9}  # Never 6, which would be one step on each version.
        assert server.post("gated", {"x": X}).status_code == 503
        assert "Golden case 'known' fails" in state_becomes("gated", "failed")["error"]

        publish(3, factor=2, shape="N, M")
        assert state_becomes("gated", "ready")["inputs"][0]["shape"] == [-1, -1]
        shutil.rmtree(tmp_path / "scale")
        assert "step 1 (scale): " in state_becomes("twice", "failed")["error"]
        assert server.http.get("/readyz").status_code == 503


def test_a_pipeline_recovers_from_a_check_that_broke(tmp_path, monkeypatch):
    def ask():
        return client.post("/predict", json={"model": "once", "input": [[1, 1, 1]], "timeout_ms": 5000})

    def publish(version):
        onnx_models.scale(models / "scale" / ".next", factor=version)
        (models / "scale" / ".next").rename(models / "scale" / str(version))

    models = tmp_path / "models"
    publish(1)
    write_pipeline(models / "once", "steps: [{model: scale}]")
    app = create_app(Settings(path=models, cache_dir=tmp_path / "cache", poll_seconds=0.05))
    with TestClient(app) as client:
        wait_for(lambda: ask().status_code == 200)
        with monkeypatch.context() as patch:
            patch.setattr("oarlock.serving.pipelines.pipeline.read_cases", lambda *_: 1 / 0)
            publish(2)
            wait_for(lambda: ask().status_code != 200)
            assert "failed while checking it" in ask().json()["error"]
        publish(3)
        wait_for(lambda: ask().status_code == 200)
        assert ask().json()["outputs"]["y"]["data"] == [[3, 3, 3]]


def test_the_shipped_pipeline_matches_pytorch_to_three_decimals(examples):
    (case,) = map(np.load, (MODELS / "super-resolution-sigmoid" / "golden").glob("*.npz"))
    assert case["image"].shape == (1, 1, 224, 224)
    answer = examples.predict("super-resolution-sigmoid", {"image": case["image"]})["output"]
    np.testing.assert_almost_equal(answer, case["output"], decimal=3)


def test_a_request_that_was_read_for_another_signature_is_not_run_on_the_new_one(tmp_path):
    onnx_models.scale(tmp_path / "gate")
    (tmp_path / "gate" / "model.yaml").write_text("batching: {max_size: 2, max_wait_ms: 60000}")
    onnx_models.scale(tmp_path / "tail" / "1")
    write_pipeline(tmp_path / "both", "steps: [{model: gate}, {model: tail}]")
    with Server(tmp_path, "--poll-seconds", 0.05) as server, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.post, "both", {"x": np.ones((1, 3))}, outputs=["y"], timeout_ms=20000)
        wait_for(lambda: server.metric("oarlock_queue_depth", model="gate"))
        onnx_models.save(tmp_path / "tail" / ".2", "g (float[N, 3] x) => (float[N, 3] z) { z = Neg(x) }")
        (tmp_path / "tail" / ".2").rename(tmp_path / "tail" / "2")
        wait_for(lambda: server.model("both")["outputs"][0]["name"] == "z")
        while not waiting.done():
            server.post("gate", {"x": X}, timeout_ms=200)
        assert (waiting.result().status_code, waiting.result().json()["code"]) == (503, "unavailable")
        assert server.predict("both", {"x": np.ones((2, 3))})["z"].tolist() == [[-2] * 3] * 2


@pytest.mark.parametrize("name", ["pixels", "turned-pixels"])
def test_an_image_keeps_its_models_settings_through_a_transpose(server, name):
    file = io.BytesIO()
    Image.new("RGB", (5, 2), (10, 20, 30)).save(file, "PNG")
    answer = server.predict(name, {"x": {"image": base64.b64encode(file.getvalue()).decode()}})["y"]
    assert (answer.shape, answer[0, :, 0, 0].tolist()) == ((1, 3, 2, 5), [29, 18, 7])


def test_a_picture_is_refused_where_a_models_own_preparation_would_be_lost(tmp_path):
    for name, mean in {"dark": 0.1, "dim": 0.1, "light": 0.9}.items():
        onnx_models.save(
            tmp_path / name,
            """g (float[N, 3, 8, 8] pixel_values) => (float[N, 3] logits) {
                logits = ReduceMean<axes = [2, 3], keepdims = 0>(pixel_values) }""",
        )
        processor = {"image_processor_type": "ViTImageProcessor", "size": 8, "image_mean": [mean] * 3}
        config = {"architectures": ["ViTForImageClassification"]}
        write_files(tmp_path / name, {"preprocessor_config.json": processor, "config.json": config})
    both = "steps: [{model: dark}, {model: %s, inputs: {pixel_values: request.pixel_values}}]"
    write_pipeline(tmp_path / "alike", both % "dim")
    write_pipeline(tmp_path / "unlike", both % "light")
    write_pipeline(tmp_path / "after-op", "steps: [{op: transpose, perm: [0, 3, 1, 2]}, {model: dark}]")
    Image.new("RGB", (8, 8), (200, 100, 50)).save(file := io.BytesIO(), "PNG")
    with Server(tmp_path) as server:
        dim, alike, unlike, after_op = (
            server.http.post("/predict", params={"model": name}, files={"image": file.getvalue()}).json()
            for name in ("dim", "alike", "unlike", "after-op")
        )
    assert alike["outputs"] == dim["outputs"]
    assert "prepare items differently" in unlike["error"] and "needs its own `image:`" in after_op["error"]
