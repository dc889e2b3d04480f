"""A ModelInferRequest, parsed without holding the event loop.

Protobuf parses a message in one step that keeps the GIL, and 20 MB of empty inputs take it 3 s and 2 GB.
So a large message is first cut at its fields' edges, and the library gets only small parts.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from google.protobuf.message_factory import GetMessageClass

from oarlock.api.v2.grpc_messages import INFERENCE, Message, messages_of, parse
from oarlock.codecs.protobuf_wire import Malformed, field_head, fields, varint
from oarlock.errors import InvalidInput, TooLarge

Bytes = bytes | memoryview

_Request = messages_of(INFERENCE, "ModelInfer")[0]
_INPUTS, _RAW = (_Request.DESCRIPTOR.fields_by_name[name] for name in ("inputs", "raw_input_contents"))
_CONTENTS = _INPUTS.message_type.fields_by_name["contents"]
_Contents = GetMessageClass(_CONTENTS.message_type)
_STRINGS = _CONTENTS.message_type.fields_by_name["bytes_contents"].number
_FLOATS = {_CONTENTS.message_type.fields_by_name[f"fp{bits}_contents"].number for bits in (32, 64)}

_STEP_BYTES = 32 << 10
_MAX_FIELDS = 8192
_MAX_ENVELOPE_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class Parts:
    request: Message
    raw: Sequence[Bytes]
    cut_contents: list[list[memoryview]] | None = None
    """Each input's `contents`, where they have been cut out of `request`."""

    def contents(self, index: int, strings: int) -> Iterator[Message]:
        """An input's `contents`, as small messages. Each of the `strings` that it should hold is a field."""
        if self.cut_contents is None:
            yield self.request.inputs[index].contents
            return
        for data in self.cut_contents[index]:
            yield from (parse(_Contents, step) for step in _steps(data, strings + _MAX_FIELDS))


def split_request(data: bytes) -> Parts:
    if len(data) <= _STEP_BYTES:
        request = parse(_Request, data)
        return Parts(request, request.raw_input_contents)
    envelope: list[Bytes] = []
    raw: list[memoryview] = []
    contents: list[list[memoryview]] = []
    room = _MAX_FIELDS
    for number, whole, payload in _fields(memoryview(data), _MAX_FIELDS):
        if payload is not None and number == _RAW.number:
            raw.append(payload)
        elif payload is not None and number == _INPUTS.number:
            inner = list(_fields(payload, room))
            room -= len(inner)
            contents.append([part for n, _, part in inner if n == _CONTENTS.number and part is not None])
            kept = [field for n, field, _ in inner if n != _CONTENTS.number]
            envelope += (field_head(number, sum(map(len, kept))), *kept)
        else:
            envelope.append(whole)
    if sum(map(len, envelope)) > _MAX_ENVELOPE_BYTES:
        raise TooLarge(f"The message holds more than {_MAX_ENVELOPE_BYTES >> 10} KiB beside its tensors.")
    return Parts(parse(_Request, b"".join(envelope)), raw, contents)


def _steps(contents: memoryview, most_fields: int) -> Iterator[bytes]:
    gathered = bytearray()
    for number, whole, packed in _fields(contents, most_fields):
        if packed is None or number == _STRINGS or len(packed) <= _STEP_BYTES:
            gathered += whole
            packed = None
        while packed:
            size = _STEP_BYTES
            if number not in _FLOATS and size < len(packed):
                with _well_formed():
                    size = varint(packed, size - 1)[1]  # On to the end of the number that the step cuts.
            step, packed = packed[:size], packed[size:]
            yield b"".join([gathered, field_head(number, len(step)), step])
            gathered.clear()
        if len(gathered) >= _STEP_BYTES:
            yield bytes(gathered)
            gathered.clear()
    yield bytes(gathered)


def _fields(data: memoryview, most: int) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, the whole of it, and its payload if it has a length."""
    with _well_formed():
        for count, field in enumerate(fields(data)):
            if count >= most:
                raise TooLarge(
                    "The message has too many fields; list each tensor once, and pack its numbers."
                )
            payload = data[field.payload : field.end] if field.delimited else None
            yield field.number, data[field.start : field.end], payload


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except Malformed:
        raise InvalidInput(f"The message is not a valid {_Request.DESCRIPTOR.full_name}.") from None
