"""The arguments that several commands take."""

from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oarlock.cli.serve import read_settings

if TYPE_CHECKING:
    from oarlock.cli.tools.selection import Selection
    from oarlock.spec.manifest import Golden


def finite(value: float | None) -> float | None:
    if value is not None and not isfinite(value):
        raise typer.BadParameter("expected a finite number.")
    return value


_ONE_MODEL = "model folder, a model file, or hf://OWNER/REPO/FILE."
_TOLERANCE = "tolerance of the comparison. Default: that of the model's golden cases."

Models = Annotated[str, typer.Argument(metavar="PATH", help=f"A repository, a {_ONE_MODEL}")]
OneModel = Annotated[str, typer.Argument(metavar="PATH", help=f"A {_ONE_MODEL}")]
Inputs = Annotated[
    list[Path] | None,
    typer.Argument(metavar="INPUT", help="Files of one request each (.npy, .npz, images), or folders."),
]
Version = Annotated[
    int | None, typer.Option("--model-version", min=0, metavar="N", help="This version of the model.")
]
Rtol = Annotated[float | None, typer.Option(min=0, callback=finite, help=f"The relative {_TOLERANCE}")]
Atol = Annotated[float | None, typer.Option(min=0, callback=finite, help=f"The absolute {_TOLERANCE}")]
ReplaceOutput = Annotated[bool, typer.Option("--force", help="Replace the model folder at --output.")]
CacheDir = Annotated[Path | None, typer.Option(metavar="DIR", help="As for `serve`.")]
AllowCode = Annotated[bool, typer.Option("--allow-code", help="As for `serve`.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]


def flags(cache_dir: Path | None, allow_code: bool) -> dict[str, Any]:
    return {key: value for key, value in (("cache_dir", cache_dir), ("allow_code", allow_code)) if value}


def select(path: str, version: int | None, cache_dir: Path | None, allow_code: bool = False) -> "Selection":
    from oarlock.cli.tools import selection

    return selection.select(read_settings({"path": path} | flags(cache_dir, allow_code)), version)


def tolerance(selection: "Selection", rtol: float | None, atol: float | None) -> "Golden":
    given = {name: value for name, value in {"rtol": rtol, "atol": atol}.items() if value is not None}
    return selection.only().manifest.golden.model_copy(update=given)
