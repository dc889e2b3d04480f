"""OCR pipelines as their models come and go, their limits, and their memory."""

import json
import os
import shutil
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image

from oarlock.repository.scan import Scanner
from support.ocr_fakes import bars, detector, recogniser
from support.ocr_models import write_settings
from support.ocr_pages import document, empty_pdf, encrypted_pdf, saved
from support.onnx_models import scale
from support.server import ROOT, Server, peak_bytes, wait_for

PAGE = saved(bars())
ADMIN = {"authorization": "Bearer secret"}


def pipeline(folder, text):
    folder.mkdir()
    (folder / "pipeline.yaml").write_text(text)


def texts(server, file=PAGE, **query):
    response = server.http.post("/ocr", content=file, params=query)
    return [page["text"] for page in response.json()["results"]] if response.is_success else response.json()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    detector(folder / "det")
    detector(folder / "odd")
    write_settings(folder / "odd", {"PostProcess": {"name": "DBPostProcess", "box_type": "poly"}})
    recogniser(folder / "rec/1", "a")
    recogniser(folder / "rec/2", "b")
    (folder / "rec/model.yaml").write_text("aliases: {old: 1}")
    scale(folder / "other")
    pipeline(folder / "pinned", "ocr: {detect: det, recognize: {model: rec, version: old}}")
    pipeline(folder / "swapped", "ocr: {detect: rec, recognize: det}")
    pipeline(folder / "unhonoured", "ocr: {detect: odd, recognize: rec}")
    pipeline(folder / "unfit", "ocr: {detect: det, recognize: rec, orient: other}")
    pipeline(folder / "misspelt", "ocr: {detect: det, recognise: rec}")
    with Server(folder, "--max-pages", 50) as server:
        yield server


def test_a_pipeline_names_its_models_and_versions(server):
    assert texts(server, model="ocr") == ["b"]
    assert texts(server, model="pinned") == ["a"]
    assert "`model` is required" in texts(server)["error"]
    assert "pipeline.yaml" in texts(server, model="det")["error"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("swapped", "ocr.detect: model 'rec' is no text detector"),
        ("unhonoured", "box_type"),
        ("unfit", "ocr.orient: A line orienter takes [-1, 3, -1, -1]"),
        ("misspelt", "did you mean 'recognize'"),
    ],
)
def test_a_wrong_pipeline_says_why(server, name, message):
    assert message in server.model(name)["error"]


def test_every_page_of_every_item_has_a_result_in_order(server):
    files = [document([bars(2), bars(0), bars(1)], "TIFF"), PAGE, document([bars(0), bars(2)])]
    body = {"model": "ocr", "input": {"image": [b64encode(file).decode() for file in files]}}
    results = server.http.post("/ocr", json=body).json()["results"]
    assert [result["text"] for result in results] == ["b\nb", "", "b", "b", "", "b\nb"]


def test_lines_below_the_threshold_are_dropped(server):
    assert [texts(server, model="ocr", threshold=threshold) for threshold in (0.79, 0.81)] == [["b"], [""]]


@pytest.mark.parametrize(
    ("files", "status", "message"),
    [
        ([encrypted_pdf()], 400, "encrypted PDF"),
        ([PAGE, document([bars()])[:-100]], 400, "Item 2 is a PDF that is cut short"),
        ([PAGE[:-60]], 400, "PNG file that is damaged or cut short"),
        ([b"Dear Sir"], 400, "of no known type"),
        ([empty_pdf([(99, 99)] * 51)], 413, "51 pages, past the limit of 50 (--max-pages)"),
        ([empty_pdf([(99, 99)] * 30)] * 2, 413, "The request has 60 pages"),
        ([empty_pdf([(99, 99), (14400, 14400)])], 413, "Page 2 of the file, of 28800 x 28800 pixels"),
        ([saved(Image.new("1", (9000, 9000)))], 413, "256 MiB (--max-tensor-mb)"),
    ],
    ids=range(8),
)
def test_bad_input_is_refused_before_any_page_is_read(server, files, status, message):
    runs = server.metric("oarlock_batch_size_count", model="det")
    response = server.http.post("/ocr?model=ocr", files=[("image", ("scan", file)) for file in files])
    assert (response.status_code, message in response.json()["error"]) == (status, True), response.text
    assert server.metric("oarlock_batch_size_count", model="det") == runs


