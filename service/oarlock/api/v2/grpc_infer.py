"""ModelInfer: a message's tensors to the engine, and its outputs into a message."""

from collections.abc import Iterator
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from oarlock.api.v2.checks import (
    check_new,
    check_strings,
    holds_pictures,
    picture_files,
    refuse_unsupported,
    schedule,
)
from oarlock.api.v2.grpc_messages import INFERENCE, Message, messages_of, read_parameters
from oarlock.api.v2.grpc_wire import Parts, split_request
from oarlock.codecs.protobuf_wire import field_head
from oarlock.codecs.raw import read_shape, reshaped
from oarlock.codecs.v2_tensors import DATATYPES, dtype_of, read_elements, read_raw, read_strings, write_raw
from oarlock.errors import InvalidInput, TooLarge, about_input
from oarlock.host.threads import COPYING, PARSING, offload
from oarlock.serving.call import Call
from oarlock.serving.engine import Engine
from oarlock.serving.request import Request
from oarlock.spec.casting import cast
from oarlock.spec.limits import Limit
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import DTYPES, Array, Outputs

_Reply = messages_of(INFERENCE, "ModelInfer")[1]
_RAW_OUTPUTS = _Reply.DESCRIPTOR.fields_by_name["raw_output_contents"].number

# The field of `contents` for each datatype, and the dtype of that field.
_CONTENTS = {
    "BOOL": ("bool_contents", "bool"),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int_contents", "int32")),
    "INT64": ("int64_contents", "int64"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint_contents", "uint32")),
    "UINT64": ("uint64_contents", "uint64"),
    "FP32": ("fp32_contents", "float32"),
    "FP64": ("fp64_contents", "float64"),
    "BYTES": ("bytes_contents", "string"),
}


async def infer(engine: Engine, call: Call, data: bytes) -> bytes:
    """Answer a serialised ModelInferRequest with a serialised reply."""
    parts = split_request(data)
    request = parts.request
    name, version = request.model_name, request.model_version or None
    engine.expect(call, name, version)
    timeout_ms, priority = schedule(read_parameters(request.parameters) if request.parameters else {})
    servable = await engine.route(call, name, version, timeout_ms, priority=priority)
    tensors, outputs, raw = request.inputs, request.outputs, parts.raw
    if raw and len(raw) != len(tensors):
        raise InvalidInput(f"The message has {len(tensors)} inputs and {len(raw)} `raw_input_contents`.")
    wanted = _wanted(outputs) if outputs else None

    kind = PARSING if not raw or any(tensor.datatype == "BYTES" for tensor in tensors) else COPYING
    decoded = await offload(len(data), kind, _read_inputs, parts, servable.signature, engine.tensor_limit)
    decoded.outputs, request_id = wanted, request.id
    # Any part of a message keeps the whole of it in memory.
    del data, parts, request, tensors, outputs, raw

    reply = await engine.answer(call, decoded)
    message = _Reply(model_name=reply.model, model_version=reply.version, id=request_id)
    kind = PARSING if any(array.dtype.hasobject for array in reply.outputs.values()) else COPYING
    return await offload(reply.size, kind, _serialised, message, reply.outputs)


def _wanted(outputs: Message) -> list[str]:
    for output in outputs:
        if output.parameters:
            refuse_unsupported(read_parameters(output.parameters))
    return [output.name for output in outputs]


def _read_inputs(parts: Parts, signature: Signature, limit: Limit) -> Request[None]:
    decoded: Request[None] = Request()
    given = decoded.tensors
    strings = []
    typed_bytes = 0
    for index, tensor in enumerate(parts.request.inputs):
        name = tensor.name
        check_new(decoded, name)
        if tensor.parameters:
            refuse_unsupported(read_parameters(tensor.parameters))
        try:
            dtype, shape = dtype_of(tensor.datatype), read_shape(tensor.shape[:])
            if dtype.hasobject:
                strings.append(shape)
                check_strings(strings, limit)
            contents = parts.contents(index, prod(shape) if dtype.hasobject else 0)
            if holds_pictures(name, tensor.datatype, signature):
                typed = (element for step in contents for element in step.bytes_contents)
                elements = read_elements(parts.raw[index], prod(shape)) if parts.raw else typed
                decoded.files[name] = picture_files(elements)
            elif not parts.raw:
                typed_bytes += prod(shape) * dtype.itemsize
                limit.check(typed_bytes, "The request's tensors")
                given[name] = reshaped(_from_contents(contents, tensor.datatype, dtype, shape), shape)
            elif any(step.ListFields() for step in contents):
                raise InvalidInput("it has both `contents` and `raw_input_contents`; send one.")
            else:
                given[name] = read_raw(parts.raw[index], dtype, shape)
        except (InvalidInput, TooLarge) as error:
            raise about_input(name, error) from None
    return decoded


def _from_contents(
    contents: Iterator[Message], datatype: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> Array:
    own_field, stored = _CONTENTS.get(datatype, ("raw_input_contents", dtype.name))
    flat, filled = np.empty(prod(shape), dtype), 0
    for field, values in chain.from_iterable(step.ListFields() for step in contents):
        if field.name != own_field:
            raise InvalidInput(f"{datatype} values belong in `{own_field}`, not `{field.name}`.")
        start, filled = filled, filled + len(values)
        if filled > flat.size:
            raise InvalidInput(f"shape {list(shape)} needs {flat.size} values, and it has more.")
        if dtype.hasobject:
            flat[start:filled] = read_strings(values, len(values), start)
        else:
            flat[start:filled] = cast(np.array(values[:], DTYPES[stored]), dtype)
    return flat[:filled]


def _serialised(reply: Message, outputs: Outputs) -> bytes:
    """The tensors' bytes are appended as fields by hand. That copies them once; protobuf takes several."""
    fields: list[bytes | memoryview] = []
    for name, array in outputs.items():
        reply.outputs.add(name=name, datatype=DATATYPES[array.dtype], shape=array.shape)
        data = write_raw(array)
        fields += (field_head(_RAW_OUTPUTS, len(data)), data)
    return b"".join([reply.SerializeToString(), *fields])
