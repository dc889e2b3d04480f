"""A caller's pictures, text and rows as the body of a task request."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from oarlock.errors import InvalidInput


class Results(list[Any]):
    """A result for each item, page or row, with the `model` and the `version` that gave them."""

    def __init__(self, reply: Mapping[str, Any]) -> None:
        super().__init__(reply["results"])
        self.model: str = reply["model"]
        self.version: str = reply["version"]


def named_files(value: Any) -> list[tuple[str, bytes]] | None:
    """Each file's name and bytes, or None where the value is not a file, a data frame or a list of files."""
    if hasattr(value, "to_csv"):  # So that pandas need not be imported to be recognised.
        return [("rows.csv", value.to_csv(index=False).encode())]
    listed = value if isinstance(value, list | tuple) and value else [value]
    if not all(isinstance(each, bytes | bytearray | PathLike) for each in listed):
        return None
    return [
        (f"file{Path(each).suffix}", Path(each).read_bytes())
        if isinstance(each, PathLike)
        else ("file", bytes(each))
        for each in listed
    ]


def is_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(row, Mapping) for row in value)


def as_json(document: Any) -> bytes:
    try:
        return orjson.dumps(document, lambda value: value.tolist(), orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise InvalidInput(f"The input cannot be written as JSON: {error}.") from None


def task_body(items: Any, named: dict[str, Any], is_for_hooks: bool) -> dict[str, Any]:
    """The arguments of an httpx request. `named` are the keys of an item's JSON form."""
    named = {key: value for key, value in named.items() if value is not None}
    if items is not None and named:
        raise InvalidInput(f"Give the items either by position or as `{min(named)}`.")
    if files := named_files(next(iter(named.values())) if len(named) == 1 else items):
        return {"files": [("file", file) for file in files]}
    if items is None and not named:
        raise InvalidInput("No input is given; pass a Path, bytes, text or rows.")
    given = named or ({"rows": items} if is_records(items) and not is_for_hooks else items)
    return {"content": as_json({"input": given}), "headers": {"content-type": "application/json"}}
