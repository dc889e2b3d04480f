"""The model that a backlog goes through: loaded here, or on a running server."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote as percent_encoded

import httpx
import orjson

from oarlock.cli.tools.loading import LocalClient
from oarlock.cli.tools.requests import as_reply, holds_tensors, request_for
from oarlock.client import AsyncClient, calls
from oarlock.errors import InvalidInput, SetupError, Timeout
from oarlock.tasks.forms import item_from_file
from oarlock.tasks.items import Kind, Text
from oarlock.tasks.stages import as_json
from oarlock.tasks.tables.replies import row_outputs

RequestOptions = Mapping[str, Any]
"""Options, by their names in a request."""
Ask = Callable[[bytes, RequestOptions], Awaitable[bytes]]
"""`FileModel.answer`, sent when there is room for it."""
_LONGEST_PIECE_MS = 3_600_000.0  # No caller waits for a piece, so the model's own deadline does not apply.


class FileModel(Protocol):
    name: str
    version: str
    route: str | None
    takes: Kind | None

    async def answer(self, data: bytes, asked: RequestOptions) -> bytes:
        """A file's results, as the items of a JSON list. Raises `OarlockError`."""


class LocalModel:
    def __init__(self, client: LocalClient) -> None:
        self._client, task = client, client.task
        self.name, self.version = client.source.name, str(client.source.version)
        self.route, self.takes = (task.route, task.takes) if task else (None, None)

    async def answer(self, data: bytes, asked: RequestOptions) -> bytes:
        request = request_for(self._client, [data], asked)
        is_table = bool(request.items) and self.takes == "rows"
        request.render = as_json if request.wants == "results" else row_outputs if is_table else None
        reply = await self._client.answer(request, _LONGEST_PIECE_MS)
        if request.wants == "results":
            return b",".join(filter(None, reply.rendered))
        outputs, remarks = reply.outputs, reply.remarks
        if is_table:
            [rows] = reply.rendered
            outputs, remarks = rows.outputs, {"results": orjson.Fragment(b"[%b]" % rows.results)}
        whole = as_reply(outputs, remarks)
        return _by_row(orjson.loads(whole)) if is_table else whole


@dataclass
class RemoteModel:
    client: AsyncClient
    name: str
    version: str
    """Named in every request, so that a release in the middle of a run mixes nothing."""
    route: str | None
    takes: Kind | None

    @classmethod
    async def on(cls, client: AsyncClient, name: str, version: int | None) -> "RemoteModel":
        path, query = (
            f"/models/{percent_encoded(name, safe='')}",
            {} if version is None else {"version": version},
        )
        # Asking for its example loads a model that is idle.
        await client.send(calls.HttpCall("GET", f"{path}/example", lambda _: None, {"params": query}))
        found = await client.send(calls.HttpCall("GET", path, httpx.Response.json, {"params": query}))
        if found["task"] == "rerank":
            raise SetupError("A server's reranker takes no files; leave out --url.")
        return cls(client, found["name"], found["version"], found["task"], found["takes"])

    async def answer(self, data: bytes, asked: RequestOptions) -> bytes:
        query = {"model": self.name, "version": self.version, **asked}
        is_array = holds_tensors(data, self.takes)
        route = self.route if self.route and not is_array else "predict"
        request: dict[str, Any] = {"content": data, "headers": {"content-type": "application/x-npz"}}
        if self.takes == "text" and not is_array:
            if not isinstance(item := item_from_file(data, "text"), Text):
                raise InvalidInput("The file is a picture or a PDF, and the model takes text.")
            pair = {"text_pair": query.pop("text_pair")} if "text_pair" in query else {}
            request = {"json": {"input": {"text": item.text, **pair}}}
        elif not is_array:
            part = {"scans": "scan", "rows": "rows"}.get(self.takes or "", "file" if self.route else "input")
            request = {"files": [(part, ("file", data))]}
        call = calls.HttpCall(
            "POST", f"/{route}", lambda reply: orjson.loads(reply.content), request | {"params": query}
        )
        try:
            reply = await self.client.send(call)
        except Timeout as error:
            if error.__cause__:  # The server is silent. Its own 504 is the file's fault, or the load's.
                raise SetupError(str(error)) from None
            raise
        if route != "predict":
            return orjson.dumps(reply["results"])[1:-1]
        if "results" in reply:
            return _by_row(reply)
        return orjson.dumps(
            {key: each for key, each in reply.items() if key not in ("model", "version", "id")}
        )


def _by_row(reply: dict[str, Any]) -> bytes:
    """/predict's reply to a table, with each row's outputs in its own result."""
    rows, columns = reply["results"], {name: tensor["data"] for name, tensor in reply["outputs"].items()}
    for name, tensor in reply["outputs"].items():
        if tensor["shape"][:1] != [len(rows)]:
            raise InvalidInput(f"Output {name!r} has no row for each of the table's.")
    for at, row in enumerate(rows):
        if "error" not in row:
            row["outputs"] = {name: values[at] for name, values in columns.items()}
    return orjson.dumps(rows)[1:-1]
