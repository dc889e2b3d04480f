"""`oarlock verify`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.text import counted, difference_lines, table
from oarlock.errors import SetupError

if TYPE_CHECKING:
    from oarlock.cli.tools.comparison import ModelComparison
    from oarlock.cli.tools.progress import Progress
    from oarlock.cli.tools.verification import Verified


def verify(
    path: options.Models = "models",
    inputs: options.Inputs = None,
    record: Annotated[
        bool, typer.Option("--record", help="Write a golden case for each INPUT, from the model's answer.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Let --record replace cases; with no INPUT, all of them.")
    ] = False,
    against: Annotated[
        str | None, typer.Option(metavar="OTHER", help="Compare this model's answers with those of PATH.")
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Use these golden cases, such as those of --record-dir."),
    ] = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    version: options.Version = None,
    allow_code: options.AllowCode = False,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Run the server's load checks and golden cases, with no server.

    oarlock verify models

    oarlock verify models/lenet-qat --record examples/digit.png

    oarlock verify candidates/scorer --cases recorded/scorer

    oarlock verify models/face-embedding --against models/face-embedding-onnx
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.cli.tools.comparison import compare_selections
        from oarlock.cli.tools.input_files import find_input_files
        from oarlock.cli.tools.recording import record_cases
        from oarlock.cli.tools.verification import verify_models

        for is_misused, why in [
            (record and against is not None, "--record and --against do not go together."),
            (inputs and not record and against is None, "INPUT files are for --record or --against."),
            (cases and (record or against), "--cases does not go with --record or --against."),
            (force and not record, "--force is for --record."),
            ((rtol, atol) != (None, None) and against is None, "--rtol and --atol are for --against."),
        ]:
            if is_misused:
                raise SetupError(why)
        files, selection = (
            find_input_files(inputs or ()),
            options.select(path, version, cache_dir, allow_code),
        )
        if against is not None:
            rules, other = (
                options.tolerance(selection, rtol, atol),
                options.select(against, None, cache_dir, allow_code),
            )
            comparison = await compare_selections(selection, other, files, rules, progress)
            return Result(comparison.ok, {"comparison": comparison}, _comparison_lines(comparison))
        if cases is not None:
            selection = selection.with_cases(cases)
        written = await record_cases(selection, files, force, progress) if record else []
        models = await verify_models(
            options.select(path, version, cache_dir, allow_code) if record else selection, progress
        )
        facts = {"models": models, "recorded": written}
        return Result(all(model.ok for model in models), facts, _lines(models, written))

    run(work, as_json)


def _comparison_lines(comparison: "ModelComparison") -> list[str]:
    apart = ", ".join(found.output for found in comparison.outputs if not found.within_tolerance)
    verdict = f"FAILED: the models disagree on {apart}, past" if apart else "The models agree, within"
    return [
        *difference_lines(comparison),
        f"{verdict} rtol {comparison.rtol:g} and atol {comparison.atol:g}.",
    ]


def _lines(models: list["Verified"], written: list[Path]) -> Iterator[str]:
    yield from (f"Wrote {file}." for file in written)
    for model in models:
        yield f"{model.name} version {model.version}: {'ok' if model.ok else f'FAILED. {model.error}'}"
        rows = [
            (
                case.case,
                case.output or "-",
                "-" if case.largest_difference is None else f"{case.largest_difference:.3g}",
                "ok"
                if case.error is None
                else "FAILED"
                if case.largest_difference
                else f"FAILED. {case.error}",
            )
            for case in model.golden
        ]
        if rows:
            yield from table([("Golden case", "Output", "Largest error", ""), *rows], "  ")
        elif model.ok:
            yield "  It has no golden cases, so its answers were not checked; --record writes some."
        if model.batching:
            yield f"  Batching: {'yes' if model.batching.batches else 'no'}. {model.batching.reason}"
        yield from (f"  Note: {note}" for note in model.notes)
    if len(models) > 1:
        yield ""
        yield f"{sum(model.ok for model in models)} of {counted(len(models), 'version')} passed."
