"""Static int8 for an ONNX model, and what it costs and gains."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Any

from oarlock.backends.one_shot import ChildFailed, require_extra, run_child
from oarlock.checks.golden_files import as_plain_arrays
from oarlock.cli.tools import new_folder
from oarlock.cli.tools.comparison import ModelComparison, Speed, compare, race
from oarlock.cli.tools.inspection import size_of
from oarlock.cli.tools.loading import LoadedModel, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import sample_in
from oarlock.cli.tools.selection import Selection, companion_files
from oarlock.cli.tools.verification import run_cases
from oarlock.codecs.npz import write_npz
from oarlock.errors import LoadError, SetupError
from oarlock.spec.overrides import public_name

_MOST_COMPARED = 32
_WORRYING_ERROR = 0.1
_TOLERANCE_MARGIN = 2  # Other processors round int8 sums a little differently.


@dataclass(frozen=True, slots=True)
class QuantizeOrder:
    output: Path
    calibration: Sequence[Path]
    skip: Sequence[str]
    max_error: float | None
    force: bool
    symmetric: bool


@dataclass(frozen=True, slots=True)
class Quantized:
    output: Path
    calibration_inputs: int
    quantized: list[str]
    skipped: list[str]
    original_bytes: int
    new_bytes: int
    comparison: ModelComparison
    speed: Speed
    notes: list[str]


async def quantize(selection: Selection, order: QuantizeOrder, progress: Progress) -> Quantized:
    source = selection.only()
    if source.backend != "onnx":
        advice = "; run `oarlock convert` first" if source.backend == "paddle" else ""
        raise SetupError(f"{source.name} is not an ONNX model{advice}.")
    require_extra("quantize", "ml_dtypes")
    with new_folder.drafted(order.output, source, order.force) as draft:
        async with load_one(selection, source, progress) as original:
            if original.report.description.details.get("quantization"):
                raise SetupError(f"{source.name} is quantised already.")
            layers = await _calibrate(original, order, draft / "model.onnx", progress)
            settings = new_folder.carried_settings(source) | {"precision": "int8"}
            new_folder.write_settings(draft, settings)
            new_folder.copy_files(companion_files(source), draft)
            spread = order.calibration[:: -(-len(order.calibration) // _MOST_COMPARED)]
            samples = [await sample_in(file, original) for file in spread]
            async with load_one(*new_folder.select_draft(draft, selection), progress) as new:
                comparison = await compare(original, new, samples, source.manifest.golden, progress)
                notes = _judge(comparison, order.max_error)
                speed = await race(original, new, samples[0].tensors, progress)
                moved = [case.largest_difference for case in await run_cases(source, new)]
        if source.golden_files:
            notes.append(_carry_golden_cases(original, moved, settings, draft))
            async with load_one(*new_folder.select_draft(draft, selection), progress) as new:
                pass
    if speed.speedup < 1:
        notes.append("It is slower than the original on this machine.")
    if original.report.batching.batches and not new.report.batching.batches:
        notes.append(f"Unlike the original, it does not batch. {new.report.batching.reason}")
    sizes = size_of(source), size_of(new.source)
    count = len(order.calibration)
    return Quantized(
        order.output, count, layers["quantized"], layers["skipped"], *sizes, comparison, speed, notes
    )


async def _calibrate(
    model: LoadedModel, order: QuantizeOrder, target: Path, progress: Progress
) -> dict[str, Any]:
    source = model.source
    assert source.files is not None
    own_names = {public_name(name, source.manifest.inputs): name for name in source.manifest.inputs}
    with tempfile.TemporaryDirectory(prefix="oarlock-") as name:
        scratch, files = Path(name), list[Path]()
        for file in progress.through("Reading the calibration inputs", order.calibration):
            sample = await sample_in(file, model)
            await sample.run_on(model)  # Here a failure can still name its file.
            arrays = as_plain_arrays(sample.tensors, model.signature)
            files.append(scratch / f"{len(files)}.npz")
            files[-1].write_bytes(write_npz({own_names.get(key, key): arrays[key] for key in arrays}))
        # The quantiser writes beside its input, and the onnx package refuses external data behind a link.
        new_folder.copy_files(source.model_files, scratch / "original")
        graph = scratch / "original" / source.files.graph.relative_to(source.folder)
        job = {"graph": graph, "size": size_of(source), "calibration": files, "skip": list(order.skip)}
        job |= {"target": target, "symmetric": order.symmetric}
        progress.begin("Calibrating", len(files))
        try:
            return await run_child("oarlock.cli.tools.quantizer_child", job, scratch, progress.reach)
        except ChildFailed as failure:
            raise LoadError(f"ONNX Runtime's quantiser {failure}: {' '.join(failure.printed[-1:])}") from None


def _judge(comparison: ModelComparison, max_error: float | None) -> list[str]:
    notes = []
    for found in comparison.outputs:
        error = f"{found.output!r} is off by {found.relative:.1%}"
        if max_error is not None and not found.relative <= max_error:
            raise LoadError(f"Nothing was written, because output {error}, past --max-error {max_error:g}.")
        if not found.relative <= _WORRYING_ERROR:
            notes.append(f"Output {error}. Try --skip for the first and last layers, or other inputs.")
    return notes


def _carry_golden_cases(
    original: LoadedModel, moved: list[float | None], settings: dict[str, Any], draft: Path
) -> str:
    """The float model's answers stay the known ones, so the gate still ties the new file to them."""
    finite = [distance for distance in moved if distance is not None and isfinite(distance)]
    if len(finite) < len(moved):
        raise LoadError("Nothing was written, because in int8 a golden case gives another shape, or NaN.")
    largest = max(finite, default=0)
    atol = max(float(f"{largest * _TOLERANCE_MARGIN:.2g}"), original.source.manifest.golden.atol)
    new_folder.write_settings(draft, settings | {"golden": settings.get("golden", {}) | {"atol": atol}})
    new_folder.copy_files(original.source.golden_files, draft)
    return f"The golden answers moved by up to {largest:.3g}, so model.yaml sets golden.atol to {atol:g}."
