"""The bodies of POST /predict, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from oarlock.api.envelopes import TextOrNumber
from oarlock.api.errors import INFERENCE_ERRORS
from oarlock.tensors import DTYPES

OutputFormat = Literal["dense", "b64", "coo"]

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

OPERATION: dict[str, Any] = {
    "path": "/predict",
    "summary": "Run a model",
    "description": "The examples run against the models that ship with Oarlock. "
    "`GET /models/{name}/example` gives a body for any model.",
    "tags": ["Inference"],
    "response_model": PredictReply,
    "responses": INFERENCE_ERRORS,
    "openapi_extra": {
        "parameters": [
            {"name": name, "in": "query", "required": False, "schema": {"type": "string"}}
            for name in ("model", "version")
        ],
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {"schema": PredictRequest.model_json_schema(), "examples": _EXAMPLES}
            },
        },
    },
}
