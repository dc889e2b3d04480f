"""`oarlock export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.serve import read_settings
from oarlock.cli.text import closing_lines

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress


def export(
    source: Annotated[str, typer.Argument(help="hf://OWNER/REPO, or a checkpoint's folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The new folder.")],
    force: options.ReplaceOutput = False,
    allow_code: options.AllowCode = False,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Make a model's folder from the hub, or from a transformers, sentence-transformers or timm checkpoint.

    oarlock export hf://intfloat/e5-small-v2 -o models/e5

    oarlock export runs/best-checkpoint -o models/tagger
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.cli.tools import exporting
        from oarlock.tasks.packed import path_of

        settings = read_settings(options.flags(cache_dir, allow_code))
        done = await exporting.export(source, output, force, settings, progress)
        agreement = f"It agrees with PyTorch in {done.golden_cases} golden cases."
        lines = [*[agreement] * done.was_converted, f"It answers on {path_of(done.task)}."]
        return Result(True, done, [*lines, *closing_lines(done.notes, done.output)])

    run(work, as_json)
