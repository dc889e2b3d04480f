"""Items as they stand in JSON, and in files."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from oarlock.codecs.file_types import IMAGE_TYPES, file_type, why_unknown
from oarlock.codecs.json_reader import RawJson
from oarlock.codecs.raw import file_from_base64, whole_as_int
from oarlock.errors import InvalidInput, quote
from oarlock.tasks.items import Anything, Item, Kind, Picture, Scan, Table, Text

ITEM_KEYS = {"image": (), "text": ("text_pair",), "scan": ("fields",)}
"""The key that marks each form, and those that may stand beside it."""


def is_item_form(node: Any) -> bool:
    return type(node) is RawJson or mark_of(node) is not None


def mark_of(node: Any) -> str | None:
    """The key that marks an item's form. Of a list of such objects, that of the first."""
    first = node[0] if type(node) is list and node else node
    return next((key for key in ITEM_KEYS if key in first), None) if type(first) is dict else None


def read_items(node: Any, for_hooks: bool = False) -> list[Item]:
    """From the `input` of `read_json`'s document."""
    if isinstance(node, RawJson):
        return [Anything(node.text, is_json=True) if for_hooks else Table("json", node.text)]
    if isinstance(node, list) and mark_of(node):
        items = [item for each in node for item in read_items(each)]
        if len({item.kind for item in items}) > 1:
            raise InvalidInput("The items of one request must be of one kind.")
        return items
    if not isinstance(node, dict):
        return [
            Text(text)
            for text in _strings(
                node, "`input` must be text, or an object with `image`, `text`, `rows` or `scan`"
            )
        ]
    mark = mark_of(node)
    if mark is None:
        raise InvalidInput(f"`input` needs `image`, `text`, `rows` or `scan`, and has {quote(list(node))}.")
    for key in node.keys() - {mark, *ITEM_KEYS[mark]}:
        raise InvalidInput(f"`{mark}` takes no {quote(key)} beside it; the settings are in model.yaml.")
    what = "a string" if mark == "text" else "a file in base64, a data URL"
    given = _strings(node[mark], f"`{mark}` must be {what}, or a list of one or more of them")
    if mark == "text":
        return paired_texts(given, node.get("text_pair"))
    try:
        files = [file_from_base64(text) for text in given]
    except InvalidInput as error:
        raise InvalidInput(f"`{mark}`: {error}") from None
    if mark == "image":
        return [Picture(data) for data in files]
    return [Scan(data, read_fields(node.get("fields"))) for data in files]


def read_fields(fields: Any) -> int | None:
    fields = whole_as_int(fields)
    if fields is not None and (type(fields) is not int or not 3 <= fields <= 64):
        raise InvalidInput(f"`fields` must be a whole number from 3 to 64, not {quote(fields)}.")
    return fields


def paired_texts(texts: list[str], pair: Any) -> list[Item]:
    """A single text on either side goes with each of the other's."""
    if pair is None:
        return [Text(text) for text in texts]
    pairs = _strings(pair, "`text_pair` must be a string, or a list of them")
    if len(texts) != len(pairs) and 1 not in (len(texts), len(pairs)):
        raise InvalidInput(f"There are {len(texts)} of `text` and {len(pairs)} of `text_pair`.")
    count = max(len(texts), len(pairs))
    return [Text(texts[at % len(texts)], pairs[at % len(pairs)]) for at in range(count)]


def _strings(node: Any, rule: str) -> list[str]:
    listed = node.tolist() if isinstance(node, np.ndarray) else node
    strings = listed if isinstance(listed, list) else [listed]
    if not strings or not all(isinstance(each, str) for each in strings):
        raise InvalidInput(f"{rule}.")
    return strings


def item_from_file(
    data: bytes, takes: Kind | None, stated: Kind | None = None, fields: int | None = None
) -> Item:
    """For a model that `takes` a kind. The sender may have `stated` one, by a media type or a part's name."""
    if takes in ("anything", "scans"):
        kind: Kind = takes
    elif file_type(data) in (*IMAGE_TYPES, "PDF"):  # Whatever is stated, so that it is refused as that.
        return Picture(data)
    else:
        kind = "rows" if (takes, stated) == ("rows", "text") else stated or takes or "text"
    if kind == "pictures":
        raise InvalidInput(f"The file {why_unknown(data)}; expected a picture.")
    if kind == "text":
        try:
            return Text(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InvalidInput("The text is not UTF-8; save it as that.") from None
    if kind == "rows":
        return Table("matrix" if file_type(data) in ("npy", "npz") else "csv", data)
    return Scan(data, fields) if kind == "scans" else Anything(data, is_json=False)


def write_items(items: Sequence[Item]) -> Any:
    """The `input` that gives these items, for orjson. None where JSON has no form for them."""
    first = items[0]
    if isinstance(first, Table | Anything):
        is_json = first.format == "json" if isinstance(first, Table) else first.is_json
        return orjson.Fragment(first.data) if is_json and len(items) == 1 else None

    if len({(getattr(item, "pair", None) is None, getattr(item, "fields", None)) for item in items}) > 1:
        return [write_items([item]) for item in items]

    def one_or_list(values: list[Any]) -> Any:
        return values if len(values) > 1 else values[0]

    if isinstance(first, Text):
        texts = [item for item in items if isinstance(item, Text)]
        pairs = {} if first.pair is None else {"text_pair": one_or_list([item.pair for item in texts])}
        return {"text": one_or_list([item.text for item in texts]), **pairs}
    files = one_or_list([b64encode(item.data).decode() for item in items if not isinstance(item, Text)])
    if isinstance(first, Picture):
        return {"image": files}
    return {"scan": files, **({"fields": first.fields} if first.fields else {})}
