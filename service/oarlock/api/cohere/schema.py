"""Cohere's bodies, as they are checked and as OpenAPI shows them."""

from typing import Any

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from oarlock.api.http.errors import INFERENCE_ERRORS
from oarlock.api.native.envelope import Envelope
from oarlock.codecs.json_reader import may_be_rounded
from oarlock.errors import InvalidInput
from oarlock.tasks.items import Options
from oarlock.tasks.routes import TakesText, Whole

MOST_DOCUMENTS = 10_000


class RerankRequest(Envelope, TakesText):
    """Both versions take the keys of either, since gateways such as LiteLLM send those of 1 to 2."""

    input: SkipJsonSchema[None] = None
    query: str | SkipJsonSchema[None] = None
    top_n: Whole | None = Field(None, ge=1, description="The default is every document.")
    documents: list[str | dict[str, Any]] = Field([], min_length=1, max_length=MOST_DOCUMENTS)
    rank_fields: list[str] | None = Field(
        None, description="The keys of a document that are read, a line for each. The default is `text`."
    )
    return_documents: bool | None = None
    max_chunks_per_doc: Whole | None = Field(None, ge=1, le=1, description="A document is cut, never split.")
    max_tokens_per_doc: Whole | None = Field(None, ge=1, description="The model's own length applies too.")
    priority: Whole | None = Field(None, description="Has no effect.")

    def texts(self) -> list[str]:
        fields = self.rank_fields or ["text"]
        texts = []
        for index, document in enumerate(self.documents):
            parts = [document] if isinstance(document, str) else [document.get(key) for key in fields]
            lines = [part for part in parts if isinstance(part, str)]
            if len(lines) < len(parts):
                raise InvalidInput(f"`documents[{index}]` needs a string for each of {fields[:20]}.")
            if self.return_documents and may_be_rounded(document):
                raise InvalidInput(
                    f"`documents[{index}]` holds a number of too many digits; send it as text."
                )
            texts.append("\n".join(lines))
        return texts

    def echo(self, index: int) -> dict[str, Any]:
        """What a result repeats of its document."""
        document = self.documents[index]
        whole = {"text": document} if isinstance(document, str) else document
        return {"document": whole} if self.return_documents else {}

    def options(self) -> Options:
        return Options(truncate=self.truncate, max_pair_tokens=self.max_tokens_per_doc)


class Ranked(BaseModel):
    index: int
    relevance_score: float = Field(description="From 0 to 1.")
    document: dict[str, Any] | None = None
    truncated: bool = Field(False, description="The query or the document was cut.")


class RerankReply(BaseModel):
    id: str
    results: list[Ranked] = Field(description="Best first.")
    meta: dict[str, Any] = Field(description="`api_version.version` and `tokens.input_tokens`.")


class CohereError(BaseModel):
    message: str
    code: str = Field(examples=["invalid_input"])


PATHS = ("/v1/rerank", "/v2/rerank")


def _operation(path: str) -> dict[str, Any]:
    body: dict[str, Any] = {
        "schema": RerankRequest.model_json_schema() | {"required": ["query", "documents"]}
    }
    del body["schema"]["properties"]["documents"]["default"]
    return {
        "path": path,
        "summary": "Order documents by how well they answer a query, in Cohere's format",
        "tags": ["Cohere"],
        "response_model": RerankReply,
        "responses": {status: each | {"model": CohereError} for status, each in INFERENCE_ERRORS.items()},
        "openapi_extra": {"requestBody": {"required": True, "content": {"application/json": body}}},
    }


OPERATIONS = [_operation(path) for path in PATHS]
