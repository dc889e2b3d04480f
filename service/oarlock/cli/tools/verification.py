"""The server's load checks and golden cases, and for a version that they refuse, what each case gives."""

from dataclasses import dataclass, field
from math import isfinite

from oarlock.checks import golden
from oarlock.checks.verdict import Verdict
from oarlock.cli.tools.loading import LocalClient, load_all
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import golden_cases
from oarlock.cli.tools.selection import Selection, without_golden
from oarlock.errors import LoadError
from oarlock.repository.source import Source


@dataclass(frozen=True, slots=True)
class CaseResult:
    case: str
    output: str | None
    largest_difference: float | None
    error: str | None = None


@dataclass(slots=True)
class Verified:
    name: str
    version: str
    ok: bool
    error: str | None = None
    warmed_up: bool = False
    batching: Verdict | None = None
    golden: list[CaseResult] = field(default_factory=list)
    notes: tuple[str, ...] = ()


async def verify_models(selection: Selection, progress: Progress) -> list[Verified]:
    results: dict[tuple[str, int], Verified] = {}
    refused: dict[tuple[str, int], Source] = {}
    async with load_all(selection, progress) as models:
        for source, model in models:
            key = source.name, source.version
            if isinstance(model, LocalClient):
                results[key] = _passed(model)
            else:
                results[key] = Verified(source.name, str(source.version), ok=False, error=model)
                refused |= {key: source} if source.golden_files else {}
    if refused:
        # The server stops at the first case that fails.
        async with load_all(selection.narrowed(*map(without_golden, refused.values())), progress) as models:
            for source, model in models:
                if isinstance(model, LocalClient):
                    key = source.name, source.version
                    results[key].golden = await run_cases(refused[key], model)
    return list(results.values())


def _passed(model: LocalClient) -> Verified:
    source, report = model.source, model.report
    return Verified(
        source.name,
        str(source.version),
        ok=True,
        warmed_up=report.warmed_up,
        batching=report.batching,
        golden=list(map(_result, report.golden)),
        notes=report.description.notes,
    )


async def run_cases(source: Source, model: LocalClient) -> list[CaseResult]:
    """The cases of `source`, on a model that was loaded without them."""
    try:
        cases = golden_cases(source, model)
    except LoadError:
        return []  # The version's own error says why.
    results = []
    for case in cases:
        try:
            matches = await golden.run_case(case, model.signature, source.manifest.golden, model.run)
        except LoadError as error:
            results.append(CaseResult(case.name, None, None, str(error)))
        else:
            results += map(_result, matches)
    return results


def _result(match: golden.Match) -> CaseResult:
    """The difference is infinite where the shapes differ, or only one side is a number."""
    largest = match.largest_difference
    return CaseResult(match.case, match.output, largest if isfinite(largest) else None, match.failure)
