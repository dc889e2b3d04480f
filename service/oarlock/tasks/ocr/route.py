"""POST /ocr."""

from pydantic import BaseModel, Field

from oarlock.tasks.routes import DRAWN, PICTURE_FILES, OfPicture, Route, TakesThreshold, Whole


class OcrOptions(TakesThreshold):
    page: Whole | None = Field(None, ge=1, description="With `Accept: image/png`, the page to draw, from 1.")


class ReadLine(BaseModel):
    text: str
    score: float
    polygon: list[list[float]]


class Read(OfPicture):
    text: str
    lines: list[ReadLine]


ROUTE = Route(
    "ocr",
    "Read the text of pictures and documents",
    "a pipeline.yaml that says `ocr: {detect: MODEL, recognize: MODEL}`",
    Read,
    PICTURE_FILES | {"application/pdf": "Pages."},
    OcrOptions,
    DRAWN,
)
