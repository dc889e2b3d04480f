"""What a model takes and returns, and what the server would do with it."""

from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any

from oarlock.cli.tools.loading import LocalClient, load_all
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.selection import Selection, without_golden
from oarlock.repository.source import Source
from oarlock.spec.description import InputSpec, OutputSpec


@dataclass(frozen=True, slots=True)
class BatchingFacts:
    enabled: bool
    reason: str
    max_size: int


@dataclass(slots=True)
class Facts:
    name: str
    version: str
    format: str | None
    files: list[str]
    bytes: int
    error: str | None = None
    """Why a server would refuse it. The rest may be known all the same."""
    device: str | None = None
    inputs: tuple[InputSpec, ...] = ()
    outputs: tuple[OutputSpec, ...] = ()
    task: str | None = None
    takes: str | None = None
    steps: tuple[str, ...] = ()
    batching: BatchingFacts | None = None
    details: dict[str, Any] = field(default_factory=dict)
    golden_cases: list[str] = field(default_factory=list)
    example_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


async def inspect_models(selection: Selection, progress: Progress) -> list[Facts]:
    found, again = {}, []
    async with load_all(selection, progress) as models:
        for source, model in models:
            facts = found[source.name, source.version] = _from_files(source)
            if isinstance(model, LocalClient):
                _fill(facts, model)
            else:
                facts.error = model
                again += [without_golden(source)] if source.golden_files else []
    if again:
        async with load_all(selection.narrowed(*again), progress) as models:
            for source, model in models:
                if isinstance(model, LocalClient):
                    _fill(found[source.name, source.version], model)
    return list(found.values())


def size_of(source: Source) -> int:
    return sum(member.stamp[0] for member in source.model_files)


def _from_files(source: Source) -> Facts:
    kind = source.files.format if source.files else source.backend
    names = [member.name for member in source.model_files]
    cases = list(dict.fromkeys(member.path.stem for member in source.golden_files))
    return Facts(source.name, str(source.version), kind, names, size_of(source), golden_cases=cases)


def _fill(facts: Facts, model: LocalClient) -> None:
    description, verdict = model.report.description, model.report.batching
    facts.device, facts.inputs, facts.outputs = description.device, description.inputs, description.outputs
    facts.details, facts.notes = dict(description.details), description.notes
    if metadata := facts.details.get("metadata"):  # An entry can be a whole OCR dictionary.
        facts.details["metadata"] = {
            key: shorten(text, 80, placeholder="...") for key, text in metadata.items()
        }
    if task := model.task:
        facts.task, facts.takes, facts.steps = task.route, task.takes, task.steps
        facts.notes += (task.refusal,) if task.refusal else ()
    facts.batching = BatchingFacts(verdict.batches, verdict.reason, model.max_batch_size)
    facts.example_shapes = {name: tensor.shape for name, tensor in model.example.items()}
