"""examples/ocr.py on the real PP-OCR models, with the model.yaml files that the manual shows."""

import os
import re
import shutil
import subprocess
import sys

from PIL import Image, ImageDraw, ImageFont

from support import downloads
from support.server import ROOT


def test_printed_text_is_read_back(tmp_path):
    manual, graphs = (ROOT / "docs/images.md").read_text(), downloads.ppocr("paddle")
    for name in ("det", "rec"):
        shutil.copytree(graphs[name].parent, tmp_path / "ppocr" / name)
        settings = re.search(rf"# {name}/model.yaml\n(.*?)```", manual, re.DOTALL)[1]
        (tmp_path / "ppocr" / name / "model.yaml").write_text(settings)
    shutil.copy(next(graphs["rec"].parents[2].rglob("ppocr_keys_v1.txt")), tmp_path / "ppocr/rec")

    page = Image.new("RGB", (700, 170), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(36)
    draw.text((30, 25), "The ferry leaves at 10:45", "black", font)
    draw.text((30, 102), "Tickets", "navy", font)
    draw.text((480, 98), "2866", "navy", font)
    page.save(tmp_path / "page.jpg")

    command = [sys.executable, ROOT / "examples/ocr.py", tmp_path / "ppocr", tmp_path / "page.jpg"]
    variables = {"PYTHONPATH": str(ROOT / "service"), "OARLOCK_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert printed.splitlines() == ["The ferry leaves at 10:45", "Tickets 2866"]
