"""A broken file beside a live model, whichever file it is, on a real server."""

import numpy as np
import pytest

from support import text_models
from support.onnx_models import scale
from support.picture_exports import PADDLE
from support.picture_models import write_export
from support.rig import QUICK_POLL, ROW, Traffic, publishing, states, wait_for_states
from support.server import ROOT, Server, wait_for

DIGIT = (ROOT / "examples/digit.png").read_bytes()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_export(root / "pictures/1", PADDLE["short-side"][0], {"inference.yml": PADDLE["short-side"][1]})
    text_models.tiny_scorer(root / "text", 2, {"config.json": {"id2label": {"0": "sad", "1": "glad"}}})
    for name in ("step", "late"):
        scale(root / name / "1", 1)
    scale(root / "step/2", 2)
    (root / "chain").mkdir()
    (root / "chain/pipeline.yaml").write_text("steps: [{model: step, version: 1}]")
    return root


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, *QUICK_POLL) as running:
        yield running


def ask(server, name):
    requests = {
        "pictures": ("/classify", {"content": DIGIT}),
        "text": ("/classify", {"json": {"input": "good"}}),
        "chain": ("/predict", {"json": {"input": ROW}}),
    }
    path, body = requests[name]
    return server.http.post(path, params={"model": name, "id": "same"}, **body).raise_for_status().json()


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("pictures/1/inference.yml", "PreProcess:", "PreProcess: ["),
        ("pictures/1/inference.yml", "PreProcess:", "PreProces:"),
        ("pictures/1/inference.yml", "ResizeImage", "ResizImage"),
        ("text/config.json", "}}", "}"),
        ("text/tokenizer.json", '"model"', '"modle"'),
        ("chain/pipeline.yaml", "]", ""),
        ("chain/pipeline.yaml", "step, version: 1", "stpe"),
    ],
)
def test_a_broken_edit_is_shown_and_changes_no_answer(server, repository, file, old, new):
    name, path = file.partition("/")[0], repository / file
    before, good = ask(server, name), path.read_text()
    assert old in good
    path.write_text(good.replace(old, new))
    wait_for_states(server, name, ("1", "ready"), ("1", "failed"))
    assert ask(server, name) == before and server.metric("oarlock_release_refused", model=name) == 1
    path.write_text(good)
    wait_for_states(server, name, ("1", "ready"))


def test_a_new_version_with_a_broken_exporters_file_is_refused_also_after_a_restart(server, repository):
    with publishing(repository / "pictures/2") as staging:
        write_export(staging / "2", PADDLE["short-side"][0], {})
        for path in (staging / "2").iterdir():
            path.rename(staging / path.name)
        (staging / "inference.yml").write_text("PreProcess: [")
    wait_for_states(server, "pictures", ("1", "ready"), ("2", "failed"))
    with Server(repository / "pictures") as restarted:
        assert states(restarted, "pictures") == [("1", "ready"), ("2", "failed")]


def test_a_late_golden_case_and_a_late_model_yaml(server, repository):
    model = repository / "late"
    with Traffic(server, "late") as traffic:
        scale(model / "2", 2)
        traffic.reaches("2", 2)
        (model / "2/golden").mkdir()
        (model / "2/golden/case.npz").write_bytes(b"cut short")
        wait_for_states(server, "late", ("2", "ready"), ("2", "failed"))
        np.savez(model / "2/golden/case.npz", x=np.float32(ROW), y=np.float32(ROW))
        wait_for(lambda: states(server, "late") == [("1", "ready"), ("2", "failed")])
        traffic.reaches("1", 1)

        (model / "1/model.yaml").write_text("columns: [a, b, c]")
        wait_for(lambda: "'a', 'b', 'c'" in server.model("late")["steps"][0])
        scale(model / "3", 3)
        wait_for(lambda: "waits for a model.yaml of its own" in str(server.models("late")[-1]["notes"]))
        traffic.reaches("1", 1)
        (model / "3/model.yaml").write_text("columns: [a, b, c]")
        traffic.reaches("3", 3)
