"""The gRPC services' message classes.

They are made from compiled descriptors, which every protobuf release reads, in a pool of their own:
the default pool may already hold tritonclient's or KServe's package `inference`.
"""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from oarlock.errors import InvalidInput

Message = Any
"""Its fields are known only at run time."""

_POOL = DescriptorPool()
for _file in FileDescriptorSet.FromString((files(__package__) / "proto/descriptors.binpb").read_bytes()).file:
    _POOL.AddSerializedFile(_file.SerializeToString())

INFERENCE = "inference.GRPCInferenceService"
HEALTH = "grpc.health.v1.Health"


def messages_of(service: str, method: str) -> tuple[Any, Any]:
    """The classes of a method's request and reply."""
    found = _POOL.FindServiceByName(service).methods_by_name[method]
    return GetMessageClass(found.input_type), GetMessageClass(found.output_type)


def parse(kind: Any, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"The message is not a valid {kind.DESCRIPTOR.full_name}.") from None


def read_parameters(parameters: Message) -> dict[str, Any]:
    return {
        key: getattr(value, field)
        for key, value in parameters.items()
        if (field := value.WhichOneof("parameter_choice"))
    }
