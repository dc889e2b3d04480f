"""What an infer request may ask for, on either transport."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any

from oarlock.codecs.file_types import IMAGE_TYPES, IMAGE_WORDS, file_type, why_unknown
from oarlock.errors import InvalidInput, TooLarge, quote
from oarlock.serving.request import Request
from oarlock.spec.limits import Limit
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, blank, stored_bytes

Parameters = Mapping[str, Any]

_STRING_BYTES = stored_bytes(blank((1,), DTYPES["string"]))


_MAX_CONTROL_BYTES = 64 << 10
_UNSUPPORTED_PARAMETERS = {
    "sequence_id": "sequences",
    "sequence_start": "sequences",
    "sequence_end": "sequences",
    "shared_memory_region": "shared memory",
    "shared_memory_byte_size": "shared memory",
    "classification": "classification",
}
_INSTEAD = {
    "sequences": "every request stands alone",
    "shared memory": "send the tensors in the request",
    "classification": "serve a pipeline that ends in `top_k`",
    "streaming": "send each request as a call of its own",
    "text generation": "send tensors to `infer`",
    "trace settings": "set OpenTelemetry's variables where the server starts",
    "log settings": "start the server with --log-level",
    "uploaded files and configs": "put the model and its model.yaml in the repository",
    "named repositories": "a server has one repository",
    "unloading a pipeline's models with it": "unload each by name",
}


class Unsupported(InvalidInput):
    def __init__(self, feature: str) -> None:
        super().__init__(f"Oarlock does not support {feature}; {_INSTEAD[feature]}.")


def refuse_unsupported(parameters: Parameters) -> None:
    """Any other unknown parameter is the caller's own, as the protocol allows."""
    for key, value in parameters.items():
        if value and key in _UNSUPPORTED_PARAMETERS:
            raise Unsupported(_UNSUPPORTED_PARAMETERS[key])


def schedule(parameters: Parameters) -> tuple[float | None, int]:
    """Its `timeout_ms` and its priority."""
    if not parameters:
        return None, 0
    refuse_unsupported(parameters)
    return _whole_number(parameters, "timeout") / 1000 or None, _whole_number(parameters, "priority")


def _whole_number(parameters: Parameters, key: str) -> int:
    value = parameters.get(key)
    if value is not None and (type(value) is not int or value < 0):
        raise InvalidInput(f"The parameter `{key}` must be a whole number from 0 up, not {quote(value)}.")
    return value or 0


def check_control_size(size: int) -> None:
    """For the body or message of anything but infer."""
    if size > _MAX_CONTROL_BYTES:
        limit = f"{_MAX_CONTROL_BYTES >> 10} KiB"
        raise TooLarge(f"The request is past this call's limit of {limit}; models cannot be uploaded.")


def check_new(request: Request[Any], name: str) -> None:
    if name in request.tensors or name in request.files:
        raise InvalidInput(f"Input {quote(name)} is sent twice.")


def picture_files(elements: Iterable[bytes | memoryview]) -> list[bytes]:
    files = []
    for element in elements:
        files.append(data := bytes(element))
        if file_type(data) not in IMAGE_TYPES:
            raise InvalidInput(f"a BYTES element {why_unknown(data)}; expected a {IMAGE_WORDS} file.")
    if not files:
        raise InvalidInput("it holds no picture.")
    return files


def holds_pictures(name: str, datatype: str, signature: Signature) -> bool:
    """BYTES for an input that takes pixels are a picture's file each."""
    spec = signature.inputs.get(name) if datatype == "BYTES" else None
    return spec is not None and spec.dtype != "string" and (spec.shape is None or len(spec.shape) in (3, 4))


def check_strings(shapes: Iterable[Sequence[int]], limit: Limit) -> None:
    """Check strings before they are built: in memory, a short one takes many times its size on the wire."""
    limit.check(sum(map(prod, shapes)) * _STRING_BYTES, "The request's strings")
