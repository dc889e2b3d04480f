"""How much of a drawn page PP-OCRv6 reads right, beside rapidocr on the same weights, and what pages cost."""

import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

from tests.support import documents, ocr_models

from benchmarks.failure import BenchmarkError
from benchmarks.history import BEFORE_DOCUMENTS, earlier
from benchmarks.ocr.measurements import CLIENTS, PAGES, drawn_page, read_for
from benchmarks.ocr.servers import reader_of
from benchmarks.peer_environments import peer_environment
from benchmarks.rounds import race
from benchmarks.servers import PEER_SOURCES, oarlock
from benchmarks.wire import Request

SEEDS = (2, 3)
FULL_PAGE_ROWS, SHORT, LONG = 36, 15, 150


def measure():
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        scratch = Path(name)
        models = ocr_models.lay_out_v6(scratch / "v6", ("det", "rec", "layout", "table"))
        (models / "plain").mkdir()
        (models / "plain/pipeline.yaml").write_text(
            "ocr: {detect: PP-OCRv6_det_small, recognize: PP-OCRv6_rec_small}"
        )
        with oarlock(models) as server:
            figures = {"right": _accuracy(server, scratch), "exact_tables": _tables(server), **_costs(server)}
        return figures | {"scans": _against_before(scratch)}


def _read(server, file, query="model=plain"):
    return json.loads(
        server.client.call(Request(f"/ocr?{query}", {"Content-Type": "application/pdf"}, file))
    )["results"]


def _accuracy(server, scratch):
    """By kind, the share of characters that are right and in order."""
    sheets = {(kind, seed): documents.sheet(kind, seed, rows=8) for kind in documents.KINDS for seed in SEEDS}
    scans = {key: scratch / f"{at}.jpg" for at, key in enumerate(sheets)}
    for key, file in scans.items():
        file.write_bytes(sheets[key].as_scan())
    command = [
        peer_environment("rapidocr") / "bin/python",
        PEER_SOURCES / "rapidocr_pages.py",
        *scans.values(),
    ]
    theirs = dict(zip(sheets, json.loads(subprocess.check_output(command)), strict=True))
    right = {kind: dict.fromkeys(("pdf", "scan", "rapidocr"), 0) for kind in documents.KINDS}
    for key, page in sheets.items():
        files = {"pdf": page.as_pdf(), "scan": scans[key].read_bytes()}
        read = {form: [_read(server, file)[0]["text"]] for form, file in files.items()}
        for form, lines in (read | {"rapidocr": theirs[key]}).items():
            right[key[0]][form] += documents.share_right(lines, page.lines) / len(SEEDS)
    return right


def _tables(server):
    """How many are exact, and of how many."""
    exact = []
    for page in (documents.sheet("table", seed) for seed in range(2, 6)):
        for file in (page.as_pdf(), page.as_scan()):
            html = "".join(block.get("html", "") for block in _read(server, file, "model=ocr")[0]["blocks"])
            exact.append(
                [re.findall("<td>(.*?)</td>", row) for row in html.split("</tr>")[:-1]] == page.cells
            )
    return [sum(exact), len(exact)]


def _costs(server):
    """Of full pages in one PDF: seconds a page, and the highest PSS while it is read."""
    pages = [documents.sheet("one column", seed, FULL_PAGE_ROWS) for seed in range(LONG)]

    def cost(count, query=""):
        file, looks = documents.pdf([page.content for page in pages[:count]]), []
        with ThreadPoolExecutor(1) as client:
            started = time.perf_counter()
            reading = client.submit(lambda: (_read(server, file, f"model=plain{query}"), time.perf_counter()))
            while not reading.done():
                looks.append(server.pss_mib())
                time.sleep(0.5)
        results, ended = reading.result()
        if (
            min(documents.share_right([a["text"]], b.lines) for a, b in zip(results, pages, strict=False))
            < 0.98
        ):
            raise BenchmarkError("it misread a page")
        return {"seconds_a_page": (ended - started) / len(results), "mib": max(looks)}

    cost(CLIENTS)
    return {"short": cost(SHORT), "long": cost(LONG), "as_pictures": cost(2, "&text_layer=false")}


def _against_before(scratch):
    folder, pages = ocr_models.lay_out(scratch / "v4"), [drawn_page(number) for number in range(PAGES)]
    with oarlock(folder) as now, earlier(BEFORE_DOCUMENTS, folder) as before:
        servers = {"now": reader_of(now), "before": reader_of(before)}
        return race({name: partial(read_for, servers, name, pages, count(), CLIENTS) for name in servers})
