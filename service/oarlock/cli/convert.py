"""`oarlock convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.text import closing_lines, difference_lines, speed_line

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress


def convert(
    path: options.OneModel,
    inputs: options.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The new folder. Default: ./NAME-onnx."),
    ] = None,
    force: options.ReplaceOutput = False,
    opset: Annotated[int, typer.Option(min=7, metavar="N", help="The ONNX operator set to aim for.")] = 17,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    version: options.Version = None,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Convert a Paddle model to ONNX, if the answers stay the same.

    oarlock convert models/face-embedding -o models/faces

    oarlock convert exports/inference.pdmodel photos/ -o models/classifier
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.cli.tools import conversion
        from oarlock.cli.tools.input_files import find_input_files

        files, selection = find_input_files(inputs or ()), options.select(path, version, cache_dir)
        folder = output or Path(f"{selection.only().name}-onnx")
        order = conversion.ConvertOrder(folder, files, options.tolerance(selection, rtol, atol), opset, force)
        done = await conversion.convert(selection, order, progress)
        lines = [
            *difference_lines(done.comparison),
            speed_line(done.speed, "Paddle", "ONNX Runtime"),
            *closing_lines(done.notes, done.output),
        ]
        return Result(True, done, lines)

    run(work, as_json)
