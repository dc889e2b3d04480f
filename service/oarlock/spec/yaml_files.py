"""Read a user's YAML file into a pydantic model, with errors that name file, key and fix."""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from oarlock.errors import LoadError, quote, suggest

_MAX_BYTES = 1 << 20
_TEXT = "tag:yaml.org,2002:str"
_LISTS_OF_NAMES = ("labels", "columns", "models", "label_list")


class Section(BaseModel):
    """A mapping in a YAML file. It refuses unknown keys, and suggests the nearest one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        for key, value in data.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {quote(key)}; {cls._hint(str(key))}")
            # YAML reads `yes` and `on` as true, which pydantic would take for the number 1.
            if isinstance(value, bool) and bool not in _types_in(cls.model_fields[key].annotation):
                raise ValueError(f"{key!r} cannot be {str(value).lower()}")
        return data

    @classmethod
    def _hint(cls, key: str) -> str:
        for name, info in cls.model_fields.items():
            if key in getattr(info.annotation, "model_fields", ()):
                return f"it belongs under {name!r}."
        return suggest(key, cls.model_fields)


def _types_in(annotation: Any) -> Iterator[Any]:
    yield type(annotation) if isinstance(annotation, bool) else annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def keep_names_as_typed(mapping: yaml.MappingNode) -> None:
    """In a list of names, YAML would read 010 as 8, 1.10 as 1.1, and `no` as false."""
    for key, value in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.value in _LISTS_OF_NAMES:
            for each in value.value if isinstance(value, yaml.SequenceNode) else ():
                if isinstance(each, yaml.ScalarNode) and each.value:
                    each.tag = _TEXT


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keep_names_as_typed(node)
        seen = set()  # PyYAML keeps the last of two equal keys without a word.
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{quote(key.value)} is set twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_scalar_int(self, node: yaml.ScalarNode) -> int | str:
        """Digits after a 0 stay text, and are decimal where a key wants a number: nobody means octal."""
        return node.value if re.fullmatch(r"0[0-9]+", node.value) else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_scalar_int)

Schema = TypeVar("Schema", bound=BaseModel)


def read_yaml(path: Path, schema: type[Schema], label: str) -> Schema:
    """`label` is how errors name the file, so that they never show a server path."""
    try:
        return parse_yaml(read_capped(path), schema, label)
    except OSError as error:
        raise LoadError(f"{label} cannot be read: {error.strerror}.") from None


def read_capped(path: Path) -> bytes:
    """No more of it than `parse_yaml` needs to refuse one that is too large."""
    with path.open("rb") as file:
        return file.read(_MAX_BYTES + 1)


def parse_yaml(raw: bytes, schema: type[Schema], label: str) -> Schema:
    if len(raw) > _MAX_BYTES:
        raise LoadError(f"{label} is larger than 1 MiB, so it cannot be a settings file.")
    try:
        data = yaml.load(raw, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise LoadError(
            f"{label}{line} is not valid YAML: {error.problem}.{_blank_hint(error, raw)}"
        ) from None
    except yaml.YAMLError:
        raise LoadError(f"{label} is not text; save it as UTF-8.") from None
    except Exception as error:  # A tag such as !!timestamp lets PyYAML raise nearly anything.
        raise LoadError(f"{label} is not valid YAML: {error}.") from None
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        raise LoadError(f"{label}: {explain(error)}") from None


def _blank_hint(error: yaml.MarkedYAMLError, raw: bytes) -> str:
    """Tabs and the no-break spaces of pasted text look like spaces, and PyYAML may blame another line."""
    if "'\\t'" in (error.problem or ""):
        return " Use spaces, not tabs."
    before, found, _ = raw.partition("\N{NO-BREAK SPACE}".encode())
    line = before.count(b"\n") + 1
    return f" Line {line} has a no-break space; replace it with a plain one." if found else ""


def explain(error: ValidationError) -> str:
    """The first problem as `key.path: what was expected`."""
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    sentence = _expectation(problem)
    sentence += "" if sentence.endswith((".", "?")) else "."
    return f"{key}: {sentence}" if key else sentence


def _expectation(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return "a value is required"
    # Aliases can make a short file stand for a huge value, so only scalars are shown.
    found = problem["input"]
    shown = "a list" if isinstance(found, list) else "a mapping" if isinstance(found, dict) else quote(found)
    if problem["type"] in ("model_type", "dict_type"):
        return f"expected a mapping of keys to values, not {shown}"
    message = problem["msg"].replace("Input should be", "expected").replace("tuple", "list")
    return f"{message[0].lower()}{message[1:]}, not {shown}"
