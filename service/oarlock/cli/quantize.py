"""`oarlock quantize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oarlock.cli import options
from oarlock.cli.running import Result, run
from oarlock.cli.text import closing_lines, counted, difference_lines, size, speed_line

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress


def quantize(
    path: options.OneModel,
    calibration: Annotated[
        list[Path],
        typer.Option(
            metavar="DIR", help="Typical inputs: pictures, texts (one a line), CSV files, .npy or .npz."
        ),
    ],
    skip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LAYER", help="Leave it in float: a name, a pattern with *, or a kind. Repeatable."
        ),
    ] = None,
    symmetric: Annotated[
        bool,
        typer.Option(
            "--symmetric", help="Signed int8 with no zero point, the only kind that TensorRT takes."
        ),
    ] = False,
    max_error: Annotated[
        float | None,
        typer.Option(min=0, callback=options.finite, help="Write nothing if a relative error is past this."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="The new folder. Default: ./NAME-int8."),
    ] = None,
    force: options.ReplaceOutput = False,
    version: options.Version = None,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
) -> None:
    """Quantise an ONNX model to int8, and report its size, its speed, and how its results change.

    oarlock quantize models/super-resolution --calibration photos/

    oarlock quantize classifier.onnx --calibration samples/ --skip Gemm --max-error 0.05
    """

    async def work(progress: "Progress") -> Result:
        from oarlock.cli.tools import quantization

        selection = options.select(path, version, cache_dir)
        folder = output or Path(f"{selection.only().name}-int8")
        order = quantization.QuantizeOrder(folder, calibration, skip or (), max_error, force, symmetric)
        done = await quantization.quantize(selection, order, progress)
        lines = [
            f"Calibrated on {counted(done.calibration_inputs, 'input')}.",
            f"In int8: {_layers(done.quantized)}",
            *([f"Left in float: {_layers(done.skipped)}"] if done.skipped else []),
            f"Size: {size(done.original_bytes)} in float, {size(done.new_bytes)} in int8.",
            speed_line(done.speed, "float", "int8"),
            *([done.task.summary] if done.task else difference_lines(done.comparison)),
            *closing_lines(done.notes, done.output),
        ]
        return Result(True, done, lines)

    run(work, as_json)


def _layers(names: list[str]) -> str:
    shown = names if len(names) <= 8 else [*names[:3], "...", *names[-3:]]
    return f"{counted(len(names), 'layer')} ({', '.join(shown)})."
