"""ModelInfer: a message's tensors to the engine, and its outputs into a message."""

import asyncio
from collections.abc import Iterator
from itertools import repeat
from math import prod
from typing import Any

import numpy as np

from oarlock.api.v2.grpc_messages import INFERENCE, Message, messages_of, parse, read_parameters
from oarlock.api.v2.terms import SLOW_THREAD_BYTES, check_strings, refuse_unsupported, schedule, sent_twice
from oarlock.call import Call
from oarlock.codecs.raw import read_shape, reshaped
from oarlock.codecs.v2_tensors import DATATYPES, dtype_of, read_raw, read_strings, write_raw
from oarlock.engine import THREAD_BYTES, Engine
from oarlock.errors import InvalidInput, TooLarge
from oarlock.inputs.binding import about_input
from oarlock.inputs.casting import cast
from oarlock.limits import Limit
from oarlock.tensors import DTYPES, Array, Outputs, Tensor

_Request, _Reply = messages_of(INFERENCE, "ModelInfer")
_RAW_OUTPUT_TAG = bytes([_Reply.DESCRIPTOR.fields_by_name["raw_output_contents"].number << 3 | 2])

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
_STEP_ELEMENTS = 1 << 15  # One call into C holds the GIL, so long lists go in steps.
_MAX_LISTED = 4096


async def infer(engine: Engine, call: Call, data: bytes) -> bytes:
    """From one serialised message to the other."""
    engine.body_limit.check(len(data), "The message")
    call.hold(len(data))
    request = parse(_Request, data)
    del data
    engine.route(call, request.model_name, request.model_version or None)
    tensors, outputs, raw = request.inputs, request.outputs, request.raw_input_contents
    _check_count(tensors, "inputs")
    if raw and len(raw) != len(tensors):
        raise InvalidInput(f"The message has {len(tensors)} inputs and {len(raw)} `raw_input_contents`.")
    timeout_ms = schedule(call, _parameters(request)) if request.parameters else None
    wanted = _wanted(outputs) if outputs else None

    if call.held > THREAD_BYTES or (
        call.held > SLOW_THREAD_BYTES and (not raw or any(tensor.datatype == "BYTES" for tensor in tensors))
    ):
        given = await asyncio.to_thread(_read_inputs, tensors, raw, engine.tensor_limit)
    else:
        given = _read_inputs(tensors, raw, engine.tensor_limit)
    assert call.entry is not None
    reply = _Reply(model_name=call.entry.name, model_version=call.entry.version, id=request.id)
    # Any part of a message keeps the whole of it in memory.
    del request, tensors, outputs, raw

    results = await engine.infer(call, given, wanted, timeout_ms)
    if call.held > THREAD_BYTES or (
        call.held > SLOW_THREAD_BYTES and any(array.dtype.hasobject for array in results.values())
    ):
        return await asyncio.to_thread(_serialised, reply, results)
    return _serialised(reply, results)


def _check_count(listed: Message, what: str) -> None:
    if len(listed) > _MAX_LISTED:
        raise InvalidInput(f"The message has {len(listed)} {what}, and can have at most {_MAX_LISTED}.")


def _parameters(owner: Message) -> dict[str, Any]:
    _check_count(owner.parameters, "parameters")
    return read_parameters(owner.parameters)


def _wanted(outputs: Message) -> list[str]:
    _check_count(outputs, "outputs")
    for output in outputs:
        if output.parameters:
            refuse_unsupported(_parameters(output))
    return [output.name for output in outputs]


def _read_inputs(tensors: Message, raw: Message, limit: Limit) -> dict[str, Tensor]:
    given: dict[str, Tensor] = {}
    strings = []
    for tensor, data in zip(tensors, raw or repeat(None), strict=False):
        name = tensor.name
        if name in given:
            raise sent_twice(name)
        if tensor.parameters:
            refuse_unsupported(_parameters(tensor))
        try:
            _check_count(tensor.shape, "dimensions in one shape")
            dtype, shape = dtype_of(tensor.datatype), read_shape(tensor.shape[:])
            if dtype.hasobject:
                strings.append(shape)
                check_strings(strings, limit)
            if data is None:
                given[name] = _from_contents(tensor, dtype, shape)
            elif tensor.HasField("contents") and tensor.contents.ListFields():
                raise InvalidInput("it has both `contents` and `raw_input_contents`; send one.")
            else:
                given[name] = read_raw(data, dtype, shape)
        except (InvalidInput, TooLarge) as error:
            raise about_input(name, error) from None
    return given


def _from_contents(tensor: Message, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    own_field, stored = _CONTENTS.get(tensor.datatype, ("raw_input_contents", dtype.name))
    values: Any = []
    for field, values in tensor.contents.ListFields():  # noqa: B007 (the last is the only one)
        if field.name != own_field:
            raise InvalidInput(f"{tensor.datatype} values belong in `{own_field}`, not `{field.name}`.")
    if len(values) != prod(shape):
        raise InvalidInput(f"shape {list(shape)} needs {prod(shape)} values, not {len(values)}.")
    if dtype.hasobject:
        return reshaped(read_strings(values, len(values)), shape)
    flat = np.empty(len(values), DTYPES[stored])
    for at in range(0, flat.size, _STEP_ELEMENTS):
        flat[at : at + _STEP_ELEMENTS] = values[at : at + _STEP_ELEMENTS]
    return reshaped(cast(flat, dtype), shape)


def _serialised(reply: Message, outputs: Outputs) -> bytes:
    """The tensors' bytes are appended as fields by hand. That copies them once; protobuf takes several."""
    fields: list[bytes | memoryview] = []
    for name, array in outputs.items():
        reply.outputs.add(name=name, datatype=DATATYPES[array.dtype], shape=array.shape)
        data = write_raw(array)
        fields += (_RAW_OUTPUT_TAG, bytes(_varint(len(data))), data)
    return b"".join([reply.SerializeToString(), *fields])


def _varint(number: int) -> Iterator[int]:
    while number > 0x7F:
        yield number & 0x7F | 0x80
        number >>= 7
    yield number
