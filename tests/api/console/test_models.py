"""The list of models, their facts and their plots."""

import json
import shutil
import threading

import pytest

from api.console.repository import HOSTILE, HOSTILE_SETTING
from support import onnx_models
from support.server import Server

pytestmark = pytest.mark.system

PEAK_ABOVE_AXIS = """
const [axis, line] = [".plot line", `.plot path.${arguments[0]}`].map((s) => document.querySelector(s));
return line.getTotalLength() && axis.getBBox().y - line.getBBox().y;
"""


def test_every_version_is_listed_with_its_facts(page, keyed):
    assert sorted(page.texts("nav .name")) == sorted(entry["name"] for entry in keyed.models())
    page.show("scale", version=1)
    page.sees(".title", "version 1")
    entry = keyed.models("scale")[0]
    facts = page.sees("#facts")
    for fact in ("ready", "ONNX", "cpu", "float32 [-1, 3]", "up to 64 rows", entry["batching"]["reason"]):
        assert fact in facts
    assert f"pid {entry['workers'][0]['pid']}" in facts
    assert page.run().startswith("version 1")


def test_a_sparse_input_and_notes_are_shown(shipped, examples):
    shipped.show("sparse-conv")
    assert "valuessparse" in shipped.sees("#facts table")
    assert (notes := examples.model("sparse-conv")["notes"])
    assert all(note in shipped.sees("#facts") for note in notes)


def test_names_and_errors_stay_text(page, keyed):
    page.expected = ["/predict.* 400"]
    page.show("broken")
    assert HOSTILE_SETTING in page.sees("#facts .callout p")
    assert page.texts("#facts .callout p") == [keyed.model("broken")["error"]]
    assert page.texts("#trial") == []

    page.show(HOSTILE)
    page.write_request({"model": HOSTILE, HOSTILE_SETTING: 1})
    assert page.run() == "400 invalid_input"
    assert HOSTILE_SETTING in page.sees(".result .callout")
    assert page.texts("#injected, #console img") == []
    assert page.driver.title == f"{HOSTILE} · Oarlock"


def test_a_failed_replacement_shows_beside_the_copy_that_serves_and_keeps_the_edit(page, keyed, folder):
    file = onnx_models.scale(folder / "swapped")
    page.show("swapped")
    page.write_request({"model": "swapped", "input": [[1, 2, 21]]})
    file.write_bytes(b"not a model")
    notice = page.sees("#facts .callout", "A replacement for this version failed")
    assert keyed.models("swapped")[1]["error"] in notice
    assert page.texts("nav [aria-current] .state") == ["ready", "failed"]
    page.run()
    page.click("JSON")
    page.sees(".stage pre", "42.0")
    shutil.rmtree(file.parent)


def test_passing_states_an_empty_server_and_a_lost_connection(page, keyed, proxy):
    page.expected = ["/(models|metrics) .* 50[23]"]
    states = ["stopped", "draining", "loading"]
    entries = [
        keyed.model("broken") | {"version": str(n), "state": s, "error": None} for n, s in enumerate(states)
    ]
    proxy.canned = {"/models": (200, json.dumps({"models": entries})), "/metrics": (503, "")}
    page.show("broken")
    page.sees("#traffic-note", "Cannot read /metrics")
    page.sees("#facts .callout", "loading")
    for version, state in enumerate(states):
        page.show("broken", version=version)
        page.sees("#facts .callout", f"This version is {state}")

    proxy.canned = {"/models": (502, "<html>Bad gateway</html>")}
    assert "HTTP 502" in page.sees("#offline")
    assert (page.texts("#connection"), page.texts("#facts h1")) == (["Disconnected"], ["broken"])

    proxy.canned = {"/models": (200, '{"models": []}')}
    page.sees("#nothing", "No models for this key")
    assert (page.texts("#connection"), page.texts("#offline")) == (["Live"], [])
    proxy.canned = {}
    page.sees("nav", "scale")


def test_the_plots_follow_traffic(page, keyed):
    page.show(HOSTILE)
    done = threading.Event()

    def send():
        while not done.wait(0.02):
            keyed.post(HOSTILE, {"x": [[1.0]] * 5})
            keyed.post(HOSTILE, {"x": [1.0]})

    sender = threading.Thread(target=send)
    sender.start()
    try:
        page.until(lambda: page.texts("#plots .legend .rows") == ["5 rows"], "batches of five")
        page.until(lambda: page.texts("#plots .legend .failed") != ["0 failed"], "failures")
        ok, failed, mean, p99, _, waiting = (
            float(t.replace(",", "")) for t in page.texts("#plots .legend strong")
        )
    finally:
        done.set()
        sender.join()
    assert min(ok, failed, mean, p99) > 0
    assert waiting in (0, 1)
    assert page.script(PEAK_ABOVE_AXIS, "ok") > 30


@pytest.mark.parametrize(
    ("model", "body"),
    [("mixed", '{"inputs": ['), ("table", '{"modle": "table"}'), ("ranked", '{"version": 9, "input": [1]}')],
)
def test_a_request_that_fails_early_shows_in_its_model_s_plot(page, keyed, model, body):
    page.expected = ["/predict.* 40[04]"]
    page.show(model)
    if model == "table":
        page.click("Tensors")
    page.write_request(body)
    page.until(lambda: page.texts("#plots .legend .failed") == ["0 failed"], "a reading to compare with")
    assert page.run().startswith("40")
    page.sees("#traffic-note", "failed in the last two minutes")
    assert page.script(PEAK_ABOVE_AXIS, "failed") > 0
    assert keyed.metric("oarlock_requests_total", model="") == 0


