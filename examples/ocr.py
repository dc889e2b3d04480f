"""Print the text in a picture, read by PP-OCR's detection and recognition models.

FOLDER holds det/ and rec/, each with a model and the model.yaml that docs/images.md shows, and rec/ also
holds the model's list of characters. The server prepares every image. This script only cuts out the lines
that were found and turns scores into characters. It reads upright, level text.

Needs: Oarlock installed.
"""

import argparse
import io
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
import yaml
from PIL import Image, ImageOps
from scipy import ndimage

import oarlock
from oarlock.errors import Unavailable

TEXT_SCORE = 0.3  # A pixel above this is text.
BOX_SCORE = 0.5  # A patch whose mean is below this is noise.
UNSHRINK = 1.6  # The detector marks only the core of a line.

Box = tuple[int, int, int, int]


def read_characters(folder: Path) -> list[str]:
    """Class 0 is the blank that parts repeated characters, and the last class is a space."""
    lists = sorted(folder.glob("*.txt"))
    if len(lists) == 1:
        characters = lists[0].read_text("utf-8").removesuffix("\n").split("\n")
    elif (folder / "inference.yml").exists():
        characters = yaml.safe_load((folder / "inference.yml").read_bytes())["PostProcess"]["character_dict"]
    else:
        sys.exit(f"{folder} needs the model's characters: one .txt file with one a line, or inference.yml.")
    return ["", *characters, " "]


def find_boxes(scores: np.ndarray, width: int, height: int) -> list[Box]:
    """Left, top, right and bottom of each piece of text, in the picture's own pixels."""
    labels, _ = ndimage.label(scores > TEXT_SCORE)
    across, down = width / scores.shape[1], height / scores.shape[0]
    boxes = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        tall, wide = rows.stop - rows.start, columns.stop - columns.start
        if min(tall, wide) < 3 or scores[rows, columns][labels[rows, columns] == label].mean() < BOX_SCORE:
            continue
        margin = UNSHRINK * tall * wide / (2 * (tall + wide))
        left, right = max((columns.start - margin) * across, 0), min((columns.stop + margin) * across, width)
        top, bottom = max((rows.start - margin) * down, 0), min((rows.stop + margin) * down, height)
        boxes.append((int(left), int(top), int(np.ceil(right)), int(np.ceil(bottom))))
    return boxes


def in_lines(boxes: list[Box]) -> list[list[Box]]:
    """From top to bottom, and each line from left to right."""
    lines: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box[1] + box[3]):
        if lines and (box[1] + box[3]) / 2 < lines[-1][0][3]:
            lines[-1].append(box)
        else:
            lines.append([box])
    return [sorted(line) for line in lines]


def recognise(client: oarlock.Client, crop: Image.Image, characters: list[str]) -> str:
    file = io.BytesIO()
    crop.save(file, "PNG")
    [scores] = client.predict("rec", file.getvalue()).values()
    if scores.shape[2] not in (len(characters), len(characters) - 1):
        sys.exit(
            f"rec scores {scores.shape[2]} classes, which does not fit its list of {len(characters) - 2}."
        )
    best = scores[0].argmax(axis=1)
    return "".join(characters[index] for index in best[np.diff(best, prepend=0) != 0]).strip()


def read_text(client: oarlock.Client, path: Path, characters: list[str]) -> list[str]:
    [scores] = client.predict("det", path).values()
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)  # The server turned it upright too.
    if picture.mode == "CMYK":
        picture = picture.convert("RGB")
    lines = in_lines(find_boxes(scores[0, 0], *picture.size))
    with ThreadPoolExecutor(4) as pool:
        pieces = [
            [pool.submit(recognise, client, picture.crop(box), characters) for box in line] for line in lines
        ]
    return [text for line in pieces if (text := " ".join(piece.result() for piece in line).strip())]


@contextmanager
def serving(folder: Path):
    """The URL of a server on the folder, once its models have loaded or failed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "oarlock", "serve", folder, "--host", "127.0.0.1", "--port", str(port)]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, "--log-level", "error"], stdout=subprocess.DEVNULL) as server:
        try:
            with oarlock.Client(url, retries=0) as client:
                while not has_loaded(client):
                    if server.poll() is not None:
                        sys.exit("The server did not start.")
                    time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def has_loaded(client: oarlock.Client) -> bool:
    with suppress(Unavailable):
        states = [model["state"] for model in client.models()]
        return bool(states) and "loading" not in states
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds det/ and rec/")
    parser.add_argument("picture", type=Path, help="a JPEG, PNG or WebP file")
    parser.add_argument("--url", help="a server that already serves the folder; without it, one is started")
    args = parser.parse_args()
    for path in (args.folder / "det" / "model.yaml", args.folder / "rec" / "model.yaml", args.picture):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    characters = read_characters(args.folder / "rec")
    try:
        with (
            nullcontext(args.url) if args.url else serving(args.folder) as url,
            oarlock.Client(url) as client,
        ):
            for line in read_text(client, args.picture, characters):
                print(line)
    except oarlock.OarlockError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
