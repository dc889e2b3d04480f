"""`oarlock inspect`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.text import size, table

if TYPE_CHECKING:
    from oarlock.cli.tools.inspection import Facts
    from oarlock.cli.tools.progress import Progress
    from oarlock.spec.description import InputSpec, OutputSpec


def inspect(
    path: options.Models = "models",
    write_yaml: Annotated[
        bool, typer.Option("--write-yaml", help="Write a starting model.yaml, where there is none.")
    ] = False,
    version: options.Version = None,
    allow_code: options.AllowCode = False,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Show what a model takes and returns, and whether it will batch.

    oarlock inspect models/voxel-backbone

    oarlock inspect exports/classifier --write-yaml
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.cli.tools.inspection import inspect_models
        from oarlock.cli.tools.starting_manifest import place_for_manifest, write_manifest

        selection = options.select(path, version, cache_dir, allow_code)
        place = place_for_manifest(selection) if write_yaml else None
        models = await inspect_models(selection.narrowed(selection.only()) if place else selection, progress)
        lines = [line for facts in models for line in ("", *_describe(facts))][1:]
        written = place if models[0].outputs else None
        if written:
            write_manifest(written, selection.only(), models[0])
            lines += ["", f"Wrote {written}, which applies when a folder is served, not a lone file."]
        return Result(not any(facts.error for facts in models), {"models": models, "written": written}, lines)

    run(work, as_json)


def _describe(facts: "Facts") -> list[str]:
    return [f"{facts.name} version {facts.version}", *table(_rows(facts), "  ")]


def _rows(facts: "Facts") -> Iterator[tuple[str, str]]:
    details = facts.details
    if facts.format:
        files = ", ".join(facts.files[:4]) + (", ..." if len(facts.files) > 4 else "")
        yield "Format", f"{facts.format} ({files}; {size(facts.bytes)})"
    if "runtime" in details:
        yield "Runtime", f"{details['runtime']}, on {facts.device}"
    for spec in facts.inputs:
        yield "Input", _input(spec)
    for output in facts.outputs:
        yield "Output", _tensor(output)
    if facts.takes:
        yield (
            "Task",
            f"{facts.task}, from {facts.takes}" if facts.task else f"none; /predict takes {facts.takes}",
        )
    for step in facts.steps:
        yield "Step", step
    if details.get("sparse_engine"):
        yield "Sparse engine", details["sparse_engine"]
    if buffer := details.get("sparse_conv_buffer"):
        yield "Conv buffer", f"kernels {buffer['kernels']}, strides {buffer['strides']}"
    if "quantization" in details:
        yield "Quantisation", details["quantization"] or "none"
    if batching := facts.batching:
        verdict = f"yes, up to {batching.max_size} rows" if batching.enabled else "no"
        yield "Batching", f"{verdict}. {batching.reason}"
    if facts.format:
        yield "Golden cases", ", ".join(facts.golden_cases) or "none"
    for note in facts.notes:
        yield "Note", note
    if facts.error:
        yield "FAILED", facts.error


def _tensor(spec: "InputSpec | OutputSpec") -> str:
    return f"{spec.name}: {spec.dtype}{' of any shape' if spec.shape is None else list(spec.shape)}"


def _input(spec: "InputSpec") -> str:
    text = _tensor(spec) + (f", from {spec.range[0]} to {spec.range[1]}" if spec.range else "")
    if sparse := spec.sparse:
        layout = f"nnz, {sparse.dims}" if sparse.transposed else f"{sparse.dims}, nnz"
        text += (
            f", sparse (raw indices: {sparse.indices} {sparse.indices_dtype}[{layout}]; "
            f"samples in a run: {sparse.max_samples})"
        )
    return text
