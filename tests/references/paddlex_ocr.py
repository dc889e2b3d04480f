"""Compare OCR with PaddleX's on the drawn pages: `python -m tests.references.paddlex_ocr`.

Both servers read the same Paddle files at the same detection size, without and with line orientation.
It fails where Oarlock gets more characters wrong, a box is off by over a pixel, or a reply has other keys.
"""

import contextlib
import difflib
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.ocr.servers import ocr_body, paddlex, reader_of, texts
from benchmarks.servers import oarlock
from tests.support import ocr_models, ocr_pages


def wrong_characters(pages, drawn):
    """A line that is out of order counts too."""
    read, right = ("\f".join("\n".join(lines) for lines in document) for document in (pages, drawn))
    changes = difflib.SequenceMatcher(None, read, right, False).get_opcodes()
    return sum(max(b - a, d - c) for kind, a, b, c, d in changes if kind != "equal")


def box_distance(ours, theirs):
    """The farthest that a corner of one of their boxes is from that of our nearest box."""
    distances = [0]
    for own, other in zip(ours["ocrResults"], theirs["ocrResults"], strict=True):
        own, other = (np.array(page["prunedResult"]["dt_polys"]) for page in (own, other))
        if len(own) != len(other):
            return np.inf
        distances += [np.abs(own - box).max(axis=(1, 2)).min() for box in other]
    return max(distances)


def keys(value):
    if isinstance(value, dict):
        return {key: keys(inner) for key, inner in value.items()}
    return [keys(inner) for inner in value if isinstance(inner, dict)] if isinstance(value, list) else None


def compare(repository):
    with contextlib.ExitStack() as stack:
        servers = [
            reader_of(stack.enter_context(oarlock(repository))),
            stack.enter_context(paddlex(repository)),
        ]
        for name, (make, drawn) in ocr_pages.cases().items():
            for orient in (False, True) if name != "upside down" else (True,):
                body = ocr_body(make(), useTextlineOrientation=orient)
                ours, theirs = (server.read(body) for server in servers)
                wrong = [wrong_characters(texts(result), drawn) for result in (ours, theirs)]
                distance = box_distance(ours, theirs)
                same_form = keys(ours) == keys(theirs) and ours["dataInfo"] == theirs["dataInfo"]
                print(
                    f"{name}{', oriented' * orient}: wrong characters {wrong[0]} (PaddleX {wrong[1]}), "
                    f"boxes within {distance} px, {'same' if same_form else 'OTHER'} keys",
                    flush=True,
                )
                yield wrong[0] <= wrong[1] and distance <= 1 and same_form


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        models = ocr_models.lay_out(Path(scratch) / "ppocr", "paddle", ("det", "rec", "cls"))
        ocr_models.write_settings(models / "cls", ocr_models.orienter_as_classifier_settings())
        sys.exit(not all(list(compare(models))))
