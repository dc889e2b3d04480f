"""The real models, and distinct inputs of the kind that each is used on."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tests.support import downloads, ocr_models

from benchmarks.text.embedding import minilm_folder, sentences

_INK, _LINE_HEIGHT = 30, 48


@dataclass(frozen=True)
class Workload:
    title: str
    connections: int
    samples: Callable[[int], list[dict[str, np.ndarray]]]
    has_paddle_files: bool = True


def _picture(lines, width, height, size):
    """Lines of text as PP-OCR takes them: `[1, 3, height, width]`, from -1 to 1."""
    picture = Image.new("RGB", (width, height), (245, 240, 230))
    ImageDraw.Draw(picture).text(
        (4, 4), "\n".join(lines), (_INK,) * 3, ImageFont.load_default(size), spacing=size
    )
    return np.ascontiguousarray(np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 127.5 - 1)


def _lines(count, width=320):
    texts = enumerate(islice(sentences("lines"), count))
    return [{"x": _picture([f"{number} {text}"], width, _LINE_HEIGHT, 32)} for number, text in texts]


def _lines_either_way_up(count):
    lines = _lines(count, 192)
    return [{"x": line["x"][..., ::-1, ::-1].copy()} if at % 2 else line for at, line in enumerate(lines)]


def _pages(count):
    return [{"x": _picture(list(islice(sentences(page), 14)), 640, 640, 22)} for page in range(count)]


def _tokens(count):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(downloads.minilm("tokenizer.json")))
    tokenizer.no_padding()
    rows = (np.array([tokenizer.encode(text).ids], np.int64) for text in islice(sentences("tokens"), count))
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in rows
    ]


WORKLOADS = {
    "rec": Workload("PP-OCR recogniser", 16, _lines),
    "det": Workload("PP-OCR detector", 4, _pages),
    "cls": Workload("PP-OCR classifier", 16, _lines_either_way_up),
    "minilm": Workload("MiniLM", 32, _tokens, has_paddle_files=False),
}


def lay_out(scratch):
    """A repository of ONNX files and one of Paddle's, as the OCR and text parts have them."""
    for backend in ("onnx", "paddle"):
        ocr_models.lay_out(scratch / backend, backend, ("det", "rec", "cls"))
    minilm_folder(scratch / "onnx" / "minilm", "")
    return scratch / "onnx", scratch / "paddle"
