"""The bodies of POST /predict, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from oarlock.api.http.envelopes import TextOrNumber
from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.spec.tensors import DTYPES

OutputFormat = Literal["dense", "b64", "coo"]

NPY, NPZ, PNG, FORM = "application/x-npy", "application/x-npz", "image/png", "multipart/form-data"

_TEXT = {"type": "string"}
QUERY_KEYS: dict[str, tuple[dict[str, Any], str]] = {
    "model": (_TEXT, "May be left out where PATH names one model."),
    "version": (_TEXT, "The default is the highest that is ready."),
    "input": (_TEXT, "The input that a body of one file is for. The default is the model's only one."),
    "outputs": ({"type": "array", "items": _TEXT}, "The outputs to return, repeated or parted by commas."),
    "id": (_TEXT, "Returned as it is."),
    "output_format": ({**_TEXT, "enum": list(get_args(OutputFormat))}, "How a JSON reply writes tensors."),
    "timeout_ms": ({"type": "number", "exclusiveMinimum": 0}, "The default is the model's."),
}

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
    {
        "title": "A JPEG, PNG, WebP, TIFF, BMP or GIF file in base64 or as a data URL, or a list of them",
        "type": "object",
        "properties": {"image": {"type": ["string", "array"], "items": _TEXT}},
        "required": ["image"],
    },
]
AnyTensor = Annotated[Any, WithJsonSchema({"anyOf": _TENSOR_FORMS})]


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    model: str | None = Field(None, description="May be left out where PATH names one model.")
    version: TextOrNumber | None = Field(None, description="The default is the highest that is ready.")
    inputs: dict[str, AnyTensor] | None = Field(None, description="A tensor for each input, by name.")
    input: AnyTensor = Field(None, description="Stands for `inputs` where the model has one input.")
    outputs: list[str] | None = Field(None, description="The outputs to return. The default is all.")
    id: TextOrNumber | None = Field(None, description="Returned as it is. The default is the request id.")
    output_format: OutputFormat = "dense"
    timeout_ms: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="The default is the model's."
    )


class PredictReply(BaseModel):
    model: str
    version: str
    id: str
    outputs: dict[str, AnyTensor]


_EXAMPLES = {
    "dense": {
        "summary": "Nested lists",
        "value": {"model": "super-resolution", "input": [[[[0.1, 0.2], [0.3, 0.4]]]]},
    },
    "typed": {
        "summary": "Flat data with a shape, and base64 back",
        "value": {
            "model": "super-resolution",
            "inputs": {"image": {"dtype": "float32", "shape": [1, 1, 2, 2], "data": [0.1, 0.2, 0.3, 0.4]}},
            "output_format": "b64",
        },
    },
    "sparse": {
        "summary": "Two sparse points, and COO back",
        "value": {
            "model": "sparse-conv",
            "input": {"points": [[0, 4, 7], [0, 20, 9]], "values": [[1, 2, 3], [0.5, 0, -1]]},
            "output_format": "coo",
        },
    },
}

_FILE = {"type": "string", "format": "binary"}
_FILE_BODIES = {
    NPY: "One array.",
    NPZ: "Arrays by input name, or a sparse matrix from SciPy's `save_npz`.",
    **dict.fromkeys((PNG, "image/jpeg", "image/webp"), "One image."),
}
_FORM_BODY = {
    "type": "object",
    "description": "A part for each input, under its name: a .npy, .npz or image file, or a tensor in JSON. "
    "Images under one name make a batch.",
    "properties": {"input": {**_FILE, "description": "Stands for the model's only input."}},
    "additionalProperties": _FILE,
}
_FILE_REPLIES = {NPZ: "The outputs by name.", NPY: "One output.", PNG: "One output that is an image."}
_FILE_HEADERS = {
    "X-Oarlock-Model": "the model's name",
    "X-Oarlock-Model-Version": "the version that answered",
    "X-Oarlock-Id": "the request's `id`",
}
FILE_REPLY_HEADERS = list(_FILE_HEADERS)


def _files(descriptions: dict[str, str]) -> dict[str, Any]:
    return {kind: {"schema": {**_FILE, "description": text}} for kind, text in descriptions.items()}


_REPLY = {
    "description": "The outputs, as JSON or as the file that `Accept` asks for.",
    "content": _files(_FILE_REPLIES),
    "headers": {
        name: {"description": f"With a file: {text}, percent-encoded.", "schema": _TEXT}
        for name, text in _FILE_HEADERS.items()
    },
}

OPERATION: dict[str, Any] = {
    "path": "/predict",
    "summary": "Run a model",
    "description": "The examples run against the models that ship with Oarlock. "
    "`GET /models/{name}/example` gives a body for any model.",
    "tags": ["Inference"],
    "response_model": PredictReply,
    "responses": {200: _REPLY, **INFERENCE_ERRORS},
    "openapi_extra": {
        "parameters": [
            {"name": name, "in": "query", "required": False, "schema": schema, "description": text}
            for name, (schema, text) in QUERY_KEYS.items()
        ],
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": PredictRequest.model_json_schema(), "examples": _EXAMPLES},
                **_files(_FILE_BODIES),
                FORM: {"schema": _FORM_BODY},
            },
        },
    },
}
