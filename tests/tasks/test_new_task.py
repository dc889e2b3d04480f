"""The task that CONTRIBUTING.md adds, in a copy of the source."""

import re
import shutil

from support.onnx_models import scale
from support.rig import error_of
from support.server import ROOT, Server, wait_for


def test_one_folder_and_one_line_give_a_route_with_its_options_and_golden_cases(tmp_path):
    source = shutil.copytree(ROOT / "service/oarlock", tmp_path / "oarlock")
    (source / "tasks/tally").mkdir()
    for name, code in re.findall(r"```py\n# (\S+)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.S):
        (source / name).write_text(code)
    catalog = source / "tasks/catalog.py"
    catalog.write_text(catalog.read_text().replace("_KINDS = (", '_KINDS = ("tally",'))
    scale(model := tmp_path / "double")
    (model / "tally.txt").touch()

    with Server(model, "--record-dir", tmp_path / "kept", "--record-share", 1, cwd=tmp_path) as server:
        reply = server.http.post("/tally", json={"input": ["oar", "rudder"], "extra": 2})
        assert reply.json()["results"] == [{"sum": 30}, {"sum": 48}]
        assert error_of(server.http.post("/tally?extra=much", json={"input": "a"})) == (400, "invalid_input")
        assert "only on /tally" in server.http.post("/predict", json={"input": {"text": "a"}}).json()["error"]
        assert "extra" in str(server.http.get("/openapi.json").json()["paths"]["/tally"])
        wait_for(lambda: list(tmp_path.glob("kept/double/*.json")))

    shutil.copytree(tmp_path / "kept/double", model / "golden")
    with Server(model, cwd=tmp_path) as server:
        assert server.model("double")["state"] == "ready" and server.model("double")["golden"]
