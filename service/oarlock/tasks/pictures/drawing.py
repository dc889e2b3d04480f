"""Results drawn on their pictures, and pictures to try a model with. Import this on first use."""

from colorsys import hsv_to_rgb
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oarlock.codecs.images import read_rgb
from oarlock.codecs.run_lengths import decode_mask
from oarlock.spec.limits import Limit

_GOLDEN_TURN = 0.618034  # Stepping the hue by this keeps neighbouring classes far apart in colour.
_LONGEST_CAPTION = 60
_LEAST_KEYPOINT_SCORE = 0.5


def draw_objects(data: bytes, objects: list[dict[str, Any]], limit: Limit) -> bytes:
    picture = Image.fromarray(read_rgb(data, limit))
    for found in reversed(objects):  # The best ends up on top.
        if "mask" in found:
            picture.paste(
                _colour(found["index"]), mask=Image.fromarray(decode_mask(found["mask"]) * np.uint8(128))
            )
    captions = _Captions(picture)
    for found in reversed(objects):
        left, top, right, bottom = found["box"]
        colour, width = _colour(found["index"]), captions.height // 6
        outline = found.get("polygon") or [(left, top), (right, top), (right, bottom), (left, bottom)]
        captions.pen.line([tuple(point) for point in outline * 2][:6], colour, width, "curve")
        for x, y, score in found.get("keypoints", ()):
            if score >= _LEAST_KEYPOINT_SCORE:
                captions.pen.circle((x, y), width * 1.5, colour, "black")
        captions.write(left, top - captions.height, f"{found['label']} {found['score']:.2f}", colour)
    return _png(picture)


def draw_mask(data: bytes, mask_file: bytes, labels: list[dict[str, Any]], limit: Limit) -> bytes:
    mask = np.asarray(Image.open(BytesIO(mask_file), formats=["PNG"]))
    palette = np.array([_colour(index) for index in range(int(mask.max()) + 1)], np.uint8)
    picture = Image.blend(Image.fromarray(read_rgb(data, limit)), Image.fromarray(palette[mask]), 0.5)
    captions = _Captions(picture)
    for row, found in enumerate(labels[: picture.height // captions.height // 3]):
        captions.write(0, row * captions.height, found["label"], _colour(found["index"]))
    return _png(picture)


def sample_pictures() -> list[bytes]:
    """Shapes on plain ground, unlike in colour and brightness.

    Most networks take sides that are multiples of 32, and a square is the cheapest for one that keeps ratios.
    """
    files: list[bytes] = []
    for ground, ink in (("black", "white"), ("skyblue", "firebrick"), ("white", "green")):
        picture = Image.new("RGB", (96, 96), ground)
        pen, shift = ImageDraw.Draw(picture), 8 * len(files)
        pen.ellipse((24 - shift, 14, 72 - shift, 82), outline=ink, width=9 + shift // 2)
        if files:
            pen.rectangle((60, 50 + shift, 90, 90), fill="gold")
        files.append(_png(picture))
    return files


class _Captions:
    def __init__(self, picture: Image.Image) -> None:
        self.pen = ImageDraw.Draw(picture)
        self.height = max(min(picture.size) // 30, 13)
        self._font = ImageFont.load_default(self.height * 0.8)

    def write(self, left: float, top: float, text: str, ground: tuple[int, ...]) -> None:
        text, left, top = " ".join(text.split())[:_LONGEST_CAPTION], max(left, 0), max(top, 0)
        self.pen.rectangle((left, top, left + self._font.getlength(text) + 4, top + self.height), ground)
        self.pen.text((left + 2, top), text, "black", self._font)


def _colour(index: int) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.65, 1))


def _png(picture: Image.Image) -> bytes:
    file = BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
