"""--keys-file: named keys, read again when the file changes. No message here quotes what the file holds."""

import asyncio
import errno
import logging
import re
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, RootModel, StringConstraints, ValidationError

from oarlock.errors import LoadError, SetupError
from oarlock.serving.grants import Grant, TokenBucket
from oarlock.spec.yaml_files import parse_yaml, read_capped

log = logging.getLogger(__name__)

_READING_SECONDS = 1
# How long a last entry must go without `models` to get every model. One that had some, or whose line has
# no end, is more likely to be cut short.
_NEW_KEY_SECONDS, _DOUBTFUL_KEY_SECONDS = 5, 60
# These errors do not mean that the file is broken, and a flood of connections can cause them.
_PASSING_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE)
_RULES = {
    "key": "a `key` that is a string; quote one of digits",
    "models": "`models` to be a list of names",
    "requests_per_second": "`requests_per_second` to be a positive number",
}


class _NamedKey(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    key: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    # Not None, so that a list that was left empty by mistake does not grant every model.
    models: list[str] = ["*"]
    requests_per_second: float | None = Field(None, gt=0, strict=True)


class KeysFile:
    def __init__(self, path: Path) -> None:
        self.grants: dict[bytes, Grant] = {}
        """By the SHA-256 of their keys."""
        self.problem: str | None = None
        self._path = path
        self._by_key: dict[str, Grant] = {}
        self._once_limited: set[str | None] = set()
        try:
            self._reading: bytes | str = read_capped(path)
            """The file's content, or why it could not be read."""
            self._grant(self._grants_of(_entries(self._reading)))
        except OSError as error:
            raise SetupError(f"--keys-file cannot be read: {error.strerror}.") from None
        except LoadError as error:
            raise SetupError(str(error)) from None
        self._read_at, self._is_in_force = monotonic(), True

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_READING_SECONDS)
            await asyncio.to_thread(self.look, monotonic())

    def look(self, now: float) -> None:
        """A change counts once two readings agree on it."""
        reading: bytes | str
        may_pass = False
        try:
            reading = read_capped(self._path)
        except OSError as error:
            reading, may_pass = f"cannot be read: {error.strerror}", error.errno in _PASSING_FAULTS
        if reading != self._reading:
            self._reading, self._read_at, self._is_in_force = reading, now, False
        elif self._is_in_force:
            return
        elif isinstance(reading, str):
            self._refuse(f"--keys-file {reading}.", self._by_key if may_pass else {})
        else:
            self._adopt(reading, now - self._read_at)

    def _adopt(self, text: bytes, seconds_unchanged: float) -> None:
        try:
            entries = _entries(text)
        except LoadError as error:
            uncommented = re.sub(r"(?m)(^|\s)#.*", "", text.decode(errors="replace"))
            return self._refuse(str(error), {k: g for k, g in self._by_key.items() if _holds(uncommented, k)})
        grants, self.problem, self._is_in_force = self._grants_of(entries), None, True
        if (key := _unfinished_key(text, entries)) is not None:
            old, name = self._by_key.get(key), grants[key].name
            is_doubtful = name in self._once_limited or (old and old.models is not None) or text[-1:] != b"\n"
            if seconds_unchanged < (_DOUBTFUL_KEY_SECONDS if is_doubtful else _NEW_KEY_SECONDS):
                del grants[key]
                grants |= {key: old} if old else {}
                self._is_in_force = False
        self._grant(grants)
        if self._is_in_force:
            log.info("Read %d keys from --keys-file.", len(grants))
        return None

    def _refuse(self, problem: str, kept: dict[str, Grant]) -> None:
        log.error("%s Of the %d keys before, %d stay in force.", problem, len(self._by_key), len(kept))
        self.problem, self._is_in_force = problem, True
        self._grant(kept)

    def _grants_of(self, entries: dict[str, _NamedKey]) -> dict[str, Grant]:
        # A key's bucket is kept, or touching the file would give everyone a new burst.
        buckets = {grant.name: grant.bucket for grant in self._by_key.values()}
        grants = {}
        for name, named in entries.items():
            bucket, rate = buckets.get(name), named.requests_per_second
            if not bucket or bucket.rate != rate:
                bucket = TokenBucket(rate) if rate else None
            grants[named.key] = Grant(name, None if "*" in named.models else frozenset(named.models), bucket)
        return grants

    def _grant(self, by_key: dict[str, Grant]) -> None:
        self._by_key = by_key
        self._once_limited |= {grant.name for grant in by_key.values() if grant.models is not None}
        self.grants = {sha256(key.encode(errors="replace")).digest(): grant for key, grant in by_key.items()}


def _entries(text: bytes) -> dict[str, _NamedKey]:
    try:
        document = parse_yaml(text, RootModel[dict[Any, Any] | None], "--keys-file").root or {}
    except LoadError as error:
        line = re.match(r"--keys-file, (line \d+)", str(error))
        where = f", at {line[1]}" if line else ""
        raise LoadError(f"--keys-file is not YAML of the form `NAME: {{key: ...}}`{where}.") from None
    entries = {str(name): _checked(terms, place) for place, (name, terms) in enumerate(document.items(), 1)}
    owners: dict[str, str] = {}
    for name, named in entries.items():
        if owners.setdefault(named.key, name) != name:
            raise LoadError(f"--keys-file: {name!r} and {owners[named.key]!r} have the same key.")
    return entries


def _checked(terms: Any, place: int) -> _NamedKey:
    try:
        return _NamedKey.model_validate(terms)
    except ValidationError as error:
        field = (error.errors()[0]["loc"] or [""])[0]
        rule = _RULES.get(str(field), "a mapping of only `key`, `models` and `requests_per_second`")
        raise LoadError(f"--keys-file: its entry number {place} needs {rule}.") from None


def _unfinished_key(text: bytes, entries: dict[str, _NamedKey]) -> str | None:
    """The key of a last entry with no `models` and no closing brace, as in a half-written file."""
    if not entries or "models" in (last := list(entries.values())[-1]).model_fields_set:
        return None
    document: Any = yaml.compose(text, yaml.SafeLoader)
    return None if document.value[-1][1].flow_style else last.key


def _holds(text: str, key: str) -> bool:
    """Whether the key is in the text as a whole word, so that a longer key does not keep it alive."""
    return re.search(rf"""(?<![^\s:"']){re.escape(key)}(?![^\s,}}"'])""", text) is not None
