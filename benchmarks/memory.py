"""What OCR's three models hold after many pages of new sizes, and how long they take to start again."""

import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from PIL import Image, ImageDraw, ImageFont
from tests.support import ocr_models, ocr_pages

from benchmarks.failure import BenchmarkError, each_or_its_error
from benchmarks.models import build_model
from benchmarks.rounds import ROUNDS
from benchmarks.servers import oarlock, tune
from benchmarks.wire import Request

PAGES, LINES, CLIENTS = 500, 2, 4
_PAGES_A_LOOK = 5


def measure():
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        scratch, launches = Path(name), {}
        for kind in ("onnx", "paddle"):
            folder = ocr_models.lay_out(scratch / kind, kind, ("det", "rec", "cls"))
            launches[kind] = partial(oarlock, folder, cache=scratch / "cache")
            launches[f"{kind}, tuned"] = partial(oarlock, folder, cache=tune(folder))
        pages = list(map(_page, range(PAGES)))
        figures = each_or_its_error({name: partial(_memory, each, pages) for name, each in launches.items()})
        launches["tiny"] = partial(oarlock, build_model("tiny", scratch).folder, cache=scratch / "cache")
        starts = [{name: _ready_seconds(each) for name, each in launches.items()} for _ in range(ROUNDS)]
    return figures | {"restart_s": {name: median(each[name] for each in starts) for name in launches}}


def _page(number):
    """Its size and the lengths of its lines are its own."""
    chance = random.Random(number)
    page = Image.new("RGB", (chance.randrange(400, 1300), chance.randrange(400, 1800)), "white")
    text = "\n".join(line[: chance.randrange(8, 60)] for line in ocr_pages.random_lines(number)[:LINES])
    ImageDraw.Draw(page).text(
        (20, 20), text, "black", ImageFont.load_default(chance.randrange(18, 30)), spacing=25
    )
    return ocr_pages.saved(page)


def _memory(launch, pages):
    """Under load, as the median of many looks in each fifth of the pages, and as the highest of all."""
    with launch() as server, ThreadPoolExecutor(CLIENTS) as clients:

        def read(page):
            reply = json.loads(server.client.call(Request("/ocr", {"Content-Type": "image/png"}, page)))
            if len(reply["results"][0]["lines"]) < LINES:
                raise BenchmarkError(f"it missed a line: {reply}")

        looks = [
            server.pss_mib() for at, _ in enumerate(clients.map(read, pages), 1) if not at % _PAGES_A_LOOK
        ]
    fifth = len(looks) // 5
    figures = {
        "pss_mib": [median(looks[at : at + fifth]) for at in range(0, len(looks), fifth)],
        "most_mib": max(looks),
    }
    print(f"  {figures}", flush=True)
    return figures


def _ready_seconds(launch):
    with launch() as server:
        return time.perf_counter() - server.started
