"""Golden cases of a task: `CASE.json` holds the `results` that are expected, and the items.

The items are its `input`, as in a request, or else the one other file that is named `CASE.*`. So a saved
reply beside the picture that gave it is a case.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from oarlock.checks.golden import Match
from oarlock.checks.golden_files import ITEM_SUFFIXES
from oarlock.checks.result_differences import result_difference
from oarlock.codecs.json_reader import RawJson
from oarlock.errors import InvalidInput, LoadError, quote
from oarlock.spec.manifest import Golden
from oarlock.tasks.forms import item_from_file, read_items
from oarlock.tasks.items import Item, Kind, Options, Result
from oarlock.tasks.stages import results_in

OPTION_KEYS = (
    "top_k",
    "threshold",
    "prompt",
    "truncate",
    "max_pair_tokens",
    "pages",
    "on_error",
    "keep",
    "match",
    "own",
)


@dataclass(frozen=True, slots=True)
class ItemCase:
    name: str
    items: Sequence[Item]
    options: Options
    expected: list[Result]


def read_cases(folder: Path, kind: Kind) -> list[ItemCase]:
    cases = []
    for path in sorted(folder.glob("[!.]*.json")):
        try:
            data = path.read_bytes()
            # Users may keep other JSON files there. One beside an item, with a `result`, is a misspelt case.
            if b'"results"' in data or (b'"result"' in data and _files_beside(path)):
                cases.append(_read_case(path, json.loads(data), kind))
        except (InvalidInput, KeyError, TypeError, ValueError) as error:
            why = (
                error
                if isinstance(error, InvalidInput)
                else "it is not a JSON object with a list of `results`."
            )
            raise LoadError(f"Golden case golden/{path.name} cannot be used: {why}") from None
    return cases


def _read_case(path: Path, case: dict[str, Result], kind: Kind) -> ItemCase:
    # A wrong order of columns would fail the case, so matching by position is safe here.
    options = replace(Options(match="position"), **_options_in(case))
    if "input" in case:
        node = case["input"]
        is_raw = kind in ("rows", "anything")
        items = read_items(RawJson(json.dumps(node).encode()) if is_raw else node, kind == "anything")
    else:
        files = _files_beside(path)
        if len(files) != 1:
            raise InvalidInput(
                f"it needs `input`, or one file such as {path.stem}.jpg or {path.stem}.csv beside it."
            )
        items = [item_from_file(files[0].read_bytes(), kind)]
    if items[0].kind != kind:
        raise InvalidInput(f"it holds {items[0].kind}, and the model takes {kind}.")
    return ItemCase(path.stem, items, options, list(case["results"]))


def _files_beside(case: Path) -> list[Path]:
    return [f for f in case.parent.iterdir() if f.stem == case.stem and f.suffix.lower() in ITEM_SUFFIXES]


def _options_in(case: dict[str, Any]) -> dict[str, Any]:
    options, types = {}, get_type_hints(Options)
    for key in case.keys() & OPTION_KEYS:
        try:
            options[key] = TypeAdapter(types[key]).validate_python(case[key])
        except ValidationError:
            raise InvalidInput(f"`{key}` cannot be {quote(case[key])}.") from None
    return options


def options_of_format_2(case: ItemCase) -> Options | None:
    """For a case that may be of that format, the options that give its results.

    It stored no result for an empty row of a CSV file, and no `row` in the others. It read every page from
    its picture, in one pass and row by row, and stored no `page`.
    """
    keys = {key for result in case.expected if isinstance(result, dict) for key in result}
    if case.items[0].kind == "rows":
        return None if "row" in keys else replace(case.options, skip_empty_rows=True)
    if case.items[0].kind != "pictures" or "page" in keys or not keys & {"text", "lines"}:
        return None
    overrides = {**case.options.own.get("overrides", {}), "is_plain": True}
    return replace(case.options, own={"overrides": overrides, "text_layer": "false"})


def compare(case: ItemCase, pieces: Sequence[bytes], rules: Golden) -> Match:
    difference = result_difference(results_in(pieces), case.expected, rules)
    return Match(case.name, "results", difference.largest, difference.problem)


def changed_options(options: Options) -> dict[str, Any]:
    """Those that a case must state."""
    return {key: value for key in OPTION_KEYS if (value := getattr(options, key)) != getattr(Options(), key)}
