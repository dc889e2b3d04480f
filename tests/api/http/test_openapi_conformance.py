"""Schemathesis sends what /openapi.json describes and what it rules out. Replies must be as documented."""

import pytest
import schemathesis
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from support.onnx_models import scale
from support.rig import ROW, assert_at_rest, y_of
from support.server import Server

KEY = {"authorization": "Bearer admin"}
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "m"
    scale(folder)
    with Server(folder, env={"OARLOCK_ADMIN_KEY": "admin"}) as server:
        yield server


def aim_at_the_model(case):
    """Made-up names would stop nearly every request at a 404."""
    real = {"name": "m", "model": "m", "version": "1"}
    for part in (case.path_parameters, case.query, case.body):
        if isinstance(part, dict):
            part.update({key: real[key] for key in part.keys() & real.keys()})


@pytest.mark.parametrize("mode", GenerationMode, ids=lambda mode: mode.value)
def test_every_operation_answers_as_documented(server, mode):
    schema = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    statuses = set()
    for result in schema.get_all_operations():
        operation = result.ok()

        @seed(5)
        @settings(max_examples=25 if "predict" in operation.path else 5, phases=[Phase.generate])
        @given(operation.as_strategy(generation_mode=mode), st.booleans())
        def exchange(case, is_aimed):
            if is_aimed and not case.path.endswith("load"):
                aim_at_the_model(case)
            response = case.call(base_url=server.url, headers=KEY, proxies={"http": None})
            assert response.status_code != 500, response.text
            case.validate_response(response, checks=CHECKS)
            statuses.add(response.status_code)

        if mode is GenerationMode.POSITIVE or operation.body or operation.query:
            exchange()
        if operation.path.endswith("unload"):  # Its example names the real model.
            server.http.post("/v2/repository/models/m/load", headers=KEY).raise_for_status()
    assert {400, 404} <= statuses
    assert y_of(server.post("m", {"x": ROW})) == [[2, 4, 6]]
    assert_at_rest(server)
