"""The keys that /predict and the task routes share, in a JSON body, the query, or the fields of a form."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from oarlock.api.http.envelopes import TextOrNumber
from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.yaml_files import explain
from oarlock.tasks.items import Options

Query = Mapping[str, Any]


class Envelope(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    model: str | None = Field(None, description="May be left out where only one model could be meant.")
    version: TextOrNumber | None = Field(
        None,
        description="A number or an alias. The default is the highest that is ready, or as `traffic` says.",
    )
    input: Any = None
    id: TextOrNumber | None = Field(None, description="Returned as it is. The default is the request id.")
    timeout_ms: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="The default is the model's."
    )

    def options(self) -> Options:
        given = self.model_fields_set & Options.__dataclass_fields__.keys()
        return Options(**{key: value for key in given if (value := getattr(self, key)) is not None})


def text_keys(schema: type[Envelope]) -> list[str]:
    """The keys that may also come as text, in a query or a form."""
    return [key for key in schema.model_fields if key != "inputs"]


@lru_cache(maxsize=128)
def read_query(query_string: bytes, schema: type[Envelope]) -> Query:
    return read_keys(parse_qsl(query_string.decode(errors="replace")), "query", schema)


def read_keys(pairs: Iterable[tuple[str, str]], where: str, schema: type[Envelope]) -> Query:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key not in text_keys(schema):
            raise InvalidInput(
                f"The {where} has an unknown key {quote(key)}; {suggest(key, text_keys(schema))}"
            )
        if key in ("outputs", "keep"):
            found.setdefault(key, []).append(value)
        elif found.setdefault(key, value) != value:
            raise InvalidInput(f"The {where} has `{key}` twice, as {quote(found[key])} and {quote(value)}.")
    try:
        read = schema.model_validate(found, strict=False)
    except ValidationError as error:
        raise InvalidInput(f"In the {where}, {explain(error)}") from None
    return {key: getattr(read, key) for key in found}


def merge_query(request: Envelope, query: Query) -> None:
    for key, value in query.items():
        if key == "input":
            raise InvalidInput(
                "`input` in the query is for a body that is one file; this body names its own."
            )
        if key in request.model_fields_set and getattr(request, key) not in (None, value):
            raise InvalidInput(
                f"`{key}` is {quote(value)} in the query and {quote(getattr(request, key))} in the body."
            )
        setattr(request, key, value)
