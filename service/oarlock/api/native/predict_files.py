"""The files in a /predict request: the body itself, the parts of a form, or images in JSON."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import unquote

from oarlock.api.native.predict_query import Query, read_keys
from oarlock.api.native.predict_schema import QUERY_KEYS
from oarlock.codecs.file_types import file_type, why_unknown
from oarlock.codecs.input_files import Files, has_images, open_files, unpack
from oarlock.codecs.json_reader import JsonRules
from oarlock.errors import InvalidInput, Timeout, quote
from oarlock.host.cpus import usable_cpus
from oarlock.serving.call import Call
from oarlock.serving.core import Core
from oarlock.serving.engine import THREAD_BYTES
from oarlock.spec.signature import Signature, about_input
from oarlock.spec.tensors import Tensor, stored_bytes

if TYPE_CHECKING:
    from oarlock.codecs.multipart import Part

Result = TypeVar("Result")

_QUICK_BYTES = 32 << 10
_MAX_FIELD_BYTES = 8 << 10
_MAX_THREADS = 8
# What a form may call its one file, where the model's one input has another name.
_STAND_INS = ("input", "file", "image")


class FileWork:
    """Threads of their own, and few: a flood of images queues here, and not in front of other work."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(min(max(usable_cpus(), 2), _MAX_THREADS), "oarlock-files")

    async def run(self, is_quick: bool, work: Callable[..., Result], *arguments: Any) -> Result:
        if is_quick:
            return work(*arguments)
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


class FileInputs:
    def __init__(self, core: Core, work: FileWork) -> None:
        self._json = core.json
        self._rules = JsonRules(core.settings.max_json_depth)
        self._limit = core.engine.tensor_limit
        self._work = work
        self._has_parser = False

    async def read_form(self, call: Call, body: bytes, content_type: bytes) -> tuple[Query, list["Part"]]:
        """The envelope's keys among the form's fields, and the other parts."""
        call.hold(2 * len(body))
        if self._has_parser and len(body) <= _QUICK_BYTES:
            parts = _read_parts(body, content_type)
        else:
            parts = await asyncio.to_thread(_read_parts, body, content_type)
            self._has_parser = True
        fields = [(part.name, part.data.decode(errors="replace")) for part in parts if _is_field(part)]
        keys = read_keys([(key, value) for key, value in fields if value], "form") if fields else {}
        return keys, [part for part in parts if not _is_field(part)]

    async def sort_parts(self, parts: list["Part"], signature: Signature) -> tuple[dict[str, Any], Files]:
        """By input: the tensors in JSON, and the files."""
        groups: dict[str, list[bytes]] = {}
        for part in parts:
            groups.setdefault(_input_named(part.name, signature), []).append(part.data)
        nodes: dict[str, Any] = {}
        files: dict[str | None, list[bytes]] = {}
        for name, group in groups.items():
            if len(group) == 1 and not file_type(group[0]) and _looks_like_json(group[0]):
                nodes[name] = await self._json_tensor(name, group[0])
            else:
                files[name] = group
        return nodes, files

    async def _json_tensor(self, name: str, text: bytes) -> Any:
        try:
            document = await self._json.read(b'{"input":%b}' % text, self._rules)
        except InvalidInput:
            document = None
        if not document or len(document) != 1:
            problem = "the part is neither a file of a known type nor a tensor in valid JSON."
            raise about_input(name, InvalidInput(problem))
        return document["input"]

    async def tensors(
        self,
        call: Call,
        files: Files,
        given: dict[str, Tensor],
        signature: Signature,
        timeout_ms: float | None,
    ) -> None:
        """Add the files' tensors to `given`. The request's deadline also covers the wait for a thread."""
        assert call.entry is not None
        timeout_ms = timeout_ms or call.entry.source.manifest.timeout_ms
        try:
            async with asyncio.timeout(call.started + timeout_ms / 1000 - monotonic()):
                given |= await self._unpacked(call, files, sum(map(stored_bytes, given.values())), signature)
        except TimeoutError:
            raise Timeout(f"The deadline of {timeout_ms:g} ms passed while the files were read.") from None

    async def _unpacked(
        self, call: Call, files: Files, beside: int, signature: Signature
    ) -> dict[str, Tensor]:
        # A header of a .npy file is read at once, whatever follows it.
        slow_bytes = sum(len(data) for group in files.values() for data in group if file_type(data) != "npy")
        is_quick = slow_bytes <= _QUICK_BYTES and not has_images(files)
        packed = await self._work.run(is_quick, open_files, files, signature, self._limit)

        size = sum(item.size for item in packed.values())
        pixel_bytes = sum(item.pixel_bytes for item in packed.values())
        self._limit.check(beside + size, "The request's tensors")
        self._limit.check(pixel_bytes, "The decoded images")
        call.hold(call.held + size + pixel_bytes)
        call.check_fair_share()
        return await self._work.run(not pixel_bytes and size <= THREAD_BYTES // 2, unpack, packed)


def lone_file(body: bytes, content_type: bytes, name: str | None) -> Files:
    """The body's bytes decide how it is read, whichever file type its Content-Type names."""
    if file_type(body) is None:
        raise InvalidInput(
            f"Content-Type {quote(content_type.decode('latin-1'))} promises a file, but the body "
            f"{why_unknown(body)}; expected .npy, .npz, JPEG, PNG, WebP, TIFF, BMP or GIF."
        )
    return {name: [body]}


def _read_parts(body: bytes, content_type: bytes) -> list["Part"]:
    from oarlock.codecs.multipart import read_parts

    return read_parts(body, content_type)


def _is_field(part: "Part") -> bool:
    is_key = part.name in QUERY_KEYS and part.name != "input"
    return is_key and not part.is_upload and len(part.data) <= _MAX_FIELD_BYTES and not file_type(part.data)


def _looks_like_json(data: bytes) -> bool:
    return data[:64].lstrip().startswith((*(b"%c" % start for start in b'[{"-0123456789'), b"true", b"false"))


def _input_named(name: str, signature: Signature) -> str:
    # Browsers and HTTP libraries write a quote or a line end in a name as %22 or %0A.
    for spelling in (name, unquote(name)):
        if spelling in signature.raw_inputs or spelling in signature.optional:
            return spelling
    if name in _STAND_INS and len(signature.inputs) == 1:
        return signature.only_input()
    return signature.input(name).name
