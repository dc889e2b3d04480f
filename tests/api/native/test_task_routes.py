"""What the task routes share, on the example models."""

import base64
import json
import shutil

import pytest

from oarlock import Client
from support.rig import error_of
from support.server import MODELS, ROOT

DIGIT = ROOT / "examples/digit.png"
PICTURE = DIGIT.read_bytes()
B64 = base64.b64encode(PICTURE).decode()


def labels(reply):
    assert reply.status_code == 200, reply.text
    return [[each["label"] for each in result["labels"]] for result in reply.json()["results"]]


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"input": {"image": B64}, "top_k": 1}},
        {"json": {"input": [{"image": B64.replace("+", "-").replace("/", "_").rstrip("=")}], "top_k": 1.0}},
        {"content": PICTURE, "headers": {"content-type": "image/jpeg"}, "params": {"top_k": 1}},
        {"content": PICTURE, "params": {"top_k": 1, "model": "lenet-qat", "version": 1}},
        {"files": {"any name": PICTURE}, "data": {"top_k": 1}},
    ],
    ids=["json", "url-safe", "body", "untyped body", "form"],
)
def test_a_picture_gets_its_label_however_it_is_sent(examples, request_):
    assert labels(examples.http.post("/classify", **request_)) == [["seven"]]


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("detect", {"model": "lenet-qat", "input": {"image": B64}}, "it takes pictures on /classify"),
        ("classify", {"model": "depthwise", "input": {"image": B64}}, "`task: classify` in model.yaml"),
        ("classify", {"input": "a sentence"}, "does not take text"),
        ("embed", {"input": {"image": B64}}, "`model` is required"),
        ("segment", {"input": {"image": B64}}, "No loaded model can segment"),
        ("classify", {"input": {"image": [B64, "AAAA"]}}, "Item 2"),
        ("classify", {"input": {"image": "http://127.0.0.1/a.png"}}, "fetches nothing"),
        ("classify", {"input": {"image": []}}, "one or more"),
        ("classify", {"input": {"image": B64}, "topk": 1}, "did you mean 'top_k'"),
        ("classify", {"input": {"image": B64}, "top_k": 0}, "top_k"),
        ("classify", {}, "needs `input`"),
    ],
)
def test_a_refusal_names_the_cause(examples, route, body, words):
    reply = examples.http.post(f"/{route}", json=body)
    assert error_of(reply) == (400, "invalid_input") and words in reply.json()["error"]


def test_the_example_body_of_a_task_is_answered(examples):
    for model in (model for model in examples.models() if model["task"]):
        body = examples.http.get(f"/models/{model['name']}/example?task=true").content
        assert len(examples.http.post(f"/{model['task']}", content=body).json()["results"]) == 1
    assert error_of(examples.http.get("/models/depthwise/example?task=true"))[0] == 400


def test_json_sent_as_plain_text_is_still_json(examples):
    body = examples.http.get("/models/depthwise/example").content
    reply = examples.http.post("/predict", content=body, headers={"content-type": "text/plain;charset=UTF-8"})
    assert reply.status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        b'{"model": "depthwise", "input": [',
        b'{"model": "depthwise", "inptu": 1}',
        b'{"model": "depthwise", "version": 9}',
    ],
)
def test_a_request_that_fails_early_is_counted_under_its_model(examples, body):
    before = examples.metric("oarlock_requests_total", model="depthwise")
    assert examples.http.post("/predict", content=body).status_code in (400, 404)
    assert examples.metric("oarlock_requests_total", model="depthwise") == before + 1


def test_the_client_has_a_method_for_a_task(examples):
    with Client(examples.url) as client:
        results = client.classify(None, [DIGIT, PICTURE], top_k=1)
        assert [result["labels"][0]["label"] for result in results] == ["seven", "seven"]
        assert (results.model, results.version) == ("lenet-qat", "1")
        assert len(client.embed("face-embedding-onnx", image=DIGIT)[0]["embedding"]) == 128


def test_what_the_run_command_prints_is_a_golden_case(oarlock, tmp_path):
    model = shutil.copytree(MODELS / "face-embedding-onnx", tmp_path / "faces")
    printed = oarlock("run", model, DIGIT).json
    assert len(printed["results"][0]["embedding"]) == 128
    shutil.copy(DIGIT, model / "golden/digit.png")
    (model / "golden/digit.json").write_text(json.dumps(printed))
    assert "digit" in [
        case["case"] for case in oarlock("verify", model, "--json").json["models"][0]["golden"]
    ]
    printed["results"][0]["embedding"][5] += 1
    (model / "golden/digit.json").write_text(json.dumps(printed))
    assert "results[0].embedding[5]" in oarlock("verify", model).out
