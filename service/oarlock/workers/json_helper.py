"""Reading JSON bodies without holding the event loop: here where that is quick, else in a child."""

from dataclasses import asdict
from functools import reduce
from operator import getitem
from time import monotonic
from typing import Any

from oarlock.codecs.json_reader import JsonReader, JsonRules, NotQuick
from oarlock.errors import InvalidInput, error_for
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Array
from oarlock.workers.json_process import JsonProcess

_LONGEST_LINE = 3
_WORTH_SENDING_BYTES = 1 << 20


def _rebuilt(kind: str, array: Array) -> Array | InvalidInput | str:
    if kind == "ndarray":
        return array
    text = str(array.data, "utf-8")
    return text if kind == "str" else InvalidInput(text)


class JsonHelper:
    def __init__(self, tensor_limit: Limit) -> None:
        self._reader = JsonReader()
        self._limit = tensor_limit
        self._process = JsonProcess()
        self._in_line = 0
        self._busy_until = 0.0

    async def read(self, body: bytes, rules: JsonRules) -> Any:
        try:
            if len(body) < _WORTH_SENDING_BYTES:
                return self._reader.read(body, rules, quick=True)
            # Where such bodies come faster than one core parses them, the child takes a share.
            started = monotonic()
            if self._in_line >= _LONGEST_LINE or (not self._in_line and started > self._busy_until):
                document = self._reader.read(body, rules, quick=True)
                self._busy_until = 2 * monotonic() - started
                return document
        except NotQuick:
            pass
        self._in_line += 1
        try:
            terms = {"rules": asdict(rules), "limit": asdict(self._limit)}
            header, arrays = await self._process.ask(terms, body)
        finally:
            self._in_line -= 1
        if "error" in header:
            raise error_for(header["code"], header["error"])
        for at, ((*path, last), kind) in enumerate(header["places"]):
            reduce(getitem, path, header["document"])[last] = _rebuilt(kind, arrays[str(at)])
        return header["document"]

    async def close(self) -> None:
        await self._process.close()
