"""A model's page through releases: versions that go or fail, routing, idle models, and a long list."""

import json
import shutil

import pytest

from support import onnx_models

pytestmark = pytest.mark.system


@pytest.fixture
def model(folder, request):
    """The folder of a model that is served for one test."""
    path = folder / f"model-{request.function.__code__.co_firstlineno}"
    yield path
    shutil.rmtree(path)


def publish(model, settings, factors):
    draft = model.parent.with_name("draft")
    for version, factor in enumerate(factors, 1):
        onnx_models.scale(draft / str(version), factor)
    (draft / "model.yaml").write_text(settings)
    draft.rename(model)


def test_a_link_to_a_version_that_is_gone_says_so(page):
    page.script("location.hash = 'model=scale&version=7'")
    assert "now has version 2, version 1" in page.sees("#nothing", "has no version 7")
    assert page.texts("#model") == []
    page.find("#nothing a:last-of-type").click()
    page.sees(".title", "version 1")


def test_a_newer_version_that_fails_shows_on_the_model_s_page(page, keyed, model):
    publish(model, "", [2])
    page.show(model.name)
    (model / "2").mkdir()
    (model / "2" / "model.onnx").write_bytes(b"not a model")
    assert page.sees("#facts .callout", "Version 2 failed to load").endswith(
        keyed.models(model.name)[1]["error"]
    )
    page.sees(".title", "version 1")


def test_the_split_and_the_shadow_s_agreement_are_shown(page, keyed, model):
    publish(model, "traffic: {1: 90, 2: 10}\naliases: {stable: 1}\nshadow: 3", [2, 2, 3])
    page.until(lambda: [each["state"] for each in keyed.models(model.name)] == ["ready"] * 3, "the versions")
    page.show(model.name)
    facts = page.sees("#facts", "version 3 has had no request")
    assert "90% to version 1, 10% to version 2" in facts
    assert "stable is version 1" in facts
    page.sees(".title", "version 1")
    for value, agreement in ((0, "1 of 1 requests (100%)"), (1, "1 of 2 requests (50%). 1 different")):
        keyed.predict(model.name, {"x": [[value] * 3]})
        page.sees("#facts", agreement)
    page.script("location.hash += '&version=2'")
    page.sees(".title", "version 2")
    assert page.run().startswith("version 2")


def test_an_idle_model_loads_only_when_asked(page, keyed, model):
    publish(model, "load: on_demand", [2])
    page.show(model.name)
    page.sees("#facts .callout", "idle")
    page.sees("#trial button", "Load it")
    assert page.texts("nav [aria-current] .state") == ["idle"]
    assert [url for url in page.requested() if f"{model.name}/example" in url] == []
    assert keyed.model(model.name)["state"] == "idle"
    page.click("Load it")
    assert page.run().startswith("version 1")


def test_the_task_and_the_runtime_are_shown_with_the_reason(page, keyed, proxy):
    entry = keyed.model("detector")
    page.show("detector")
    facts = page.sees("#facts", "POST /detect takes pictures")
    assert all(step in facts for step in entry["steps"])
    assert "ONNX Runtime. It is the file's own" in facts
    tuned = entry | {"runtime": "openvino", "runtime_choice": "measured", "notes": ["Any words."]}
    proxy.canned = {"/models": (200, json.dumps({"models": [tuned]}))}
    page.sees("#facts dd", "OpenVINO. Tuning has chosen it")
    assert page.texts("#facts .note") == ["Any words."]


def test_a_thousand_models_can_be_searched_and_their_rows_stay_in_place(page, keyed, proxy):
    entry = keyed.model("scale") | {"state": "idle"}
    entries = [entry | {"name": f"shop-{n:03}", "task": "embed" if n == 123 else None} for n in range(1000)]
    proxy.canned = {"/models": (200, json.dumps({"models": entries}))}
    page.show("shop-900")
    page.sees("#ready-count", "0 of 1,000 ready, 1,000 idle")
    link = page.find("nav [aria-current]")
    assert 0 < link.rect["y"] < 1000

    entries[0] |= {"state": "failed"}
    proxy.canned = {"/models": (200, json.dumps({"models": entries}))}
    page.sees("#ready-count", "999 idle")
    assert page.script(
        "return arguments[0].isConnected && arguments[0].getBoundingClientRect().y < 1000", link
    )
    for words, names in (
        ("P-777", ["shop-777"]),
        ("embed", ["shop-123"]),
        ("shop failed", ["shop-000"]),
        ("paddle", []),
    ):
        page.type(words, "#filter")
        assert page.texts("nav .name") == names
    page.sees("#no-match")
    page.script("filter.value = ''; filter.dispatchEvent(new Event('input'))")
