"""What the front and a model worker say to each other about a load."""

import sys
from dataclasses import dataclass
from pathlib import Path

from oarlock.backends.base import LoadSpec
from oarlock.checks.loading import Report
from oarlock.spec.description import Description
from oarlock.spec.limits import Limit
from oarlock.spec.tensors import Tensors
from oarlock.tasks.packed import PackedTask


@dataclass(frozen=True, slots=True)
class CheckResults:
    """What the load checks found out about a model."""

    report: Report
    sample: Tensors
    task: PackedTask | None
    known: Description | None = None
    """For `LoadSpec.known`."""
    is_simplified: bool = False


@dataclass(frozen=True, slots=True)
class LoadRequest:
    spec: LoadSpec
    folder: Path
    """The version's private copy, which holds its `golden/`."""
    reply_limit: Limit
    """Outputs past it are refused in the worker, since reading them could end the front."""
    checked: CheckResults | None = None
    """Where the same files have passed the checks before, the worker only warms the model up."""


@dataclass(frozen=True, slots=True)
class LoadReply:
    checked: CheckResults
    is_newly_checked: bool
    device: str
    run_seconds: float
    """Of the sample."""
    run_cpu_seconds: float
    memory_bytes: int
    """How much the load made its process grow."""
    graph_bytes: int
    has_imported_more: bool
    """Than it needs to serve: it was checked against the file's own runtime or graph."""


def without_paths(message: str, order: LoadRequest) -> str:
    for folder in (order.folder, order.spec.cache_dir, sys.prefix):
        message = message.replace(f"{folder}/", "")
    return message.encode(errors="replace").decode()
