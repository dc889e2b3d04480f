"""Paddle to ONNX. The new folder appears only if it loads and gives the original's answers."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.backends import converter
from oarlock.backends.one_shot import require_extra
from oarlock.cli.tools import new_folder
from oarlock.cli.tools.comparison import ModelComparison, Speed, compare, race
from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import gather_samples
from oarlock.cli.tools.selection import Selection, companion_files
from oarlock.errors import LoadError, SetupError
from oarlock.repository.source import Source
from oarlock.spec.manifest import Golden
from oarlock.spec.overrides import public_name


@dataclass(frozen=True, slots=True)
class Converted:
    output: Path
    converter: str
    comparison: ModelComparison
    speed: Speed
    golden_cases: int
    notes: list[str]


@dataclass(frozen=True, slots=True)
class ConvertOrder:
    output: Path
    inputs: Sequence[Path]
    rules: Golden
    opset: int
    force: bool


async def convert(selection: Selection, order: ConvertOrder, progress: Progress) -> Converted:
    source = selection.only()
    if source.backend != "paddle":
        raise SetupError(f"{source.name} is not a Paddle model, so there is nothing to convert.")
    if sys.version_info >= (3, 13):
        raise SetupError(
            "paddle2onnx has no build for Python 3.13 or later. Convert with Oarlock on Python 3.11 or 3.12 "
            "(pip install '.[convert]' in its source folder); the result serves on any."
        )
    require_extra("convert", "paddle2onnx")
    with new_folder.drafted(order.output, new_folder.paths_of(source), order.force) as draft:
        # Both take seconds to import Paddle, so they start together.
        export = asyncio.create_task(_export(source, draft / "model.onnx", order.opset))
        try:
            async with load_one(selection, source, progress) as original:
                samples = await gather_samples(order.inputs, source, original)
                progress.begin("Converting")
                made_by = await export
                new_folder.write_settings(draft, _settings(original, order.rules))
                new_folder.copy_files(source.golden_files + companion_files(source), draft)
                async with load_one(*new_folder.select_draft(draft, selection.settings), progress) as new:
                    _check_signature(original, new)
                    comparison = await compare(original, new, samples, order.rules, progress)
                    _check_answers(comparison)
                    timed = next(sample for sample in samples if sample.name in comparison.inputs)
                    speed = await race(original, new, timed.tensors, progress)
        finally:
            export.cancel()
            await asyncio.gather(export, return_exceptions=True)
    cases = len({match.case for match in new.report.golden})
    return Converted(order.output, made_by, comparison, speed, cases, _notes(original, new))


async def _export(source: Source, target: Path, opset: int) -> str:
    assert source.files is not None
    try:
        return await converter.export(source.files, target, opset)
    except LoadError as error:
        raise LoadError(f"{source.name} cannot be converted. {error}") from None


def _settings(original: LocalClient, rules: Golden) -> dict[str, Any]:
    manifest, settings = original.source.manifest, new_folder.carried_settings(original.source)
    if rules != manifest.golden:
        settings["golden"] = rules.model_dump(exclude_none=True)
    # The ids that an embedding takes are read from a Paddle program, and ONNX Runtime wraps negative ones.
    own_names = {public_name(name, manifest.inputs): name for name in manifest.inputs}
    for name, spec in original.signature.inputs.items():
        if spec.range:
            options = settings.setdefault("inputs", {}).setdefault(own_names.get(name, name), {})
            options["range"] = list(spec.range)
    return settings


def _check_signature(original: LocalClient, new: LocalClient) -> None:
    def kinds(model: LocalClient) -> list[dict[str, str]]:
        sides = (model.signature.inputs, model.signature.outputs)
        return [{name: side[name].dtype for name in side} for side in sides]

    if kinds(original) != kinds(new):
        before, after = (" -> ".join(map(str, kinds(model))) for model in (original, new))
        raise LoadError(f"Nothing was written, because paddle2onnx turned {before} into {after}.")


def _check_answers(comparison: ModelComparison) -> None:
    for found in comparison.outputs:
        if not found.within_tolerance:
            raise LoadError(
                f"Nothing was written, because output {found.output!r} differs by up to {found.largest:.3g} "
                f"on {found.worst_input}, past --rtol {comparison.rtol:g} and --atol {comparison.atol:g}."
            )


def _notes(original: LocalClient, new: LocalClient) -> list[str]:
    dropped = sorted(original.source.manifest.model_fields_set & {"paddle", "precision"})
    notes = [f"`{key}` was left out of model.yaml, since it was set for Paddle." for key in dropped]
    if original.report.batching.batches and not new.report.batching.batches:
        notes.append(f"Unlike the original, it does not batch. {new.report.batching.reason}")
    return notes
