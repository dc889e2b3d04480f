"""The bodies of the task routes, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, WithJsonSchema, create_model

from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.api.native.envelope import Envelope, MayMark, TakesRows, TakesText, Whole
from oarlock.api.native.media import CSV, FORM, PDF, PNG, TEXT
from oarlock.api.native.predict_schema import (
    FILE,
    ITEM_FORMS,
    Marked,
    OfRow,
    files_in_openapi,
    query_parameters,
)
from oarlock.spec.description import Route

_TEXTS = {"title": "Text", "type": ["string", "array"], "items": {"type": "string"}}
Threshold = Annotated[
    float | None, Field(ge=0, le=1, description="The least score. The default is the export's.")
]


class ItemsRequest(Envelope, MayMark):
    input: Annotated[Any, WithJsonSchema({"anyOf": [*ITEM_FORMS, _TEXTS]})] = None


class ClassifyRequest(ItemsRequest, TakesText, TakesRows):
    top_k: Whole = Field(5, ge=1, description="How many labels to give for each item.")


class ThresholdRequest(ItemsRequest):
    threshold: Threshold = None


class OcrRequest(ThresholdRequest):
    page: Whole | None = Field(None, ge=1, description="With `Accept: image/png`, the page to draw, from 1.")


class EmbedRequest(ItemsRequest, TakesText):
    prompt: str | None = Field(None, description="The name of a prompt that the export defines.")


class InvokeRequest(Envelope, MayMark):
    input: Any = Field(None, description="Whatever the model's hooks take.")


class Label(BaseModel):
    label: str
    index: int
    score: float


class OfText(BaseModel):
    tokens: int | None = Field(None, description="For text.")
    truncated: bool = Field(False, description="The text was cut to the model's length.")


class Classified(OfText, OfRow):
    labels: list[Label]


class Embedded(OfText):
    embedding: list[float]


class Page(BaseModel):
    width: int
    height: int


class Detection(Label):
    box: list[float] = Field(description="x0, y0, x1, y1, in pixels of the picture as sent.")


class Detected(Page):
    objects: list[Detection]


class Area(BaseModel):
    label: str
    index: int
    pixels: int


class Segmented(Page):
    mask: str = Field(description="A PNG file of class indices, in base64.")
    labels: list[Area]


class Line(BaseModel):
    text: str
    score: float
    polygon: list[list[float]]


class Read(Page):
    text: str
    lines: list[Line]


_PICTURES = dict.fromkeys((PNG, "image/jpeg", "image/webp", "image/tiff"), "One picture.")
_TEXT = {TEXT: "One text."}
_ROUTES: dict[Route, tuple[type[Envelope], Any, str, dict[str, str]]] = {
    "classify": (
        ClassifyRequest,
        Classified,
        "Label pictures, text or rows",
        _PICTURES | _TEXT | {CSV: "Rows."},
    ),
    "detect": (ThresholdRequest, Detected, "Find objects in pictures", _PICTURES),
    "segment": (ItemsRequest, Segmented, "Give each pixel a class", _PICTURES),
    "ocr": (OcrRequest, Read, "Read the text of pictures and documents", _PICTURES | {PDF: "Pages."}),
    "embed": (EmbedRequest, Embedded, "Turn text or pictures into vectors", _PICTURES | _TEXT),
    "invoke": (
        InvokeRequest,
        Any,
        "Run a model through its hooks",
        {"application/octet-stream": "Any file."},
    ),
}
REQUESTS = {route: request for route, (request, *_) in _ROUTES.items()}
_DRAWN = {PNG: "The picture with the result drawn on it."}
FILE_REPLIES: dict[Route, dict[str, str]] = {
    "classify": {CSV: "For rows: the kept columns, the label, and each class's probability."},
    "detect": _DRAWN,
    "segment": _DRAWN,
    "ocr": _DRAWN,
}


def _operation(route: Route) -> dict[str, Any]:
    request, result, summary, files = _ROUTES[route]
    head: dict[str, Any] = dict.fromkeys(("model", "version", "id"), (str, ...))
    reply = create_model(f"{route.title()}Reply", **head, results=(list[result | Marked], ...))  # type: ignore[valid-type]
    replies = files_in_openapi(FILE_REPLIES.get(route, {}))
    form = {"type": "object", "properties": {"file": FILE}, "additionalProperties": FILE}
    content = {"application/json": {"schema": request.model_json_schema()}, FORM: {"schema": form}}
    return {
        "path": f"/{route}",
        "summary": summary,
        "description": "`GET /models/{name}/example?task=true` gives a body for any model with this task.",
        "tags": ["Tasks"],
        "response_model": reply,
        "responses": {
            200: {"description": "A result for each item.", "content": replies},
            **INFERENCE_ERRORS,
        },
        "openapi_extra": {
            "parameters": [each for each in query_parameters(request) if each["name"] != "input"],
            "requestBody": {"required": True, "content": content | files_in_openapi(files)},
        },
    }


OPERATIONS = [_operation(route) for route in _ROUTES]