def test_the_latency_legend_is_whole_at_1280_pixels(page):
    page.emulate(1280, 800)
    page.show("scale")
    page.sees(".legend .p99")
    overhang = page.script(
        """const legend = document.querySelector(".legend .p99").parentElement;
        for (const figure of legend.querySelectorAll("strong")) figure.textContent = "0.000888";
        return legend.lastChild.getBoundingClientRect().right - legend.getBoundingClientRect().right"""
    )
    assert overhang <= 0


def test_readings_become_rates_means_and_quantiles(page):
    def reading(process, n, depth=0):
        lines = [f"process_start_time_seconds {process}"]
        for version in "12":
            labels = f'model="a\\"b",version="{version}"'
            lines += [
                f'oarlock_requests_total{{{labels},outcome="ok"}} {90 * n}',
                f'oarlock_requests_total{{{labels},outcome="timeout"}} {10 * n}',
                f'oarlock_request_seconds_bucket{{le="0.01",{labels}}} {98 * n}',
                f'oarlock_request_seconds_bucket{{le="0.03",{labels}}} {100 * n}',
                f'oarlock_request_seconds_bucket{{le="+Inf",{labels}}} {100 * n}',
                f"oarlock_request_seconds_count{{{labels}}} {100 * n}",
                f"oarlock_request_seconds_sum{{{labels}}} {0.5 * n}",
                f"oarlock_batch_size_count{{{labels}}} {25 * n}",
                f"oarlock_batch_size_sum{{{labels}}} {100 * n}",
                f"oarlock_queue_depth{{{labels}}} {depth}",
            ]
        return "\n".join(lines)

    # Another replica answers in between, and then comes a pause too long to average over.
    readings = [(reading(1, 7), 10), (reading(2, 500), 11), (reading(1, 8, depth=3), 12), (reading(1, 9), 60)]
    points = page.script(
        """return import("./static/traffic/history.js").then(({ History }) => {
            const history = new History();
            for (const [text, time] of arguments[0]) history.add(text, time);
            return history.of('a"b');
        })""",
        readings,
    )
    expected = {
        "time": 12,
        "ok": 90,
        "failed": 10,
        "failures": 20,
        "mean": 5,
        "p99": 20,
        "rows": 4,
        "waiting": 6,
    }
    assert points == [pytest.approx(expected)]


def test_optional_inputs_a_pipelines_batching_and_a_plain_models_route_are_shown(page):
    for model, facts in {
        "optional": ["Optionalgain"],
        "ocr": ["POST /ocr takes pictures, PDF and TIFF", "BatchingEach"],
        "mixed": ["POST /predict takes tensors"],
    }.items():
        page.show(model)
        assert [fact for fact in facts if fact not in page.sees("#facts")] == []


def test_the_filter_finds_what_the_rows_show(page, keyed):
    page.type("onnx", "#filter")
    assert len(page.texts("nav li")) == sum(entry["backend"] == "onnx" for entry in keyed.models()) > 10
    page.find("#filter").send_keys("\b" * 4)


def test_requests_that_reach_no_model_show_on_the_servers_plot(browser, tmp_path):
    onnx_models.scale(tmp_path / "models/scale")
    (tmp_path / "keys.yaml").write_text("all: {key: first-key}\nnone: {key: second-key, models: [absent]}")
    browser.expected = ["/models .* 401"]
    with Server(tmp_path / "models", "--keys-file", tmp_path / "keys.yaml") as server:
        browser.visit(server.url, "/")
        assert "OARLOCK_API_KEY" not in browser.sees("#key-prompt")
        browser.press("first-key\n")
        browser.sees(".legend .no-key", "0 no key")
        for key in ("first-key", "wrong"):
            server.http.post("/predict?model=absent", headers={"authorization": f"Bearer {key}"})
        browser.sees("#server-note", "2 failed")
        assert all(browser.find(f"path.{line}").rect["height"] > 5 for line in ("no-key", "no-model"))

        browser.click("Forget key")
        browser.sees("#key-prompt")
        browser.press("second-key\n")
        browser.sees("#nothing", "No models for this key")
        browser.driver.get("about:blank")


def test_traffic_while_the_tab_was_hidden_is_counted(page, keyed):
    page.show("points")
    page.sees("#plots .legend .ok", "0 ok")
    # A poll may be under way, so the clock moves on only once the page has seen that it is hidden.
    page.script(
        "Object.defineProperty(document, 'hidden', {configurable: true, get: () => (window.isAway = true)})"
    )
    page.until(lambda: page.script("return window.isAway"), "the page to stop polling")
    for _ in range(3):
        keyed.predict("points", {"x": [[1, 2, 3, 4]]})
    page.script("const now = Date.now; Date.now = () => now() + 30_000; delete document.hidden")
    page.sees("#traffic-note", "3 came while this page was not watching")
    page.driver.refresh()