def test_one_damaged_page_fails_the_document(server):
    pdf = empty_pdf([(99, 99)] * 2)
    files = [("image", ("scan", file)) for file in (pdf, PAGE[:-60], pdf)]
    response = server.http.post("/ocr?model=ocr", files=files)
    assert (response.status_code, response.json()["error"][:21]) == (400, "Item 2 cannot be read")


def test_only_one_page_is_drawn_and_no_tensors_are_given(server):
    drawn = server.http.post(
        "/ocr?model=ocr", content=document([bars()] * 2), headers={"accept": "image/png"}
    )
    assert "shows one page, and the file has 2" in drawn.json()["error"]
    for page, accept, status in [(1, "image/png", 200), (2, "image/png", 400), (1, "*/*", 400)]:
        chosen = server.http.post(f"/ocr?model=ocr&page={page}", content=PAGE, headers={"accept": accept})
        assert chosen.status_code == status
    predicted = server.http.post("/predict?model=ocr", content=PAGE, headers={"content-type": "image/png"})
    assert (predicted.status_code, "send the file to /ocr" in predicted.text) == (400, True), predicted.text


def test_a_document_that_cannot_end_in_time_is_refused_at_its_start(tmp_path):
    detector(tmp_path / "det")
    recogniser(tmp_path / "rec", "a")
    (tmp_path / "det/model.yaml").write_text("batching: {max_wait_ms: 300}")  # So 1,000 pages take minutes.
    long = empty_pdf([(400, 99)] * 1000)
    with Server(tmp_path) as server:
        refusal = texts(server, long, timeout_ms=30_000)
        assert refusal["code"] == "too_large" and "with `pages`, or raise `timeout_ms`" in refusal["error"]
        assert server.metric("oarlock_batch_size_sum", model="det") < 40
        results = server.http.post("/ocr?pages=999-,7", content=long).json()["results"]
    assert [(page["page"], page["page_count"]) for page in results] == [(7, 1000), (999, 1000), (1000, 1000)]


@pytest.mark.parametrize("pages", ["0", "3-2", "1,,2", "one", "1 2", "2"])
def test_pages_that_are_no_range_of_the_file_are_refused(server, pages):
    assert texts(server, model="ocr", pages=pages)["code"] == "invalid_input"


def test_a_file_goes_to_each_task_worker_once(server):
    def written():
        return psutil.Process(server.process.pid).io_counters().write_chars

    padded = empty_pdf([(400, 9)] * 40).replace(b"\n", b"\n%" + bytes(20 << 20) + b"\n", 1)
    before = written()
    assert len(texts(server, padded, model="ocr")) == 40
    assert len(padded) < written() - before < 8 * len(padded)


def test_a_pipeline_of_ocr_has_the_deadline_of_the_automatic_one(tmp_path):
    pipeline(tmp_path / "named", "ocr: {detect: det, recognize: rec}")
    pipeline(tmp_path / "hurried", "ocr: {detect: det, recognize: rec}")
    (tmp_path / "hurried/model.yaml").write_text("timeout_ms: 60000")
    found = Scanner(tmp_path).scan()
    assert [found[name].sources[1].manifest.timeout_ms for name in ("named", "hurried")] == [300_000, 60_000]


def test_fifty_pages_need_the_memory_of_a_few(server):
    assert len(texts(server, empty_pdf([(595, 842)] * 6), model="ocr")) == 6
    before = sum(peak_bytes(server.process.pid).values())
    assert len(texts(server, empty_pdf([(595, 842)] * 50), model="ocr")) == 50
    assert (
        sum(peak_bytes(server.process.pid).values()) - before < 20 * 1190 * 1684 * 3
    )  # The pixels alone of twenty pages.


