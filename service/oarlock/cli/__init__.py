"""The `oarlock` command. Each subcommand has a file, and imports what is heavy only when it runs."""

from typing import Annotated

import typer

from oarlock.cli.bench import bench
from oarlock.cli.convert import convert
from oarlock.cli.export import export
from oarlock.cli.inspect import inspect
from oarlock.cli.quantize import quantize
from oarlock.cli.run import run
from oarlock.cli.running import MISUSE
from oarlock.cli.serve import serve
from oarlock.cli.tune import tune
from oarlock.cli.verify import verify
from oarlock.errors import SetupError
from oarlock.host.logs import printable
from oarlock.version import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (serve, run, inspect, verify, tune, export, convert, quantize, bench):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"oarlock {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A model server for Paddle and ONNX models, dense and sparse."""


def main() -> None:
    try:
        app(prog_name="oarlock")
    except SetupError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise SystemExit(MISUSE) from None
