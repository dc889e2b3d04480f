"""--record-dir keeps requests as golden cases, which `oarlock verify` tries a candidate on."""

import shutil

import pytest

from oarlock.tasks.forms import read_items, write_items
from oarlock.tasks.items import Text
from support.onnx_models import scale
from support.server import MODELS, ROOT, Server, wait_for


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    models, folder = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("recorded")
    scale(models / "m", shape="N, M")
    shutil.copytree(MODELS / "face-embedding-onnx", models / "faces")
    (folder / "m").mkdir()
    (folder / "m/notes.md").write_bytes(bytes(100_000))
    with Server(models, "--record-dir", folder, "--record-share", 1, "--record-mb", 0.05) as server:
        for at in range(12):
            server.predict("m", {"x": [[at] * 1000]})
            wait_for(lambda: not list(folder.glob("m/.*")))
        assert server.post("m", {"x": "no tensor"}).status_code == 400
        assert (
            server.http.post("/embed", content=(ROOT / "examples/digit.png").read_bytes()).status_code == 200
        )
    return folder


def test_the_newest_cases_are_kept_within_the_limit_and_nothing_else_is_deleted(recorded):
    cases = [path for path in recorded.glob("*/*") if path.suffix != ".md"]
    assert 40_000 < sum(path.stat().st_size for path in cases) <= 0.05 * 2**20
    assert (recorded / "m/notes.md").exists()


@pytest.mark.parametrize(("factor", "status"), [(2, 0), (3, 1)])
def test_a_candidate_is_tried_on_recorded_tensors(oarlock, recorded, tmp_path, factor, status):
    scale(tmp_path / "m", factor, shape="N, M")
    ran = oarlock("verify", tmp_path / "m", "--cases", recorded, "--json")
    assert (ran.status, len(ran.json["models"][0]["golden"])) == (status, len(list(recorded.glob("m/*.npz"))))


def test_a_candidate_is_tried_on_recorded_items(oarlock, recorded):
    ran = oarlock("verify", MODELS / "face-embedding-onnx", "--cases", recorded / "faces", "--json")
    assert (ran.status, [case["output"] for case in ran.json["models"][0]["golden"]]) == (0, ["results"])


def test_texts_with_and_without_a_pair_are_written_as_they_were_read():
    items = [Text("a"), Text("b", "c")]
    assert read_items(write_items(items)) == items
