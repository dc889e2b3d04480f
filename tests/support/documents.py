"""Seeded pages with known text, as real PDFs and as scans of those."""

import difflib
import io
import random
import textwrap
from dataclasses import dataclass, field
from math import cos, radians, sin

import numpy as np
import pypdfium2
from PIL import Image

A4 = (595, 842)
KINDS = ("one column", "two columns", "three columns", "table", "small print", "turned", "skewed")
HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"
_FONTS = "".join(
    f"/{key}{HELVETICA.replace('Helvetica', name)}"
    for key, name in (("T", "Times-Roman"), ("B", "Helvetica-Bold"))
)
_WORDS = (
    "the a of and to in on with for from after before river boat crew harbour morning tide engine market "
    "letter garden window doctor station winter coffee village bridge teacher question price carries opens "
    "finds repairs watches crosses explains quickly never quiet narrow wooden expensive northern journey"
)


def stream(content, keys=""):
    return f"<<{keys}/Length {len(content)}>>\nstream\n{content}\nendstream"


def pdf(contents, size=A4, font=HELVETICA, page="", catalog="", resources="", more=()):
    """A page for each content. /F is `font`, /T is Times and /B is bold. `more` are objects 4 and on."""
    first = 4 + len(more)
    kids = " ".join(f"{first + 2 * at} 0 R" for at in range(len(contents)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(contents)}>>",
    ]
    objects += [font, *more]
    for content in contents:
        keys = f"/MediaBox[0 0 {size[0]} {size[1]}]/Resources<</Font<</F 3 0 R{_FONTS}>>{resources}>>{page}"
        objects += [f"<</Type/Page/Parent 2 0 R{keys}/Contents {len(objects) + 2} 0 R>>", stream(content)]
    data, table = "%PDF-1.7\n", ""
    for number, body in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{body}\nendobj\n"
    count = len(objects) + 1
    end = f"xref\n0 {count}\n0000000000 65535 f \n{table}trailer\n<</Size {count}/Root 1 0 R>>\n"
    return f"{data}{end}startxref\n{len(data)}\n%%EOF\n".encode("latin-1")


def typeset(x, y, text, points=12, font="F"):
    return f"BT /{font} {points} Tf {x:.2f} {y:.2f} Td ({text}) Tj ET\n"


def picture_of(file, dpi=150):
    return pypdfium2.PdfDocument(file)[0].render(scale=dpi / 72).to_pil().convert("RGB")


@dataclass
class Sheet:
    """A page that is being written, from the top down."""

    chance: random.Random
    content: str = ""
    lines: list[str] = field(default_factory=list)
    cells: list[list[str]] = field(default_factory=list)
    rotation: int = 0
    dpi: int = 200
    y: float = 780

    def words(self, count):
        words = self.chance.choices(_WORDS.split(), k=count)
        return " ".join(words).capitalize()

    def write(self, x, y, text, points, font="F"):
        self.content += typeset(x, y, text, points, font)
        self.lines.append(text)

    def heading(self, points=18):
        self.write(self.chance.choice([56, 190]), self.y, self.words(4), points, "B")
        self.y -= 1.7 * points

    def prose(self, columns, rows, points=10):
        pitch, font = (487 + 20) / columns, self.chance.choice("FT")
        width = int((pitch - 20) / points / (0.49 if font == "F" else 0.44))
        for column in range(columns):
            text = " ".join(
                f"{self.words(self.chance.randint(6, 14))} {self.chance.randint(2, 9999)}." for _ in range(60)
            )
            for row, line in enumerate(textwrap.wrap(text, width)[:rows]):
                self.write(56 + column * pitch, self.y - row * 1.3 * points, line, points, font)
        self.y -= (rows + 2) * 1.3 * points

    def table(self, rows=6):
        self.cells = [["Item", "Berth", "Days", "Price"]]
        for _ in range(rows - 1):
            numbers = self.chance.randint(10, 999), self.chance.randint(2, 9), self.chance.uniform(5, 900)
            self.cells.append([self.words(2), f"B{numbers[0]}", str(numbers[1]), f"{numbers[2]:.2f}"])
        edges = [56, 236, 336, 436, 540]
        for number, row in enumerate(self.cells):
            for left, right, cell in zip(edges, edges[1:], row, strict=False):
                self.content += f"0.6 w {left} {self.y - 12} {right - left} 24 re S\n"
                self.write(left + 8, self.y - 4, cell, 11, "F" if number else "B")
            self.y -= 24
        self.y -= 20

    def as_pdf(self):
        return pdf([self.content], page=f"/Rotate {self.rotation}")

    def as_scan(self):
        """With grain, on grey paper, as a JPEG."""
        grey = np.asarray(picture_of(self.as_pdf(), self.dpi).convert("L")) * 0.85 + 20
        grainy = grey + np.random.default_rng(len(self.content)).normal(0, 4, grey.shape)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=80)
        return file.getvalue()


def sheet(kind, seed, rows=12):
    """`rows` is the length of a column."""
    page = Sheet(random.Random(f"{kind} {seed}"))
    page.heading()
    if kind == "table":
        page.prose(1, 3)
        page.table()
        page.prose(1, 3)
    elif kind == "small print":
        page.dpi = 300
        page.prose(1, 2)
        page.prose(2, rows, points=5)
    else:
        columns = {"one column": 1, "three columns": 3}.get(kind, 2)
        page.prose(columns, rows)
        page.heading(14)
        page.prose(columns, max(rows // 3, 3))
    if kind == "turned":
        page.rotation = 90 * (1 + seed % 3)
    if kind == "skewed":
        angle = radians(page.chance.uniform(1.5, 4) * (-1) ** seed)
        across, up = cos(angle), sin(angle)
        shift = 297 - 297 * across + 620 * up, 620 - 297 * up - 620 * across
        page.content = (
            f"{across:.5f} {up:.5f} {-up:.5f} {across:.5f} {shift[0]:.2f} {shift[1]:.2f} cm\n{page.content}"
        )
    return page


def share_right(read, drawn):
    """Of the characters, spaces too, those that are right and in order. One too many counts as wrong."""
    read, drawn = (" ".join(" ".join(lines).split()) for lines in (read, drawn))
    same = sum(
        block.size for block in difflib.SequenceMatcher(None, read, drawn, False).get_matching_blocks()
    )
    return same / max(len(read), len(drawn))
