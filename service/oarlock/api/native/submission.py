"""A request to /predict or a task route, read as far as its model: JSON, a form, or one file."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import parse_qsl

from pydantic import TypeAdapter

from oarlock.api.http.envelopes import read_envelope
from oarlock.api.http.exchange import Exchange
from oarlock.api.native.envelope import Envelope, Query, merge_query, read_keys, read_query, text_keys
from oarlock.api.native.media import CSV, FORM, NPY, NPZ, PDF, TEXT, URL_ENCODED, charset_of, media_type
from oarlock.codecs.file_types import file_type
from oarlock.codecs.json_reader import JsonRules
from oarlock.errors import InvalidInput, OarlockError, quote
from oarlock.host.threads import PARSING, offload
from oarlock.serving.call import Call
from oarlock.serving.core import Core
from oarlock.serving.servable import Servable

if TYPE_CHECKING:
    from oarlock.codecs.multipart import Part

Schema = TypeVar("Schema", bound=Envelope)

_MAX_FIELD_BYTES = 8 << 10
_PEEKED_BYTES, _UNDERSCORES_TRIED = 1024, 100
_SEARCHED_BYTES = 64 << 10
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")
_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
# The rest of an object that has only a `text` that was meant as its `input`, and perhaps a `model`.
_ONLY_TEXT = re.compile(rb'(?:\s*"(?:model|text)"\s*:\s*"(?:[^"\\]++|\\.)*+"\s*,?)++\s*\}\s*\Z', re.DOTALL)
# A form's first key, or JSON in the single quotes that Windows' shell leaves on.
_NO_ITEM = re.compile(rb"\w{1,40}=|'\{")
_NOTHING_NESTED = re.compile(rb"\s*\{([^\[{]*)")
_AFTER_THE_NESTED = re.compile(rb"[\]}]([^\]}]*)\}\s*\Z")
# Finds the model's name in JSON or in a form.
_MODEL = re.compile(rb'"model"(?:\s*:\s*"([^"\\]{1,255})"|\r\n\r\n([^\r]{1,255})\r)')
_HINT = re.compile(rb'"(model|version|timeout_ms)"\s*:\s*(?:"([^"\\]*)"|([\d.]+)(?=[\s,]|\Z))')


@dataclass(slots=True)
class Submission(Generic[Schema]):
    envelope: Schema
    servable: Servable
    query: Query
    parts: list["Part"] | None = None
    """Of a form, those that are no key of the envelope."""
    file: bytes | None = None
    media_type: str = ""


async def read_submission(
    core: Core, exchange: Exchange, schema: type[Schema], task: str | None = None
) -> Submission[Schema]:
    """The call is routed when this returns."""
    engine, call = core.engine, exchange.call
    query_string, content_type = exchange.scope["query_string"], exchange.headers.get(b"content-type", b"")
    media, body = media_type(content_type), b""
    parts = file = document = None

    try:
        query = read_query(query_string, schema) if query_string else {}
        body = await exchange.read_body(engine.body_limit, partial(_refuse_early, core, call, query))
        if media == FORM:
            keys, parts = await _read_form(exchange, body, content_type, schema)
            envelope = schema(**keys)
            merge_query(envelope, query)
        elif _is_json(media, body, task):
            if len(body) > PARSING:
                _anticipate(core, call, body, query)
            rules = _rules(core.settings.max_json_depth, False, task == "invoke")
            document = await engine.offload.read_json(call, body, rules)
            envelope = read_envelope(document, _adapter(schema))
            if query:
                merge_query(envelope, query)
        else:
            envelope, file = schema(**query), _as_utf8(body, content_type) if media in (TEXT, CSV) else body
    except OarlockError:
        if call.entry is None:
            await _attribute(core, exchange, body, document, task)
        raise
    del body, document
    servable = await engine.route(call, envelope.model, envelope.version, envelope.timeout_ms, task)
    return Submission(envelope, servable, query, parts, file, media)


def _refuse_early(core: Core, call: Call, query: Query, start: bytes) -> None:
    hints = {**query, **_hints(start)}
    core.engine.refuse_early(call, hints.get("model"), hints.get("version"))


async def _attribute(core: Core, exchange: Exchange, body: bytes, document: Any, task: str | None) -> None:
    """Count a request that is refused before it is understood under the model that it names, if any."""
    named: dict[str, Any] = dict(parse_qsl(exchange.scope["query_string"].decode(errors="replace")))
    if "model" not in named:
        if exchange.call.refusal:
            body = await exchange.skim_body(core.engine.body_limit, _SEARCHED_BYTES)
        found = _MODEL.search(body[:_SEARCHED_BYTES]) or _MODEL.search(body[-_SEARCHED_BYTES:])
        named |= {"model": (found[1] or found[2]).decode(errors="replace")} if found else {}
        named |= document if isinstance(document, dict) else _hints(body)
    model, version = (
        str(named[key]) if isinstance(named.get(key), str | int) else None for key in ("model", "version")
    )
    core.engine.attribute(exchange.call, model, version, task)


_adapter, _rules = cache(TypeAdapter), cache(JsonRules)


def _is_json(media: str, body: bytes, task: str | None) -> bool:
    """Any body whose type names no file format is JSON, so that `curl -d` and `fetch` need no header."""
    if media.endswith(("/json", "+json")):
        return True
    if media in (NPY, NPZ, CSV, PDF) or media.startswith("image/"):
        return False
    if media in (TEXT, "application/octet-stream"):
        start = _OBJECT_START.match(body)
        return start is not None and (b'"input' in body or bool(_ONLY_TEXT.match(body, start.end())))
    if media == URL_ENCODED and task is not None and _NO_ITEM.match(body):
        raise InvalidInput(f"The body is not JSON; send a form as {FORM} (curl's -F), or a text as {TEXT}.")
    return task is None or not body or bool(_JSON_START.match(body))


def _as_utf8(body: bytes, content_type: bytes) -> bytes:
    charset = charset_of(content_type)
    if charset in (None, "utf-8"):
        return body
    try:
        return body.decode(charset or "").encode()
    except (LookupError, ValueError):
        raise InvalidInput(f"The body is not text in the charset {quote(charset)} that it names.") from None


def _hints(body: bytes) -> dict[str, str]:
    """What the envelope says at either end of a JSON body, without parsing what lies between."""
    ends = (_NOTHING_NESTED.match(body[:_PEEKED_BYTES]), _AFTER_THE_NESTED.search(body[-_PEEKED_BYTES:]))
    found = [hint for end in ends if end for hint in _HINT.findall(end[1])]
    return {key.decode(): (text or number).decode(errors="replace") for key, text, number in found}


def _anticipate(core: Core, call: Call, body: bytes, query: Query) -> None:
    """A large body waits for a task worker in its model's turn, and no longer than its deadline."""
    hints = {**query, **_hints(body)}
    timeout_ms = None
    with suppress(ValueError):
        timeout_ms = float(hints.get("timeout_ms", 0))
    if not timeout_ms and _names_a_timeout(body):
        timeout_ms = inf  # The timeout lies in the middle of the body, and may be longer than the model's.
    core.engine.anticipate(call, hints.get("model"), hints.get("version"), timeout_ms)


def _names_a_timeout(body: bytes) -> bool:
    """A search for one byte is many times faster than one for a word, and numbers hold no underscore."""
    at = 0
    for _ in range(_UNDERSCORES_TRIED):
        if (at := body.find(b"_", at + 1)) < 0:
            return False
        if body.startswith(b'_ms"', at):
            return True
    return b'"timeout_ms"' in body


async def _read_form(
    exchange: Exchange, body: bytes, content_type: bytes, schema: type[Envelope]
) -> tuple[Query, list["Part"]]:
    from oarlock.codecs.multipart import read_parts

    def is_field(part: "Part") -> bool:
        is_key = part.name in text_keys(schema) and part.name != "input"
        return (
            is_key
            and part.filename is None
            and len(part.data) <= _MAX_FIELD_BYTES
            and not file_type(part.data)
        )

    exchange.call.allocating(len(body), "The request")
    parts = await offload(len(body), PARSING, read_parts, body, content_type)
    fields = [(part.name, part.data.decode(errors="replace")) for part in parts if is_field(part)]
    keys = read_keys([(key, value) for key, value in fields if value], "form", schema)
    return keys, [part for part in parts if not is_field(part)]
