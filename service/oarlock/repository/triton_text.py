"""Triton's `config.pbtxt`, through protobuf's text parser, with the fields that Oarlock reads."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from oarlock.errors import quote, suggest

KINDS = ("KIND_AUTO", "KIND_GPU", "KIND_CPU", "KIND_MODEL")
# A type in a list is repeated. The text format goes by names, so the fields' numbers do not matter.
_MESSAGES: dict[str, dict[str, str | list[str]]] = {
    "ModelConfig": {
        "name": "string",
        "platform": "string",
        "backend": "string",
        "version_policy": "VersionPolicy",
        "max_batch_size": "int64",
        "input": ["Tensor"],
        "output": ["Tensor"],
        "dynamic_batching": "DynamicBatching",
        "instance_group": ["InstanceGroup"],
        "default_model_filename": "string",
    },
    "VersionPolicy": {"latest": "Latest", "all": "All", "specific": "Specific"},
    "Latest": {"num_versions": "uint32"},
    "All": {},
    "Specific": {"versions": ["uint64"]},
    "Tensor": {"name": "string", "label_filename": "string"},
    "DynamicBatching": {"max_queue_delay_microseconds": "uint64", "default_queue_policy": "QueuePolicy"},
    "QueuePolicy": {"max_queue_size": "uint32"},
    "InstanceGroup": {"name": "string", "kind": "Kind", "count": "int64"},
}
# Triton's other fields of those messages. Any name besides is a typo, which may hide a version policy.
_UNREAD = {
    "ModelConfig": "runtime batch_input batch_output optimization sequence_batching ensemble_scheduling "
    "cc_model_filenames metric_tags parameters model_warmup model_operations model_transaction_policy "
    "model_repository_agents response_cache model_metrics",
    "Tensor": "data_type dims format reshape is_shape_tensor allow_ragged_batch optional "
    "is_non_linear_format_io",
    "DynamicBatching": "preferred_batch_size preserve_ordering priority_levels default_priority_level "
    "priority_queue_policy",
    "QueuePolicy": "timeout_action default_timeout_microseconds allow_timeout_override",
    "InstanceGroup": "rate_limiter gpus secondary_devices profile passive host_policy",
}
# The model's file says the same.
_REDUNDANT = {"data_type", "dims", "format"}
# Strings and comments come first, so that they are left as they are.
_LIST_WITHOUT_COLON = re.compile(
    r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*)|\b(\w++)(?=(?:\s|#.*+)*+\[)"""
)


def parse(text: str) -> tuple[Any, list[str]]:
    """The message, and the fields that it has no place for. Raises `text_format.ParseError`."""
    # The parser skips an unknown list only after a colon, and Triton's examples leave that out.
    text = _LIST_WITHOUT_COLON.sub(lambda found: found[1] or f"{found[2]}:", text)
    config = text_format.Parse(text, _config_class()(), allow_unknown_field=True)
    return config, list(dict.fromkeys(_skipped_fields(text)))


def _skipped_fields(text: str) -> Iterator[str]:
    tokens = text_format.Tokenizer(text.split("\n"))
    # For each open brace: the message's type, or None within a skipped one, its path, and its last field.
    scopes: list[tuple[str | None, str, str]] = [("ModelConfig", "", "")]
    while not tokens.AtEnd():
        token = tokens.token
        tokens.NextToken()
        message, path, field = scopes[-1]
        if token in ("{", "<"):
            kind = _MESSAGES[message].get(field) if message else None
            scopes.append((kind[0] if isinstance(kind, list) else kind, f"{path}{field}.", ""))
        elif token in ("}", ">"):
            scopes.pop()
        elif token.isidentifier() and tokens.token in (":", "{", "<"):
            scopes[-1] = (message, path, token)
            if message is None or token in _MESSAGES[message]:
                continue
            if token not in (unread := _UNREAD.get(message, "").split()):
                hint = suggest(token, [*_MESSAGES[message], *unread])
                raise text_format.ParseError(f"Triton has no field {quote(path + token)}; {hint}")
            if token not in _REDUNDANT:
                yield path + token


@cache
def _config_class() -> Any:
    """In proto2, which tells a field that is 0 from one that is left out."""
    file = FileDescriptorProto(name="triton.proto")
    kinds = file.enum_type.add(name="Kind")
    for number, name in enumerate(KINDS):
        kinds.value.add(name=name, number=number)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=key, number=number, label=FieldDescriptorProto.LABEL_OPTIONAL)
            if isinstance(kind, list):
                field.label, kind = FieldDescriptorProto.LABEL_REPEATED, kind[0]
            if kind.islower():
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type_name = f".{kind}"
    pool = DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return GetMessageClass(pool.FindMessageTypeByName("ModelConfig"))
