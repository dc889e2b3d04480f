"""A user's hooks, served on /invoke."""

import json

import pytest

from oarlock import Client
from support.onnx_models import scale
from support.rig import QUICK_POLL, assert_at_rest, error_of, publishing, wait_for_states
from support.server import Server, wait_for

HOOKS = """
import os, time
from dataclasses import dataclass

@dataclass
class Asked:
    size: int

def prepare(item):
    from utils import OFFSET
    if item == "refuse":
        raise ValueError("Send three numbers.")
    if item == "raise":
        return {}["missing"]
    if item == "hang":
        time.sleep(1000)
    if item == "die":
        os._exit(3)
    numbers = list(item) if isinstance(item, bytes) else item["numbers"]
    return {"x": [[number + OFFSET for number in numbers]]}, Asked(len(numbers))

def finish(outputs, context):
    return {"y": outputs["y"][0], "sum": outputs["y"].sum(), "size": context.size}
"""


def with_hooks(folder, offset=0, hooks=HOOKS):
    scale(folder)
    (folder / "model.yaml").write_text("hooks: hooks.py")
    (folder / "hooks.py").write_text(hooks)
    (folder / "utils.py").write_text(f"OFFSET = {offset}")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hooked")
    with_hooks(folder / "plain")
    with_hooks(folder / "shifted", offset=10)
    with_hooks(folder / "unfinished", hooks="def prepare(item): pass")
    with_hooks(folder / "misspelt", hooks="import no_such_module")
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, "--allow-code", "--task-workers", 1, *QUICK_POLL) as running:
        yield running
        assert_at_rest(running)


def invoke(server, item, model="plain", **envelope):
    return server.http.post("/invoke", json={"model": model, "input": item, **envelope})


def y_of(server, model):
    return invoke(server, {"numbers": [1, 2, 3]}, model).json()["results"][0]["y"]


def test_hooks_take_json_or_a_files_bytes(server):
    expected = [{"y": [2, 4, 6], "sum": 12, "size": 3}]
    assert invoke(server, {"numbers": [1, 2, 3], "rows": [[1], "a"]}).json()["results"] == expected
    assert server.http.post("/invoke?model=plain", content=b"\1\2\3").json()["results"] == expected
    with Client(server.url) as client:
        assert client.invoke("plain", b"\1\2\3") == client.invoke("plain", {"numbers": [1, 2, 3]}) == expected
    assert server.model("plain")["task"] == "invoke"
    assert server.metric("oarlock_task_seconds_count", model="plain", stage="finish") == 4


def test_two_models_modules_of_one_name_do_not_collide_in_one_task_worker(server):
    assert [y_of(server, name)[0] for name in ("plain", "shifted", "plain")] == [2, 22, 2]


@pytest.mark.parametrize(
    ("item", "failure", "words"),
    [
        ("refuse", (400, "invalid_input"), "Send three numbers."),
        ("raise", (422, "model_error"), "KeyError: 'missing', at line 14 of hooks.py"),
        ({"numbers": [1]}, (400, "invalid_input"), "expected shape [-1, 3]"),
        ("hang", (504, "timeout"), "timeout_ms"),
        ("die", (500, "worker_crashed"), "exited with status 3"),
    ],
)
def test_a_hook_that_fails_fails_its_own_request(server, item, failure, words):
    reply = invoke(server, item, timeout_ms=500 if item == "hang" else None)
    assert error_of(reply) == failure and words in reply.json()["error"]
    assert y_of(server, "shifted") == [22, 24, 26]


def test_hooks_that_cannot_work_fail_the_load(server):
    assert "no function `finish`" in server.model("unfinished")["error"]
    assert "No module named 'no_such_module', at line 1" in server.model("misspelt")["error"]


def test_hooks_reload_with_their_version_behind_its_golden_cases(server, repository):
    case = {"input": {"numbers": [1, 2, 3]}, "results": [{"y": [4, 6, 8]}]}
    with publishing(repository / "gated") as staging:
        with_hooks(staging, offset=1)
        (staging / "golden").mkdir()
        (staging / "golden/three.json").write_text(json.dumps(case))
    wait_for_states(server, "gated", ("1", "ready"))
    (repository / "gated/utils.py").write_text("OFFSET = 2")
    wait_for_states(server, "gated", ("1", "ready"), ("1", "failed"))
    assert "results[0].y[0] is 6.0, not 4" in server.models("gated")[1]["error"]
    assert y_of(server, "gated") == [4, 6, 8]
    (repository / "gated/golden/three.json").write_text(json.dumps(case | {"results": [{"y": [6, 8, 10]}]}))
    wait_for(lambda: y_of(server, "gated") == [6, 8, 10])


def test_without_the_flag_no_code_is_loaded(tmp_path):
    with_hooks(tmp_path / "m", hooks=f"open({str(tmp_path / 'ran')!r}, 'w')")
    with Server(tmp_path / "m") as server:
        assert "--allow-code" in server.model("m")["error"]
    assert not (tmp_path / "ran").exists()
