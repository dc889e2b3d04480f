"""The keys of a /predict envelope that come as text: in the query, or as the fields of a form."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError

from oarlock.api.native.predict_schema import QUERY_KEYS, PredictRequest
from oarlock.errors import InvalidInput, quote, suggest
from oarlock.spec.signature import Signature
from oarlock.spec.yaml_files import explain

Query = Mapping[str, Any]


@lru_cache(maxsize=128)
def read_query(query_string: bytes) -> Query:
    return read_keys(parse_qsl(query_string.decode(errors="replace")), "query")


def read_keys(pairs: Iterable[tuple[str, str]], where: str) -> Query:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key not in QUERY_KEYS:
            raise InvalidInput(f"The {where} has an unknown key {quote(key)}; {suggest(key, QUERY_KEYS)}")
        if key == "outputs":
            found.setdefault(key, []).append(value)
        elif found.setdefault(key, value) != value:
            raise InvalidInput(f"The {where} has `{key}` twice, as {quote(found[key])} and {quote(value)}.")
    with suppress(KeyError, ValueError):
        found["timeout_ms"] = float(found["timeout_ms"])
    try:
        PredictRequest.model_validate(found)
    except ValidationError as error:
        raise InvalidInput(f"In the {where}, {explain(error)}") from None
    return found


def merge_query(request: PredictRequest, query: Query) -> None:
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


def split_outputs(listed: list[str], signature: Signature) -> list[str]:
    """Commas part names, except in an output's own name."""
    return [name for text in listed for name in ([text] if text in signature.outputs else text.split(","))]
