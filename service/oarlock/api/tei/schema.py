"""TEI's bodies, as they are checked and as OpenAPI shows them. Like TEI, they pass over unknown keys."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.errors import InvalidInput
from oarlock.tasks.items import Options, Text

PREFIX = "/tei/"
MOST_TEXTS = 10_000


class Empty(InvalidInput):
    pass


class TeiBody(BaseModel):
    model_config = ConfigDict(strict=True)

    truncate: bool | None = True
    truncation_direction: Literal["left", "right", "Left", "Right"] | None = "right"

    def texts(self) -> list[Text]:
        raise NotImplementedError

    def options(self) -> Options:
        cuts_start = self.truncation_direction in ("left", "Left")
        return Options(
            top_k=2**31 - 1,
            prompt=getattr(self, "prompt_name", None),
            truncate=self.truncate is not False,
            own={
                "cuts_start": cuts_start,
                "normalize": False,
                "raw_scores": bool(getattr(self, "raw_scores", False)),
            },
        )


class SparseBody(TeiBody):
    inputs: str | list[str] = Field(description="Token ids are refused.")
    prompt_name: str | None = None

    def texts(self) -> list[Text]:
        return [Text(text) for text in ([self.inputs] if isinstance(self.inputs, str) else self.inputs)]


class EmbedBody(SparseBody):
    normalize: bool | None = True
    dimensions: int | None = Field(None, ge=1)


class RerankBody(TeiBody):
    query: str
    documents: list[str] = Field(alias="texts")
    raw_scores: bool | None = False
    return_text: bool | None = False

    def texts(self) -> list[Text]:
        return [Text(self.query, document) for document in self.documents]


class PredictBody(TeiBody):
    inputs: str | list[str] | list[list[str]] = Field(
        description='One text, one pair as `["a", "b"]`, or a batch as `[["a"], ["b", "c"]]`.'
    )
    raw_scores: bool | None = False

    @property
    def is_batch(self) -> bool:
        return isinstance(self.inputs, list) and all(isinstance(each, list) for each in self.inputs)

    def texts(self) -> list[Text]:
        given: Any = [self.inputs] if isinstance(self.inputs, str) else self.inputs
        items = given if self.is_batch else [given]
        if any(len(item) not in (1, 2) for item in items):
            raise InvalidInput('`inputs` must be a text or a pair; write a batch as [["a"], ["b"], ["c"]].')
        return [Text(*item) for item in items]


class SparseValue(BaseModel):
    index: int
    value: float


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


class TeiLabel(BaseModel):
    label: str
    score: float


class Info(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    model_id: str
    model_sha: None = None
    model_dtype: str
    served_model_name: str
    model_type: dict[str, dict[str, Any]]
    max_input_length: int
    max_batch_tokens: int
    max_batch_requests: int
    max_client_batch_size: int = Field(32, description=f"TEI's own. A request may hold {MOST_TEXTS:,} texts.")
    max_concurrent_requests: int
    auto_truncate: bool = True
    tokenization_workers: int
    version: str


class TeiError(BaseModel):
    error: str
    error_type: Literal["Empty", "Validation", "Backend", "Overloaded", "Unhealthy"]


BODIES: dict[str, type[TeiBody]] = {
    "embed": EmbedBody,
    "embed_sparse": SparseBody,
    "rerank": RerankBody,
    "predict": PredictBody,
}
_REPLIES: dict[str, tuple[str, Any]] = {
    "embed": ("A vector for each text", list[list[float]]),
    "embed_sparse": ("A sparse vector for each text", list[list[SparseValue]]),
    "rerank": ("Texts by how well they answer a query", list[Rank]),
    "predict": ("The labels of texts or pairs", list[TeiLabel] | list[list[TeiLabel]]),
}
_MEANINGS = {
    400: "There is no text.",
    422: "The body is not valid, or a text is too long.",
    424: "The model is of another kind, or has failed on the request.",
    429: "The queue is full, or the key is past its rate.",
}
ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "model": TeiError}
    for status, description in (
        {k: each["description"] for k, each in INFERENCE_ERRORS.items()} | _MEANINGS
    ).items()
}
OPERATIONS = [
    {
        "path": f"{PREFIX}{{name}}/{action}",
        "summary": f"{summary}, in TEI's format",
        "tags": ["TEI"],
        "response_model": reply,
        "responses": ERRORS,
        "openapi_extra": {
            "parameters": [{"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}],
            "requestBody": {
                "required": True,
                "content": {"application/json": {"schema": BODIES[action].model_json_schema()}},
            },
        },
    }
    for action, (summary, reply) in _REPLIES.items()
]
