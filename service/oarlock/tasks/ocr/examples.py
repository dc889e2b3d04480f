"""Small pictures of text, drawn when they are asked for."""

from io import BytesIO

from oarlock.tasks.items import Picture


def example_pages() -> list[Picture]:
    return [_drawn("Departure\n10:45", (256, 128)), _drawn("Pier 7", (160, 64))]


def example_lines() -> list[Picture]:
    return [_drawn("Departure", (240, 56)), _drawn("The ferry leaves at 10:45", (440, 56))]


def _drawn(text: str, size: tuple[int, int]) -> Picture:
    from PIL import Image, ImageDraw, ImageFont

    picture, file = Image.new("L", size, "white"), BytesIO()
    middle = (size[0] / 2, size[1] / 2)
    ImageDraw.Draw(picture).text(middle, text, "black", ImageFont.load_default(32), "mm", spacing=20)
    picture.save(file, "PNG")
    return Picture(file.getvalue())
