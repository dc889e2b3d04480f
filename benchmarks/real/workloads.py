"""The real models, and distinct inputs of the kind that each is used on."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tests.support import downloads

from benchmarks.text.embedding import sentences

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
    "rec": Workload("PP-OCR recogniser, 48 x 320", 16, _lines),
    "det": Workload("PP-OCR detector, 640 x 640", 4, _pages),
    "cls": Workload("PP-OCR direction classifier", 16, _lines_either_way_up),
    "minilm": Workload("MiniLM, tokens of mixed length", 32, _tokens, has_paddle_files=False),
}


def onnx_file(repository, name):
    return repository / name / "model.onnx"


def paddle_file(repository, name):
    return repository / f"{name}-paddle" / "model.pdmodel"


def lay_out(repository):
    """The files as they are published, with no `model.yaml`."""
    copies = {onnx_file(repository, "minilm"): downloads.minilm()}
    copies |= {onnx_file(repository, name): file for name, file in downloads.ppocr("onnx").items()}
    for name, graph in downloads.ppocr("paddle").items():
        for suffix in (".pdmodel", ".pdiparams"):
            copies[paddle_file(repository, name).with_suffix(suffix)] = graph.with_suffix(suffix)
    for copy, original in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, copy)
