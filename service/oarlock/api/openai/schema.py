"""OpenAI's bodies, as they are checked and as OpenAPI shows them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, WithJsonSchema

from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.api.native.envelope import Envelope
from oarlock.tasks.routes import TakesText, Whole

EMBEDDINGS = "/v1/embeddings"
MOST_TEXTS = 2048
_TEXTS = {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1, "maxItems": MOST_TEXTS}


class EmbeddingsRequest(Envelope, TakesText):
    input: Annotated[Any, WithJsonSchema(_TEXTS)] = None
    encoding_format: Literal["float", "base64"] | None = Field(None, description="The default is float.")
    dimensions: Whole | None = Field(None, ge=1, description="Keep this many values.")
    prompt: str | None = Field(None, description="The name of a prompt that the export defines.")
    user: str | None = Field(None, description="Has no effect.")


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(description="In base64, little-endian float32.")
    truncated: bool = Field(False, description="The text was cut to the model's length.")


class Usage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingsReply(BaseModel):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: Usage


class OpenAiModel(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = Field(description="When the server started, in seconds since 1970.")
    owned_by: str = "oarlock"


class OpenAiModels(BaseModel):
    object: Literal["list"] = "list"
    data: list[OpenAiModel]


class OpenAiProblem(BaseModel):
    message: str
    type: str = Field(examples=["invalid_request_error"])
    param: None = None
    code: str = Field(examples=["invalid_input"])


class OpenAiError(BaseModel):
    error: OpenAiProblem


ERRORS = {status: each | {"model": OpenAiError} for status, each in INFERENCE_ERRORS.items()}
_BODY = {"schema": EmbeddingsRequest.model_json_schema() | {"required": ["input"]}}
OPERATION = {
    "path": EMBEDDINGS,
    "summary": "Embed text, in OpenAI's format",
    "tags": ["OpenAI"],
    "response_model": EmbeddingsReply,
    "responses": ERRORS,
    "openapi_extra": {"requestBody": {"required": True, "content": {"application/json": _BODY}}},
}
