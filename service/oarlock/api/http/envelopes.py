"""What the protocols' JSON bodies share. Pydantic checks the envelope, and never a tensor's elements."""

from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from oarlock.codecs.raw import whole_as_int
from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.yaml_files import explain

Envelope = TypeVar("Envelope")


def _as_text(value: Any) -> Any:
    value = whole_as_int(value)
    return str(value) if type(value) is int else value


TextOrNumber = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | int)]


def read_envelope(document: Any, schema: TypeAdapter[Envelope]) -> Envelope:
    if not isinstance(document, dict):
        raise InvalidInput("The body must be a JSON object.")
    try:
        envelope: Envelope = schema.validator.validate_python(document)
    except ValidationError as error:
        unknown = next((p["loc"] for p in error.errors() if p["type"] == "extra_forbidden"), None)
        if unknown:
            key = str(unknown[-1])
            hint = suggest(key, _keys(schema))
            raise InvalidInput(f"The body has an unknown key {quote(key)}; {hint}") from None
        raise InvalidInput(f"In the body, {explain(error)}") from None
    return envelope


@cache
def _keys(schema: TypeAdapter[Any]) -> list[str]:
    return list(schema.json_schema()["properties"])
