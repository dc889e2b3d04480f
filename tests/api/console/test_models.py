"""The list of models, their facts and their plots."""

import json
import shutil
import threading

import pytest

from api.console.repository import HOSTILE, HOSTILE_SETTING
from support import onnx_models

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
    page.sees("#nothing", "No models yet")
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
        page.until(lambda: page.texts(".legend .rows") == ["5 rows"], "batches of five")
        page.until(lambda: page.texts(".legend .failed") != ["0 failed"], "failures")
        ok, failed, mean, p99, _, waiting = (float(t.replace(",", "")) for t in page.texts(".legend strong"))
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
    page.until(lambda: page.texts(".legend .failed") == ["0 failed"], "a reading to compare with")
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
