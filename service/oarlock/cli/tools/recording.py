"""Golden cases, written from what a model answers now."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oarlock.checks import golden
from oarlock.checks.golden_files import TENSOR_SUFFIXES, Case, as_case_arrays
from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import Sample, golden_samples, sample_in
from oarlock.cli.tools.selection import Selection, without_golden
from oarlock.codecs.npz import write_npz
from oarlock.errors import LoadError, SetupError
from oarlock.repository.locations import REMOTE_SCHEMES
from oarlock.spec.tensors import Array


async def record_cases(
    selection: Selection, files: Sequence[Path], force: bool, progress: Progress
) -> list[Path]:
    """One case for each file, or with no files, the model's cases afresh. None is written unless all run."""
    source, location = selection.only(), selection.settings.path
    if location.startswith(REMOTE_SCHEMES) or Path(location).expanduser().is_file():
        raise SetupError("Golden cases are read only from a model's folder, so --record needs one as PATH.")
    existing = [member.path for member in source.golden_files]
    folder = existing[0].parent if existing else source.folder / "golden"
    names = [path.stem for path in files or [path for path in existing if path.suffix in (".npz", ".bin")]]
    if not names:
        raise SetupError("--record needs inputs: .npy or .npz files, images, or a folder of them.")
    for name in names:
        if names.count(name) > 1 or name.startswith("."):
            raise SetupError(f"A case is named after its file, and {name!r} is hidden or taken; rename one.")
    if not force and (taken := [path for path in existing if path.stem in names]):
        raise SetupError(f"{taken[0]} exists already; add --force to replace it.")

    async with load_one(selection, without_golden(source), progress) as model:
        samples = [await sample_in(file, model) for file in files] or golden_samples(source, model)
        cases = [await _answer(sample, model) for sample in progress.through("Recording", samples)]

    folder.mkdir(exist_ok=True)
    drafts = [folder / f".{os.urandom(8).hex()}" for _ in names]
    try:
        for draft, arrays in zip(drafts, cases, strict=True):
            draft.write_bytes(write_npz(arrays))
        for draft, name in zip(drafts, names, strict=True):
            draft.replace(folder / f"{name}.npz")
            for suffix in set(TENSOR_SUFFIXES) - {".npz"}:
                (folder / f"{name}{suffix}").unlink(missing_ok=True)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)
    return [folder / f"{name}.npz" for name in names]


async def _answer(sample: Sample, model: LocalClient) -> dict[str, Array]:
    rules = model.source.manifest.golden
    inputs, outputs = as_case_arrays(sample.tensors, model.signature), await sample.run_on(model) or {}
    expected = {name: array for name, array in outputs.items() if name not in inputs | dict(sample.tensors)}
    if rules.output_layout:
        moved = (3, 1) if rules.output_layout == "NCHW" else (1, 3)
        expected = {name: np.moveaxis(a, *moved) if a.ndim == 4 else a for name, a in expected.items()}
    # A case that a second run fails would keep the model from ever going live.
    case = Case(sample.name, sample.tensors, expected)
    try:
        golden.passed(await golden.run_case(case, model.signature, rules, model.run))
    except LoadError as error:
        raise LoadError(f"Nothing was recorded, because a second run gave another answer. {error}") from None
    return inputs | expected
