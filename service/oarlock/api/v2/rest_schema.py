"""The bodies of the REST infer route, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, WithJsonSchema, with_config
from typing_extensions import TypedDict

from oarlock.api.http.envelopes import TextOrNumber
from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.codecs.raw import whole_as_int
from oarlock.codecs.v2_tensors import DATATYPES
from oarlock.spec.tensors import MAX_RANK

TAG = "Open Inference Protocol"

Elements = Annotated[Any, WithJsonSchema({"type": "array", "items": {}})]
Size = Annotated[int, Field(ge=0), BeforeValidator(whole_as_int)]


# Typed dictionaries, because each pydantic model costs a request a microsecond more.
@with_config(ConfigDict(strict=True))
class InputTensor(TypedDict):
    name: str
    datatype: Annotated[str, Field(examples=list(DATATYPES.values()))]
    shape: Annotated[list[Size], Field(max_length=MAX_RANK)]
    data: NotRequired[Annotated[Elements, Field(description="Flat or nested.")]]
    parameters: NotRequired[
        Annotated[dict[str, Any] | None, Field(description="`binary_data_size`, in place of `data`.")]
    ]


@with_config(ConfigDict(strict=True))
class WantedOutput(TypedDict):
    name: str
    parameters: NotRequired[Annotated[dict[str, Any] | None, Field(description="`binary_data`.")]]


_PARAMETERS = "`timeout` in microseconds, `priority` (1 is the highest), `binary_data_output`."


@with_config(ConfigDict(strict=True))
class InferRequest(TypedDict):
    id: NotRequired[Annotated[TextOrNumber | None, Field(description="Returned as it is.")]]
    inputs: list[InputTensor]
    outputs: NotRequired[Annotated[list[WantedOutput] | None, Field(description="The default is all.")]]
    parameters: NotRequired[Annotated[dict[str, Any] | None, Field(description=_PARAMETERS)]]


INFER_REQUEST = TypeAdapter(InferRequest)


class OutputTensor(BaseModel):
    name: str
    datatype: str
    shape: list[int]
    data: Elements = Field(None, description="Flat. A binary output has `parameters.binary_data_size`.")


class InferReply(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[OutputTensor]


def _inlined(node: Any, definitions: dict[str, Any]) -> Any:
    """Inside an operation, pydantic's references would point nowhere."""
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in node.items() if key != "$defs"}


def _operation(path: str, summary: str, *in_its_path: str) -> dict[str, Any]:
    schema = INFER_REQUEST.json_schema()
    content = {
        "application/json": {"schema": _inlined(schema, schema["$defs"])},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    }
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in in_its_path
    ]
    length = {
        "name": "Inference-Header-Content-Length",
        "in": "header",
        "schema": {"type": "integer", "minimum": 0},
        "description": "The length of the JSON, where raw tensors follow it.",
    }
    return {
        "path": path,
        "summary": summary,
        "tags": [TAG],
        "response_model": InferReply,
        "responses": INFERENCE_ERRORS,
        "openapi_extra": {
            "parameters": [*in_path, length],
            "requestBody": {"required": True, "content": content},
        },
    }


OPERATIONS = [
    _operation("/v2/models/{name}/infer", "Run a model", "name"),
    _operation("/v2/models/{name}/versions/{version}/infer", "Run one version", "name", "version"),
]
