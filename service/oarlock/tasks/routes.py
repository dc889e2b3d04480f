"""What a task declares of its route, and the routes that tasks of several kinds share.

The handler, the checks of a request and OpenAPI all follow from a `Route`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from oarlock.codecs.raw import whole_as_int

Whole = Annotated[int, BeforeValidator(whole_as_int)]

PICTURE_FILES = {f"image/{kind}": "One picture." for kind in ("png", "jpeg", "webp", "tiff", "avif", "heic")}
TEXT_FILES = {"text/plain": "One text."}
DRAWN = {"image/png": "The picture with the result drawn on it."}


class TakesText(BaseModel):
    truncate: bool = Field(True, description="With false, text that is too long is refused and not cut.")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class MayMark(BaseModel):
    on_error: Literal["fail", "mark"] = Field(
        "fail",
        description="With mark, what cannot be answered gets an error as its result, and the rest go on.",
    )


class TakesRows(MayMark):
    keep: Annotated[list[str] | None, BeforeValidator(_as_list)] = Field(
        None,
        description="Columns to copy into each row's `kept`, parted by commas. `*` is all of a CSV file's.",
    )
    match: Literal["name", "position"] = Field(
        "name", description="With position, a matrix without names takes a table's columns in their order."
    )


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    summary: str
    needs: str
    """What a model must have for it, to end the sentence "... which needs"."""
    result: Any
    """The type of one item's result."""
    files: Mapping[str, str]
    """The media types of the bodies that it takes besides JSON and forms, each with what it holds."""
    options: type[BaseModel] = MayMark
    """Those that `Options` has no field for reach the task in `Options.own`."""
    file_replies: Mapping[str, str] = field(default_factory=dict)
    """The media types that it answers in besides JSON, each with what it holds."""
    text_writers: Mapping[str, Callable[[Sequence[Any]], bytes]] = field(default_factory=dict)
    """For those that are text: what writes one item's results. A file's pages are joined by a blank line."""


class TakesThreshold(MayMark):
    threshold: float | None = Field(
        None, ge=0, le=1, description="The least score. The default is the export's."
    )


class DetectOptions(TakesThreshold):
    iou: float | None = Field(None, ge=0, le=1, description="The overlap for NMS, where the graph has none.")


class ClassifyOptions(TakesText, TakesRows):
    top_k: Whole = Field(5, ge=1, description="How many labels to give for each item.")


class EmbedOptions(MayMark, TakesText):
    top_words: Whole = Field(
        0, ge=0, le=1000, description="How many of a sparse vector's heaviest to spell out."
    )
    prompt: str | None = Field(None, description="The name of a prompt that the export defines.")


class OfRow(BaseModel):
    row: int | None = Field(None, description="For rows: as a spreadsheet numbers it, or its place from 1.")
    kept: dict[str, Any] | None = Field(None, description="The cells that `keep` names.")
    unknown: list[str] | None = Field(None, description="Columns whose value the model's encoder never saw.")


class Label(BaseModel):
    label: str
    index: int
    score: float


class OfText(BaseModel):
    tokens: int | None = Field(None, description="For text.")
    truncated: bool = Field(False, description="The text was cut to the model's length.")


class Classified(OfText, OfRow):
    labels: list[Label]


class SparseVector(BaseModel):
    indices: list[int] = Field(description="Rising.")
    values: list[float]
    size: int


class Word(BaseModel):
    word: str = Field(description="As the tokenizer's vocabulary has it.")
    weight: float


class Embedded(OfText):
    words: list[Word] | None = Field(None, description="With `top_words`, the heaviest first.")
    embedding: list[float] | None = None
    sparse_embedding: SparseVector | None = Field(
        None, description="From a sparse model, in place of `embedding`."
    )


class OfPicture(BaseModel):
    width: int
    height: int


class RunLengths(BaseModel):
    size: list[int] = Field(description="Height and width.")
    counts: str = Field(description="COCO's compressed run lengths.")


class Detection(Label):
    box: list[float] = Field(description="x0, y0, x1, y1, in pixels of the picture as sent.")
    mask: RunLengths | None = None
    keypoints: list[list[float]] | None = Field(None, description="Each is x, y and a score.")
    polygon: list[list[float]] | None = Field(
        None, description="A rotated box's corners. `box` is their hull."
    )
    order: int | None = Field(None, description="Its place in the reading order, from a layout model.")


class Detected(OfPicture):
    objects: list[Detection]


class Area(BaseModel):
    label: str
    index: int
    pixels: int


class Segmented(OfPicture):
    mask: str = Field(description="A PNG file of class indices, in base64.")
    labels: list[Area]


def _or_model_yaml(task: str) -> str:
    return f"its exporter's files beside it, or `task: {task}` in model.yaml with its training's preparation"


SHARED_ROUTES = (
    Route(
        "classify",
        "Label pictures, text or rows",
        _or_model_yaml("classify"),
        Classified,
        PICTURE_FILES | TEXT_FILES | {"text/csv": "Rows."},
        ClassifyOptions,
        {"text/csv": "For rows: the kept columns, the label, and each class's probability."},
    ),
    Route(
        "detect",
        "Find objects in pictures",
        _or_model_yaml("detect"),
        Detected,
        PICTURE_FILES,
        DetectOptions,
        DRAWN,
    ),
    Route(
        "segment",
        "Give each pixel a class",
        _or_model_yaml("segment"),
        Segmented,
        PICTURE_FILES,
        MayMark,
        DRAWN,
    ),
    Route(
        "embed",
        "Turn text or pictures into vectors",
        f"tokenizer.json or {_or_model_yaml('embed')}",
        Embedded,
        PICTURE_FILES | TEXT_FILES,
        EmbedOptions,
    ),
    Route(
        "invoke",
        "Run a model through its hooks",
        "`hooks:` in model.yaml",
        Any,
        {"application/octet-stream": "Any file."},
    ),
)
