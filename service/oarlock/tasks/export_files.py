"""Read an exporter's YAML or JSON file."""

import json
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

import yaml
from pydantic import ValidationError

from oarlock.errors import quote
from oarlock.spec.yaml_files import explain, keep_names_as_typed
from oarlock.tasks.base import Export, Unhonoured

METADATA = "The model's metadata"
"""Its name in errors, where that of a file would stand."""
_SETTINGS_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_MAX_MIB, _SEARCHED_BYTES = 16, 1 << 18
_PREPARING = re.compile(
    r"(?<![a-z])(normali[sz][a-z]*|resiz[a-z]*|rescale|interpolation|resample|letterbox|imgsz|bgr|rgb|transforms?"
    r"|pre[ _-]?process[a-z]*|(img|image|input)[ _-]?size|crop[ _-](size|pct|mode)|center[ _-]crop"
    r"|channels?[ _-]order|pixel[ _-](range|format)|(mean|scale)[ _-]values)(?![a-z])"
    r"|(^|(img|image|input|norm|pixel|rgb)[ _-]?)(mean|std)s?$",
    re.IGNORECASE,
)
_NAME_OF_SETTINGS = re.compile("conf|param|prep|setting|transform", re.IGNORECASE)
_KEY = re.compile(r"""(?<![\w.-])([\w.-]++)["']? *[:=]""")


class _ExportLoader(yaml.CSafeLoader):
    """Some exporters dump Python's tuples as they are."""

    def construct_tuple(self, node: yaml.SequenceNode) -> list[Any]:
        return self.construct_sequence(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keep_names_as_typed(node)
        return super().construct_mapping(node, deep)


_ExportLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ExportLoader.construct_tuple)


def read_settings(export: Export, name: str) -> dict[str, Any] | None:
    """The mapping in a file, or None where the export has no such file. Callers must not change it."""
    path = export.file(name)
    if path is None:
        return None
    settings = read_file(path, name)
    if not isinstance(settings, dict):
        raise Unhonoured(f"{name} does not hold a mapping of keys to values.")
    return settings


def read_file(path: Path, name: str) -> Any:
    """Whatever a file holds: JSON if it ends in .json, and else YAML. Errors call it `name`."""
    if path.stat().st_size > _MAX_MIB << 20:
        raise Unhonoured(f"{name} is larger than {_MAX_MIB} MiB, so it cannot be a settings file.")
    is_json = path.suffix == ".json"
    try:
        return _parse(path.read_bytes(), is_json)
    except json.JSONDecodeError as error:
        raise Unhonoured(f"{name}, line {error.lineno}, is not valid JSON: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise Unhonoured(f"{name}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise Unhonoured(f"{name} is not {'JSON' if is_json else 'YAML'} in UTF-8.") from None


def may_be_settings(name: PurePath) -> bool:
    """Of a toolkit. Most text files are logs or lists, so only those count whose name says so."""
    if name.name in ("model.yaml", "model.yml", "pipeline.yaml", "pipeline.yml", "tokenizer.json"):
        return False
    return name.suffix in _SETTINGS_SUFFIXES or (
        name.suffix == ".txt" and bool(_NAME_OF_SETTINGS.search(name.stem))
    )


def is_about_preparing(key: str) -> bool:
    """Whether a setting's name, in a toolkit that no reader knows, sounds like a step for pictures."""
    return _PREPARING.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key)) is not None


def tells_of_preparing(path: Path) -> bool:
    """Whether a settings file has such a key."""
    with path.open("rb") as file:
        return any(
            map(is_about_preparing, set(_KEY.findall(file.read(_SEARCHED_BYTES).decode(errors="replace"))))
        )


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Around code that picks a file's content apart: a missing key or a misshapen value is `Unhonoured`."""
    try:
        yield
    except ValidationError as error:
        raise Unhonoured(f"{name}: {explain(error)}") from None
    except KeyError as error:
        raise Unhonoured(f"{name} lacks the key {quote(error.args[0])}.") from None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise Unhonoured(f"{name} has a value of an unexpected form ({error}).") from None


@lru_cache(maxsize=4)  # Several finders look into the same file, which may list thousands of labels.
def _parse(content: bytes, is_json: bool) -> Any:
    return json.loads(content) if is_json else yaml.load(content, _ExportLoader)