def test_the_automatic_pipeline_comes_and_goes_with_its_models(tmp_path):
    detector(tmp_path / "finder")
    with Server(tmp_path, "--poll-seconds", 0.05, env={"OARLOCK_ADMIN_KEY": "secret"}) as server:
        assert not server.models("ocr")
        recogniser(tmp_path / "latin", "a")
        wait_for(lambda: texts(server) == ["a"])

        assert server.http.post("/v2/repository/models/ocr/unload", headers=ADMIN).is_success
        assert texts(server, model="ocr")["code"] == "unavailable"
        assert server.http.post("/v2/repository/models/ocr/load", headers=ADMIN).is_success
        assert texts(server) == ["a"]

        recogniser(tmp_path / "greek", "b")
        wait_for(lambda: not server.models("ocr"))
        shutil.rmtree(tmp_path / "latin")
        wait_for(lambda: texts(server) == ["b"])

        scale(tmp_path / "ocr")
        wait_for(lambda: [entry["backend"] for entry in server.models("ocr")] == ["onnx"])
        shutil.rmtree(tmp_path / "ocr")
        wait_for(lambda: texts(server) == ["b"])


def test_the_run_command_reads_a_page_with_no_server(tmp_path):
    detector(tmp_path / "models/det")
    recogniser(tmp_path / "models/rec", "a")
    (tmp_path / "page.png").write_bytes(PAGE)
    command = [sys.executable, "-m", "oarlock", "run", tmp_path / "models", tmp_path / "page.png"]
    variables = {"PYTHONPATH": str(ROOT / "service"), "OARLOCK_CACHE_DIR": str(tmp_path / "cache")}
    assert (
        json.loads(subprocess.check_output(command, env=os.environ | variables))["results"][0]["text"] == "a"
    )


def test_it_loads_on_demand(tmp_path):
    detector(tmp_path / "det")
    recogniser(tmp_path / "rec", "a")
    with Server(tmp_path, "--load", "on-demand") as server:
        assert [entry["state"] for entry in server.models()] == ["idle"] * 3
        assert texts(server) == ["a"]


def test_a_request_keeps_its_versions_and_golden_cases_judge_new_ones(tmp_path):
    models = tmp_path / "models"
    detector(models / "det")
    recogniser(models / "rec/1", "a")
    recogniser(tmp_path / "2", "b")
    # Each page waits for its batch, so the document is still being read when the release comes.
    (models / "det/model.yaml").write_text("batching: {max_wait_ms: 150}")
    pipeline(models / "gated", "ocr: {detect: det, recognize: rec}")
    (models / "gated/golden").mkdir()
    (models / "gated/golden/bar.png").write_bytes(PAGE)
    (models / "gated/golden/bar.json").write_text(json.dumps({"results": [{"text": "a"}]}))
    with Server(models, "--poll-seconds", 0.05) as server, ThreadPoolExecutor() as caller:
        assert texts(server, model="gated") == ["a"]
        runs = server.metric("oarlock_batch_size_count", model="rec")
        long = caller.submit(texts, server, document([bars()] * 60, "TIFF"), model="ocr")
        wait_for(lambda: server.metric("oarlock_batch_size_count", model="rec") > runs)
        (tmp_path / "2").rename(models / "rec/2")
        wait_for(lambda: texts(server, model="ocr") == ["b"])
        assert not long.done()
        assert long.result() == ["a"] * 60
        assert "Golden case 'bar' fails" in server.model("gated")["error"]


def test_an_admitted_document_ends_however_many_of_its_lines_wait(tmp_path):
    detector(tmp_path / "det")
    recogniser(tmp_path / "rec", "a")
    (tmp_path / "rec/model.yaml").write_text("batching: {max_queue: 1, max_size: 1}")
    with Server(tmp_path, "--task-workers", 4) as server:
        reply = server.http.post("/ocr", content=document([bars(2)] * 12))
    assert [len(page["lines"]) for page in reply.json()["results"]] == [2] * 12
