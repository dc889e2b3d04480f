"""POST /ocr."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from oarlock.tasks.ocr.settings import page_ranges
from oarlock.tasks.ocr.writing import as_markdown, as_text
from oarlock.tasks.routes import DRAWN, PICTURE_FILES, OfPicture, Route, TakesThreshold, Whole


def _as_text(value: Any) -> Any:
    """In JSON, `3` and `false` need no quotes."""
    return str(value).lower() if isinstance(value, int) else value


def _checked(pages: str) -> str:
    page_ranges(pages)
    return pages


class OcrOptions(TakesThreshold):
    pages: Annotated[Annotated[str, AfterValidator(_checked)] | None, BeforeValidator(_as_text)] = Field(
        None, description="The pages to read, from 1, such as `1-20,31`.", examples=["1"]
    )
    text_layer: Annotated[Literal["auto", "false"], BeforeValidator(_as_text)] = Field(
        "auto",
        description="With false, a PDF's own text is not used, and every page is read from its picture.",
    )
    page: Whole | None = Field(None, ge=1, description="With `Accept: image/png`, the page to draw, from 1.")


class ReadLine(BaseModel):
    text: str
    score: float
    polygon: list[list[float]]
    source: Literal["ocr", "text"] = Field(description="Read from the picture, or the PDF's own text.")


class ReadBlock(BaseModel):
    label: str
    box: list[float]
    lines: list[int] = Field(description="Places in the page's `lines`.")
    html: str | None = Field(None, description="Of a table whose structure was read.")


class ReadPage(OfPicture):
    page: int = Field(description="From 1.")
    page_count: int = Field(description="Of the file.")
    rotation: Literal[0, 90, 180, 270] = Field(description="How far the page was found turned clockwise.")
    text: str
    lines: list[ReadLine]
    blocks: list[ReadBlock]


ROUTE = Route(
    "ocr",
    "Read the text of pictures and documents",
    "a pipeline.yaml that says `ocr: {detect: MODEL, recognize: MODEL}`",
    ReadPage,
    PICTURE_FILES | {"application/pdf": "Pages."},
    OcrOptions,
    DRAWN
    | {"text/plain": "The whole document's lines.", "text/markdown": "Its headings, paragraphs and tables."},
    {"text/plain": as_text, "text/markdown": as_markdown},
)
