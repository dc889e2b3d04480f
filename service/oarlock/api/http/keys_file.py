"""--keys-file: named keys, read again when the file changes. No message here quotes what the file holds."""

import logging
import re
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, RootModel, StringConstraints, ValidationError

from oarlock.errors import LoadError, SetupError
from oarlock.repository.source import Stamp, stamp_of
from oarlock.serving.grants import Bucket, Grant
from oarlock.spec.yaml_files import read_yaml

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25
_RULES = {
    "key": "a `key` that is a string; quote one of digits",
    "models": "`models` to be a list of names",
    "requests_per_second": "`requests_per_second` to be a positive number",
}


class _NamedKey(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    key: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    # Not None, so that a list that was left empty by mistake does not grant every model.
    models: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = ["*"]
    requests_per_second: float | None = Field(None, gt=0, strict=True)


class KeysFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._grants: dict[bytes, Grant] = {}
        self._stamp: Stamp | None = None
        self._looked_at = monotonic()
        try:
            self._read(self._stamp_now())
        except LoadError as error:
            raise SetupError(str(error)) from None

    def grants(self) -> dict[bytes, Grant]:
        """By the SHA-256 of their keys."""
        if monotonic() - self._looked_at > _LOOK_SECONDS:
            self._looked_at = monotonic()
            if (stamp := self._stamp_now()) != self._stamp:
                try:
                    self._read(stamp)
                    log.info("Read %d keys from --keys-file.", len(self._grants))
                except LoadError as error:
                    log.error("%s The keys that were read last stay in force.", error)
        return self._grants

    def _stamp_now(self) -> Stamp | None:
        try:
            return stamp_of(self._path)
        except OSError:
            return None

    def _read(self, stamp: Stamp | None) -> None:
        self._stamp = stamp
        # A key's bucket is kept, or touching the file would give everyone a new burst.
        buckets = {grant.name: grant.bucket for grant in self._grants.values()}
        grants: dict[bytes, Grant] = {}
        for place, (name, terms) in enumerate(self._document().items(), 1):
            named = _checked(terms, place)
            digest, rate = sha256(named.key.encode(errors="replace")).digest(), named.requests_per_second
            if digest in grants:
                raise LoadError(f"--keys-file: {name!r} and {grants[digest].name!r} have the same key.")
            bucket = buckets.get(str(name))
            if not bucket or bucket.rate != rate:
                bucket = Bucket(rate) if rate else None
            grants[digest] = Grant(
                str(name), None if "*" in named.models else frozenset(named.models), bucket
            )
        self._grants = grants

    def _document(self) -> dict[Any, Any]:
        try:
            return read_yaml(self._path, RootModel[dict[Any, Any]], "--keys-file").root
        except LoadError as error:
            if "cannot be read" in str(error):
                raise
            line = re.match(r"--keys-file, (line \d+)", str(error))
            where = f", at {line[1]}" if line else ""
            raise LoadError(f"--keys-file is not YAML of the form `NAME: {{key: ...}}`{where}.") from None


def _checked(terms: Any, place: int) -> _NamedKey:
    try:
        return _NamedKey.model_validate(terms)
    except ValidationError as error:
        field = (error.errors()[0]["loc"] or [""])[0]
        rule = _RULES.get(str(field), "a mapping of only `key`, `models` and `requests_per_second`")
        raise LoadError(f"--keys-file: its entry number {place} needs {rule}.") from None
