"""The typed parts of a model worker's frames."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from oarlock.backends.base import LoadSpec
from oarlock.checks.loading import Report
from oarlock.spec.limits import Limit


@dataclass(frozen=True, slots=True)
class Order:
    """A worker's first frame. It answers with a `Report` and its sample, or with an error."""

    spec: LoadSpec
    folder: Path
    """The version's private copy, which holds its `golden/`."""
    reply_limit: Limit
    """Outputs past it are refused in the worker, since reading them could end the front."""


ORDER = TypeAdapter(Order)
REPORT = TypeAdapter(Report)
