"""The task that CONTRIBUTING.md adds, in a copy of the source."""

import re
import shutil

from support.onnx_models import save
from support.rig import error_of
from support.server import ROOT, Server, wait_for


def test_one_folder_and_one_line_give_a_route_with_its_options_and_golden_cases(tmp_path):
    source = shutil.copytree(ROOT / "service/oarlock", tmp_path / "oarlock")
    (source / "tasks/tally").mkdir()
    for name, code in re.findall(r"```py\n# (\S+)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S):
        (source / name).write_text(code)
    catalog = source / "tasks/catalog.py"
    catalog.write_text(catalog.read_text().replace("_KINDS = (", '_KINDS = ("tally",'))
    save(model := tmp_path / "double", "g (float[N, 3] x) => (float[N, 3] tally) { tally = Add(x, x) }")

    with Server(model, "--record-dir", tmp_path / "kept", "--record-share", 1, cwd=tmp_path) as server:
        reply = server.http.post("/tally", json={"input": ["oar", "rudder"], "extra": 2})
        assert reply.json()["results"] == [{"sum": 30}, {"sum": 48}]
        assert error_of(server.http.post("/tally?extra=much", json={"input": "a"})) == (400, "invalid_input")
        assert "only on /tally" in server.http.post("/predict", json={"input": {"text": "a"}}).json()["error"]
        assert "extra" in str(server.http.get("/openapi.json").json()["paths"]["/tally"])
        wait_for(lambda: list(tmp_path.glob("kept/double/*.json")))

    [case] = tmp_path.glob("kept/double/*.json")
    for name, text in {"same": case.read_text(), "other": case.read_text().replace(":2}", ":3}")}.items():
        (shutil.copytree(model, tmp_path / "models" / name) / "golden").mkdir()
        (tmp_path / "models" / name / "golden/case.json").write_text(text)
    with Server(tmp_path / "models", cwd=tmp_path) as server:
        assert (server.model("same")["state"], server.model("other")["state"]) == ("ready", "failed")
