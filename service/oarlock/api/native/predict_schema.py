"""The bodies of POST /predict, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, WithJsonSchema

from oarlock.api.http.errors import INFERENCE_ERRORS, Error
from oarlock.api.native.envelope import Envelope, text_keys
from oarlock.api.native.media import CSV, FORM, NPY, NPZ, PNG, TEXT
from oarlock.spec.tensors import DTYPES
from oarlock.tasks.routes import OfRow, TakesRows, TakesText, Whole

OutputFormat = Literal["dense", "b64", "coo"]

_TEXT = {"type": "string"}
_TEXTS = {"type": ["string", "array"], "items": _TEXT}
_SHAPE = {"type": "array", "items": {"type": "integer", "minimum": 0}}
_ELEMENTS = {"type": ["array", "number", "string", "boolean"], "items": {}}
_INDICES = {"type": "array", "items": {"type": "array", "items": {"type": "integer", "minimum": 0}}}


def _form(title: str, required: list[str], **properties: Any) -> dict[str, Any]:
    properties = {"dtype": {"type": "string", "examples": list(DTYPES)}, "shape": _SHAPE, **properties}
    return {"title": title, "type": "object", "properties": properties, "required": required}


_TENSOR_FORMS = [
    {"title": "Nested lists or a scalar", **_ELEMENTS},
    _form("Typed, flat or nested", ["data"], data=_ELEMENTS),
    _form("Base64 of little-endian, row-major bytes", ["shape", "b64"], b64={"type": "string"}),
    _form("COO, a row for each sparse dimension", ["indices", "values"], indices=_INDICES, values=_ELEMENTS),
    _form("COO, a row for each entry", ["points", "values"], points=_INDICES, values=_ELEMENTS),
    _form("CSR", ["indptr", "indices", "values", "shape"], indptr=_SHAPE, indices=_SHAPE, values=_ELEMENTS),
    _form(
        "Rows of any lengths", ["ragged"], ragged={"type": "array", "items": {"type": "array", "items": {}}}
    ),
]


def _item(title: str, **properties: Any) -> dict[str, Any]:
    return {"title": title, "type": "object", "properties": properties, "required": [next(iter(properties))]}


ITEM_FORMS = [
    _item("A picture's file in base64 or as a data URL, or a list of them", image=_TEXTS),
    _item("One text or several", text=_TEXTS, text_pair=_TEXTS),
    _item("Table rows", rows={"type": "array", "items": {}}, columns={"type": "array", "items": _TEXT}),
    _item("A LiDAR scan's file in base64, or a list of them", scan=_TEXTS, fields={"type": "integer"}),
]
AnyTensor = Annotated[Any, WithJsonSchema({"anyOf": [*_TENSOR_FORMS, ITEM_FORMS[0]]})]


class PredictRequest(Envelope, TakesText, TakesRows):
    inputs: dict[str, AnyTensor] | None = Field(None, description="A tensor for each input, by name.")
    input: Annotated[Any, WithJsonSchema({"anyOf": [*_TENSOR_FORMS, *ITEM_FORMS]})] = Field(
        None, description="Items, or the tensor of a model with one input."
    )
    outputs: list[str] | None = Field(None, description="The outputs to return. The default is all.")
    output_format: OutputFormat = Field("dense", description="How a JSON reply writes tensors.")
    fields: Whole | None = Field(
        None, ge=3, le=64, description="The values of each point, for a scan's file."
    )


def query_parameters(schema: type[Envelope]) -> list[dict[str, Any]]:
    properties = schema.model_json_schema()["properties"]
    properties["input"] = {**_TEXT, "description": "The input that a body of one file is for."}
    return [
        {
            "name": key,
            "in": "query",
            "description": properties[key].get("description", ""),
            "schema": properties[key].get("anyOf", [properties[key]])[0],
        }
        for key in text_keys(schema)
    ]


class Marked(OfRow, Error):
    """In the place of what could not be answered."""


class PredictReply(BaseModel):
    model: str
    version: str
    id: str
    outputs: dict[str, AnyTensor]
    results: list[OfRow | Marked] | None = Field(None, description="For rows: one for each of the outputs'.")
    tokens: list[int] | None = Field(None, description="For text.")
    truncated: bool = Field(False, description="A text was cut to the model's length.")
    points_sent: list[int] | None = Field(None, description="For scans: the finite points of each.")
    points_used: list[int] | None = Field(None, description="Those of them that reached the model.")


FILE = {"type": "string", "format": "binary"}
_FILE_BODIES = {
    NPY: "One array.",
    NPZ: "Arrays by input name, or a sparse matrix from SciPy's `save_npz`.",
    **dict.fromkeys((PNG, "image/jpeg", "image/webp"), "One image."),
    TEXT: "One text.",
    CSV: "Table rows.",
}
_FORM_BODY = {
    "type": "object",
    "description": "A part for each input, under its name: a .npy, .npz or image file, or a tensor in JSON. "
    "Images under one name make a batch.",
    "properties": {"input": {**FILE, "description": "Stands for the model's only input."}},
    "additionalProperties": FILE,
}
_FILE_REPLIES = {
    NPZ: "The outputs by name.",
    NPY: "One output.",
    PNG: "One output that is an image.",
    CSV: "For rows: the kept columns, and the outputs.",
}
_FILE_HEADERS = {
    "X-Oarlock-Model": "the model's name",
    "X-Oarlock-Model-Version": "the version that answered",
    "X-Oarlock-Id": "the request's `id`",
    "X-Oarlock-Truncated": "`true` where a text was cut",
    "X-Oarlock-Unknown": "the columns with a value that the model's encoder never saw, with commas",
    "X-Oarlock-Marked": "how many rows could not be answered, and hold NaN",
    "X-Oarlock-Points-Sent": "the finite points of each scan, with commas",
    "X-Oarlock-Points-Used": "those of them that reached the model",
}
FILE_REPLY_HEADERS = list(_FILE_HEADERS)


def files_in_openapi(descriptions: dict[str, str]) -> dict[str, Any]:
    return {kind: {"schema": {**FILE, "description": text}} for kind, text in descriptions.items()}


_REPLY = {
    "description": "The outputs, as JSON or as the file that `Accept` asks for.",
    "content": files_in_openapi(_FILE_REPLIES),
    "headers": {
        name: {"description": f"With a file: {text}, percent-encoded.", "schema": _TEXT}
        for name, text in _FILE_HEADERS.items()
    },
}

OPERATION: dict[str, Any] = {
    "path": "/predict",
    "summary": "Run a model",
    "description": "`GET /models/{name}/example` gives a body for any model.",
    "tags": ["Inference"],
    "response_model": PredictReply,
    "responses": {200: _REPLY, **INFERENCE_ERRORS},
    "openapi_extra": {
        "parameters": query_parameters(PredictRequest),
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": PredictRequest.model_json_schema()},
                **files_in_openapi(_FILE_BODIES),
                FORM: {"schema": _FORM_BODY},
            },
        },
    },
}
