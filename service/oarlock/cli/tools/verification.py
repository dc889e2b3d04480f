"""The server's load checks and golden cases, and for a version that they refuse, what each case gives."""

from dataclasses import dataclass, field

from oarlock.checks import golden
from oarlock.checks.golden_files import Case
from oarlock.checks.verdict import Verdict
from oarlock.cli.tools.loading import Loaded, load_all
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
            if isinstance(model, Loaded):
                results[key] = _passed(model)
            else:
                results[key] = Verified(source.name, str(source.version), ok=False, error=model)
                refused |= {key: source} if source.golden_files else {}
    if refused:
        # The server stops at the first case that fails.
        async with load_all(selection.narrowed(*map(without_golden, refused.values())), progress) as models:
            for source, model in models:
                if isinstance(model, Loaded):
                    key = source.name, source.version
                    results[key].golden = await run_cases(refused[key], model)
    return list(results.values())


def _passed(model: Loaded) -> Verified:
    source, report = model.source, model.report
    return Verified(
        source.name,
        str(source.version),
        ok=True,
        warmed_up=report.warmed_up,
        batching=report.batching,
        golden=[CaseResult(match.case, match.output, match.largest_difference) for match in report.golden],
        notes=report.description.notes,
    )


async def run_cases(source: Source, model: Loaded) -> list[CaseResult]:
    """The cases of `source`, on a model that was loaded without them."""
    try:
        cases = golden_cases(source, model)
    except LoadError:
        return []  # The version's own error says why.
    results = []
    for case in cases:
        try:
            with golden.running(case.name):
                outputs = await model.run(golden.inputs_of(case, model.signature))
        except LoadError as error:
            results.append(CaseResult(case.name, None, None, str(error)))
            continue
        for name, expected in case.expected.items():
            one, rules, largest, failure = (
                Case(case.name, {}, {name: expected}),
                source.manifest.golden,
                None,
                None,
            )
            try:
                # With no tolerance to pass, this only measures.
                lenient = rules.model_copy(update={"atol": float("inf")})
                largest = golden.compare(one, outputs, lenient)[0].largest_difference
                golden.compare(one, outputs, rules)
            except LoadError as error:
                failure = str(error)
            results.append(CaseResult(case.name, name, largest, failure))
    return results
