"""A /predict submission as tensors and files, by input."""

from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote

import numpy as np

from oarlock.api.http.exchange import Exchange
from oarlock.api.native.media import CSV, TEXT
from oarlock.api.native.predict_schema import PredictRequest
from oarlock.api.native.submission import Submission
from oarlock.api.native.submitted_items import STAND_INS, kind_of_part
from oarlock.codecs.file_types import IMAGE_TYPES, IMAGE_WORDS, file_type, why_unknown
from oarlock.codecs.json_reader import JsonRules
from oarlock.codecs.json_tensors import read_tensor
from oarlock.errors import InvalidInput, TooLarge, about_input, quote
from oarlock.host.threads import COPYING, offload
from oarlock.serving.call import Call
from oarlock.serving.core import Core
from oarlock.serving.request import Request
from oarlock.spec.signature import Signature
from oarlock.spec.tensors import Tensor
from oarlock.tasks.forms import is_item_form, mark_of, read_items
from oarlock.tasks.items import Picture

if TYPE_CHECKING:
    from oarlock.codecs.multipart import Part

Nodes = dict[str | None, Any]
"""Tensors in JSON, by input. Under None stands one that was sent with no input's name."""


async def read_inputs(
    core: Core, exchange: Exchange, submission: Submission[PredictRequest], request: Request[Any]
) -> None:
    """Into the request's `tensors` and `files`."""
    envelope, signature, files = submission.envelope, submission.servable.signature, request.files
    nodes: Nodes = {}
    if submission.file is not None:
        files[envelope.input] = [_checked_file(submission.file, submission.media_type)]
    elif submission.parts is not None:
        await _sort_parts(core, exchange.call, submission.parts, signature, nodes, files)
    elif envelope.inputs is not None:
        # `_read_nodes` empties it, so that the parsed lists do not wait in the queue.
        nodes = cast(Nodes, envelope.inputs)
    elif envelope.input is not None:
        nodes, envelope.input = {None: envelope.input}, None
    else:
        raise InvalidInput(f"The body needs `inputs`; the model takes {list(signature.inputs)}.")
    request.tensors = await offload(exchange.body_size, COPYING, _read_nodes, nodes, signature, files)


def holds_items(submission: Submission[PredictRequest]) -> bool:
    """Whether the request holds text, rows or scans.

    Pictures may also stand beside tensors, so they do not count.
    """
    servable, node = submission.servable, submission.envelope.input
    takes = servable.task and servable.task.takes
    if submission.file is not None:
        kind = file_type(submission.file)
        if takes == "scans":  # Raw points may begin like a picture by chance.
            return kind not in ("npy", "npz")
        return kind is None and submission.media_type in (TEXT, CSV)
    if submission.parts is not None:
        if (
            takes == "text"
            and len(servable.signature.inputs) > 1
            and all(part.name == "input" and file_type(part.data) != "npz" for part in submission.parts)
        ):
            return True
        is_tensor = [
            part.name in servable.signature.raw_inputs and kind_of_part(part) != takes
            for part in submission.parts
        ]
        return any(map(kind_of_part, submission.parts)) and not any(is_tensor)
    if node is None:
        return False
    if takes == "text" and isinstance(node, np.ndarray):
        return bool(node.dtype.hasobject)
    return is_item_form(node) and mark_of(node) != "image"


def _checked_file(body: bytes, media_type: str) -> bytes:
    """The body's bytes decide how it is read, whichever file type its Content-Type names."""
    if file_type(body) is None:
        raise InvalidInput(
            f"Content-Type {quote(media_type)} promises a file, but the body {why_unknown(body)}; "
            f"expected .npy, .npz, {IMAGE_WORDS}."
        )
    return body


def _read_nodes(
    nodes: Nodes, signature: Signature, files: dict[str | None, list[bytes]]
) -> dict[str, Tensor]:
    """Pictures are added to `files`, still to be decoded."""
    given: dict[str, Tensor] = {}
    for sent_as, node in nodes.items():
        is_picture = mark_of(node) == "image"
        name = (
            sent_as
            if sent_as is not None or (is_picture and len(signature.inputs) > 1)
            else signature.only_input()
        )
        dtype = signature.dtype_of(name) if name is not None else None
        try:
            if name is None or dtype is None or is_picture:
                files[name] = [_checked_picture(item) for item in read_items(node)]
            else:
                given[name] = read_tensor(node, dtype)
        except (InvalidInput, TooLarge) as error:
            raise (error if name is None else about_input(name, error)) from None
    nodes.clear()
    return given


def _checked_picture(item: Any) -> bytes:
    assert isinstance(item, Picture)
    if file_type(item.data) not in IMAGE_TYPES:
        raise InvalidInput(f"the image {why_unknown(item.data)}; expected a {IMAGE_WORDS} file.")
    return item.data


async def _sort_parts(
    core: Core,
    call: Call,
    parts: list["Part"],
    signature: Signature,
    nodes: Nodes,
    files: dict[str | None, list[bytes]],
) -> None:
    for part in parts:
        files.setdefault(_input_named(part, signature), []).append(part.data)
    for name, group in list(files.items()):
        if name is not None and len(group) == 1 and not file_type(group[0]) and _looks_like_json(group[0]):
            try:
                rules = JsonRules(core.settings.max_json_depth)
                document = await core.engine.offload.read_json(call, b'{"inputs":{"x":%b}}' % group[0], rules)
            except InvalidInput:
                document = {}
            if len(document) != 1 or len(document["inputs"]) != 1:
                problem = "the part is neither a file of a known type nor a tensor in valid JSON."
                raise about_input(name, InvalidInput(problem))
            nodes[name] = document["inputs"]["x"]
            del files[name]


def _looks_like_json(data: bytes) -> bool:
    return data[:64].lstrip().startswith((*(b"%c" % start for start in b'[{"-0123456789'), b"true", b"false"))


def _input_named(part: "Part", signature: Signature) -> str | None:
    # Browsers and HTTP libraries write a quote or a line end in a name as %22 or %0A.
    for spelling in (part.name, unquote(part.name)):
        if spelling in signature.raw_inputs or spelling in signature.optional:
            return spelling
    if part.name in STAND_INS and len(signature.inputs) == 1:
        return signature.only_input()
    if part.name in STAND_INS and file_type(part.data) in (*IMAGE_TYPES, "npz"):
        return None
    return signature.input(part.name).name
