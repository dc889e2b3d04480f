"""Pages a second with four clients, and the latency of small requests beside 12-megapixel photos."""

import contextlib
import difflib
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import orjson
from tests.support import ocr_models, ocr_pages

from benchmarks.failure import BenchmarkError, blaming
from benchmarks.models import INPUT, build_model
from benchmarks.ocr.servers import JSON, oarlock, ocr_body, paddlex, texts
from benchmarks.rounds import take_turns
from benchmarks.servers import tune
from benchmarks.wire import Request

CLIENTS = 4
PAGES_A_ROUND, ROUNDS = 6, 2
PHOTO_SECONDS = 6
_PROBE_PAUSE_SECONDS = 0.005
_LEAST_LIKENESS = 0.97  # Two right answers may differ in their spaces, and in a doubtful character.


def measure():
    """`oarlock` serves the very Paddle files that PaddleX does, and `oarlock-onnx` those weights as ONNX."""
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch, contextlib.ExitStack() as stack:
        as_paddle, as_onnx = (ocr_models.lay_out(Path(scratch) / kind, kind) for kind in ("paddle", "onnx"))
        small = build_model("tiny", as_onnx)
        # Tuning is over before any server starts.
        launches = {
            "paddlex": paddlex(as_paddle),
            "oarlock": oarlock(as_paddle, tune(as_paddle)),
            "oarlock-onnx": oarlock(as_onnx, tune(as_onnx)),
        }
        servers = {name: stack.enter_context(launch) for name, launch in launches.items()}
        likeness = _compare_answers(servers)
        turns = [({"server": name}, partial(_round, server, count(1))) for name, server in servers.items()]
        runs = list(take_turns(turns, ROUNDS))
        beside_photos = _beside_photos(servers["oarlock-onnx"], small)
    rates = {name: [run["pages_per_second"] for run in runs if run["server"] == name] for name in servers}
    return {
        "clients": CLIENTS,
        "likeness_to_paddlex": likeness,
        "runs": runs,
        "pages_per_second": {name: statistics.median(own) for name, own in rates.items()},
        "ratio_to_paddlex": {
            name: statistics.median(ours / theirs for ours, theirs in zip(own, rates["paddlex"], strict=True))
            for name, own in rates.items()
            if name != "paddlex"
        },
        "beside_photos": beside_photos,
    }


def _pages(round_number, pages):
    """A round's pages are the same for every server, and no server sees one twice."""
    lines = [ocr_pages.random_lines(round_number * PAGES_A_ROUND + page) for page in range(pages)]
    return lines, [ocr_body(ocr_pages.saved(ocr_pages.a4(own))) for own in lines]


def _read_all(server, bodies):
    with ThreadPoolExecutor(CLIENTS) as clients:
        return [texts(result)[0] for result in clients.map(server.read, bodies)]


def _likeness(pages, expected):
    """Of the least alike page."""
    pairs = zip(pages, expected, strict=True)
    least = min(difflib.SequenceMatcher(None, "\n".join(a), "\n".join(b), False).ratio() for a, b in pairs)
    if least < _LEAST_LIKENESS:
        raise BenchmarkError(f"it read {pages}, where {expected} is right")
    return least


def _compare_answers(servers):
    """This also warms the servers up."""
    bodies, answers, likeness = _pages(0, CLIENTS)[1], {}, {}
    for name, server in servers.items():
        with blaming(name):
            server.wait_until_ready()
            answers[name] = _read_all(server, bodies)
            if name != "paddlex":
                likeness[name] = _likeness(answers[name], answers["paddlex"])
    return likeness


def _round(server, round_numbers):
    lines, bodies = _pages(next(round_numbers), PAGES_A_ROUND)
    started = time.perf_counter()
    pages = _read_all(server, bodies)
    seconds = time.perf_counter() - started
    return {"pages_per_second": len(bodies) / seconds, "likeness_to_drawn_text": _likeness(pages, lines)}


def _beside_photos(server, small):
    photo = Request("/ocr", {"Content-Type": "image/jpeg"}, ocr_pages.photo())
    tensors = {"model": small.name, "inputs": {INPUT: small.sample(0).tolist()}}
    probes = {
        "healthz": Request("/healthz", {}, b""),
        "small_model": Request("/predict", JSON, orjson.dumps(tensors)),
    }
    end = time.perf_counter() + PHOTO_SECONDS

    def repeat(request, pause=0.0):
        waits = []
        while (started := time.perf_counter()) < end:
            server.client.call(request)
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(pause)
        return waits

    with ThreadPoolExecutor(CLIENTS + len(probes)) as clients:
        readers = [clients.submit(repeat, photo) for _ in range(CLIENTS)]
        probing = {
            name: clients.submit(repeat, probe, _PROBE_PAUSE_SECONDS) for name, probe in probes.items()
        }
    figures = {"photos": sum(len(reader.result()) for reader in readers)}
    for name, waits in probing.items():
        figures[f"{name}_requests"] = len(waits.result())
        figures[f"{name}_p99_ms"] = float(np.percentile(waits.result(), 99))
    return figures
