"""Clients send the same JSON around different numbers, so that envelope is parsed and checked once.

A tensor is never remembered. Whatever is unusual or wrong takes the general way, which words the errors.
"""

import secrets
from collections.abc import Hashable

import simdjson

from oarlock.api.http.envelopes import read_envelope
from oarlock.api.v2.rest_schema import INFER_REQUEST, InferRequest
from oarlock.codecs.json_numbers import NumberList
from oarlock.codecs.json_reader import JsonReader, JsonRules
from oarlock.codecs.v2_tensors import dtype_of
from oarlock.errors import InvalidInput, TooLarge
from oarlock.spec.tensors import Tensor

_REMEMBERED = 256
_MAX_ENVELOPE_BYTES = 2000
_MAX_BODY_BYTES = 128 << 10  # Beyond this, the envelope's share of the work is too small to matter.
_KEY = b'"data":'
_MOST_INPUTS = 16

_Around = tuple[bytes, ...]
"""The text before, between and after the lists of numbers."""
_Envelope = tuple[InferRequest, list[tuple[int, str, NumberList]], Hashable]
_Read = tuple[InferRequest, dict[str, Tensor], Hashable]


class FamiliarBodies:
    def __init__(self, rules: JsonRules) -> None:
        self._rules = rules
        self._json = JsonReader()
        self._parser = simdjson.Parser()
        self._envelopes: dict[_Around, _Envelope | None] = {}
        self._latest: tuple[bytes, bytes, str, NumberList, InferRequest, Hashable] | None = None
        """The last envelope with one list. Comparing a body's ends to it is quicker than cutting it up."""
        self._seen: set[int] = set()
        self._first_mark = secrets.randbits(62)

    def read(self, body: bytes) -> _Read | None:
        """The request, which must not be changed; the tensors that `data` gives; an alias of their layout.

        Either every input has a flat list of numbers as its `data`, or none has `data`.
        """
        if len(body) > _MAX_BODY_BYTES:
            return None
        if self._latest is not None:
            start, end, name, numbers, request, alias = self._latest
            if body.startswith(start) and body[(cut := body.find(b"]", len(start)) + 1) :] == end:
                array = numbers.read(body[len(start) : cut])
                return None if array is None else (request, {name: array}, alias)
        return self._cut_up(body)

    def _cut_up(self, body: bytes) -> _Read | None:
        before, key, rest = body.partition(_KEY)
        around: _Around = (before,)
        texts: tuple[bytes, ...] = ()
        while key:
            text, end, rest = rest.partition(b"]")
            before, key, rest = rest.partition(_KEY)
            around += (before,)
            texts += (text + end,)
            if len(before) > _MAX_ENVELOPE_BYTES or (key and len(texts) == _MOST_INPUTS):
                return None
        envelope = self._envelopes.get(around) or self._remember(around, texts)
        if envelope is None:
            return None
        request, lists, alias = envelope
        given: dict[str, Tensor] = {}
        for at, name, numbers in lists:
            if (array := numbers.read(texts[at])) is None:
                return None
            given[name] = array
        if len(lists) == 1:
            self._latest = (around[0] + _KEY, around[1], name, numbers, request, alias)
        return request, given, alias

    def _remember(self, around: _Around, texts: tuple[bytes, ...]) -> _Envelope | None:
        """Not at first sight: that is dearer than the general way, and one with a new `id` never returns."""
        if (fingerprint := hash(around)) not in self._seen:
            if len(self._seen) == _REMEMBERED:
                self._seen.clear()
            self._seen.add(fingerprint)
            return None
        # A nested list is cut at its first row, which leaves the other rows in the envelope.
        if (
            around in self._envelopes
            or sum(map(len, around)) > _MAX_ENVELOPE_BYTES
            or any(b"[" in text.lstrip()[1:] for text in texts)
        ):
            return None
        if len(self._envelopes) == _REMEMBERED:
            self._envelopes.clear()
        envelope = self._envelopes[around] = self._read_envelope(around)
        return envelope

    def _read_envelope(self, around: _Around) -> _Envelope | None:
        """Marks that no caller knows stand in for the lists, and prove that each was one input's `data`."""
        marks = range(self._first_mark, self._first_mark + len(around) - 1)
        marked = [b"%b%b[%d]" % (before, _KEY, mark) for before, mark in zip(around, marks, strict=False)]
        try:
            request = read_envelope(
                self._json.read(b"".join([*marked, around[-1]]), self._rules), INFER_REQUEST
            )
            tensors = request["inputs"]
            if not marks:
                return None if any("data" in tensor for tensor in tensors) else (request, [], None)
            if len(tensors) != len(marks):
                return None
            lists = {}
            for tensor, mark in zip(tensors, marks, strict=True):
                data, dtype = tensor.pop("data", None), dtype_of(tensor["datatype"])
                if (
                    type(data) is not list
                    or data != [mark]
                    or dtype.kind not in "iuf"
                    or tensor.get("parameters")
                ):
                    return None
                lists[tensor["name"]] = NumberList(dtype, tuple(tensor["shape"]), self._parser)
        except (InvalidInput, TooLarge):
            return None
        if len(lists) != len(tensors):
            return None
        return request, [(at, name, numbers) for at, (name, numbers) in enumerate(lists.items())], object()
