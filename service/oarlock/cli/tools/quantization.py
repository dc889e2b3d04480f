"""Static int8 for an ONNX model, and what it costs and gains."""

import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oarlock.backends.one_shot import ChildFailed, run_child
from oarlock.checks.golden_files import as_plain_arrays
from oarlock.cli.tools import new_folder
from oarlock.cli.tools.comparison import ModelComparison, Speed, compare, race
from oarlock.cli.tools.input_files import find_input_files
from oarlock.cli.tools.inspection import size_of
from oarlock.cli.tools.int8_cases import carry_cases
from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import Sample, samples_of_items
from oarlock.cli.tools.selection import Selection, companion_files
from oarlock.cli.tools.task_comparison import TaskComparison, compare_on_items
from oarlock.codecs.npz import write_npz
from oarlock.errors import LoadError, SetupError
from oarlock.repository.source import Source
from oarlock.spec.overrides import public_name
from oarlock.tasks.items import Item

_MOST_SAMPLES_COMPARED, _MOST_ITEMS_COMPARED = 32, 500
_WORRYING_ERROR = 0.1
_ADVICE = "Try --skip for the first and last layers, or other inputs."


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
    task: TaskComparison | None
    speed: Speed
    notes: list[str]


@dataclass(frozen=True, slots=True)
class _Inputs:
    files: list[Path]
    """Each input's tensors, for the quantiser."""
    samples: list[Sample]
    items: list[Item]
    """Like `samples`, those that the two models are compared on."""


async def quantize(selection: Selection, order: QuantizeOrder, progress: Progress) -> Quantized:
    source = selection.only()
    if source.backend != "onnx":
        advice = "; run `oarlock convert` first" if source.backend == "paddle" else ""
        raise SetupError(f"{source.name} is not an ONNX model{advice}.")
    find_input_files(order.calibration, "anything")  # A wrong folder is reported before the model loads.
    with (
        new_folder.drafted(order.output, new_folder.paths_of(source), order.force) as draft,
        tempfile.TemporaryDirectory(prefix="oarlock-") as scratch,
    ):
        async with load_one(selection, source, progress) as original:
            if original.report.description.details.get("quantization"):
                raise SetupError(f"{source.name} is quantised already.")
            inputs = await _read_inputs(original, order, Path(scratch), progress)
            layers = await _calibrate(source, order, inputs.files, draft / "model.onnx", progress)
            settings: dict[str, Any] = new_folder.carried_settings(source) | {"precision": "int8"}
            new_folder.write_settings(draft, settings)
            new_folder.copy_files(companion_files(source), draft)
            async with load_one(*new_folder.select_draft(draft, selection.settings), progress) as new:
                comparison = await compare(original, new, inputs.samples, source.manifest.golden, progress)
                of_task = await compare_on_items(original, new, inputs.items, progress)
                notes = _judge(comparison, of_task, order.max_error)
                speed = await race(original, new, inputs.samples[0].tensors, progress)
                if source.golden_files:
                    atol, of_cases = await carry_cases(source, new, draft)
                    settings["golden"], notes = settings.get("golden", {}) | {"atol": atol}, notes + of_cases
        if source.golden_files:
            new_folder.write_settings(draft, settings)
            async with load_one(*new_folder.select_draft(draft, selection.settings), progress) as new:
                pass
    if speed.speedup < 1:
        notes.append("It is slower than the original on this machine.")
    if original.report.batching.batches and not new.report.batching.batches:
        notes.append(f"Unlike the original, it does not batch. {new.report.batching.reason}")
    sizes = size_of(source), size_of(new.source)
    quantized, skipped = layers["quantized"], layers["skipped"]
    return Quantized(
        order.output, len(inputs.files), quantized, skipped, *sizes, comparison, of_task, speed, notes
    )


async def _read_inputs(
    model: LocalClient, order: QuantizeOrder, scratch: Path, progress: Progress
) -> _Inputs:
    inputs, chance, manifest = _Inputs([], [], []), random.Random(0), model.source.manifest
    own_names = {public_name(name, manifest.inputs): name for name in manifest.inputs}

    def keep_some(kept: list[Any], each: object, most: int) -> None:
        """Keep a uniform random sample of the inputs so far."""
        if len(kept) < most:
            kept.append(each)
        elif (at := chance.randrange(len(inputs.files))) < most:
            kept[at] = each

    files = find_input_files(order.calibration, model.task.takes if model.task else None)
    for file in progress.through("Reading the calibration inputs", files):
        async for sample, item in samples_of_items(file, model):
            await sample.run_on(model)  # Here a failure can still name its file.
            arrays = as_plain_arrays(sample.tensors, model.signature)
            inputs.files.append(path := scratch / f"{len(inputs.files)}.npz")
            path.write_bytes(write_npz({own_names.get(key, key): arrays[key] for key in arrays}))
            keep_some(inputs.samples, sample, _MOST_SAMPLES_COMPARED)
            if item is not None:
                keep_some(inputs.items, item, _MOST_ITEMS_COMPARED)
    return inputs


async def _calibrate(
    source: Source, order: QuantizeOrder, files: list[Path], target: Path, progress: Progress
) -> dict[str, Any]:
    assert source.files is not None
    # The quantiser writes beside its input, and the onnx package refuses external data behind a link.
    scratch = files[0].parent
    new_folder.copy_files(source.model_files, scratch / "original")
    graph = scratch / "original" / source.files.graph.relative_to(source.folder)
    job = {
        "graph": graph,
        "size": size_of(source),
        "folder": scratch,
        "calibration": len(files),
        "skip": list(order.skip),
    }
    job |= {"target": target, "symmetric": order.symmetric}
    progress.begin("Calibrating", len(files))
    try:
        return await run_child("oarlock.cli.tools.quantizer_child", job, scratch, progress.reach)
    except ChildFailed as failure:
        raise LoadError(f"ONNX Runtime's quantiser {failure}: {' '.join(failure.printed[-1:])}") from None


def _judge(comparison: ModelComparison, of_task: TaskComparison | None, max_error: float | None) -> list[str]:
    """Where the task's results are known, they count, and not the numbers behind them."""
    notes = [f"The results differ markedly. {_ADVICE}"] if of_task and of_task.is_worrying else []
    for found in comparison.outputs:
        error = f"{found.output!r} is off by {found.relative:.1%}"
        if max_error is not None and not found.relative <= max_error:
            raise LoadError(f"Nothing was written, because output {error}, past --max-error {max_error:g}.")
        if of_task is None and not found.relative <= _WORRYING_ERROR:
            notes.append(f"Output {error}. {_ADVICE}")
    return notes
