"""A hub repository or a checkpoint as a model's folder. It appears only if it loads and passes its cases."""

import asyncio
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from oarlock.cli.tools import new_folder
from oarlock.cli.tools.loading import load_one
from oarlock.cli.tools.progress import Progress
from oarlock.errors import SetupError
from oarlock.repository import checkpoints, hub_model
from oarlock.repository.hub import Address, Revision
from oarlock.repository.source import Member, stamp_of
from oarlock.settings import Settings


@dataclass(frozen=True, slots=True)
class ExportReport:
    output: Path
    was_converted: bool
    """Otherwise its files were only fetched."""
    task: str | None
    golden_cases: int
    notes: list[str]


async def export(
    source: str, output: Path, force: bool, settings: Settings, progress: Progress
) -> ExportReport:
    is_on_the_hub = source.startswith("hf://")
    with new_folder.drafted(output, [] if is_on_the_hub else [Path(source)], force) as draft:
        if is_on_the_hub:
            revision = Revision(Address.parse(source), show_progress=True)
            checkpoint = hub_model.checkpoint_files(revision)
        else:
            checkpoint = _checkpoint_in(source)
        if checkpoint:
            progress.begin("Starting PyTorch")
            with checkpoints.exporting(source, checkpoint, draft) as wait:
                await asyncio.to_thread(wait, progress.begin)
        else:
            files = hub_model.model_files(revision).items()
            new_folder.copy_files((Member(str(name), path, stamp_of(path)) for name, path in files), draft)
        async with load_one(*new_folder.select_draft(draft, settings), progress) as model:
            task, cases = model.task, {match.case for match in model.report.golden}
    notes = list(filter(None, [task.refusal, task.advice])) if task else []
    return ExportReport(output, bool(checkpoint), task.route if task else None, len(cases), notes)


def _checkpoint_in(source: str) -> dict[PurePosixPath, Path]:
    folder = Path(source).expanduser()
    paths = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()]
    files = {PurePosixPath(path.relative_to(folder)): path for path in paths}
    if not checkpoints.is_checkpoint(files):
        raise SetupError(
            f"{source} is no checkpoint; give hf://OWNER/REPO, or a folder with config.json and safetensors."
        )
    return {name: files[name] for name in checkpoints.needed_files(source, files)}
