"""`oarlock serve`. Its flags are the fields of `Settings`."""

import inspect
import logging
import signal
import sys
from importlib.metadata import PackageNotFoundError, distribution
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import ValidationError

from oarlock.errors import SetupError
from oarlock.host.logs import configure_logs
from oarlock.settings import Settings
from oarlock.spec.yaml_files import explain

log = logging.getLogger(__name__)

_BUILDS_THAT_CLASH = [("paddlepaddle", "paddlepaddle-gpu"), ("onnxruntime", "onnxruntime-gpu")]


def serve(**flags: Any) -> None:
    """Serve the models under PATH. Each flag is also a variable, such as OARLOCK_PORT.

    oarlock serve models

    oarlock serve exports/classifier.onnx --port 9000
    """
    settings = read_settings({name: value for name, value in flags.items() if value is not None})
    configure_logs(settings.log_format, settings.log_level, may_drop=True)
    # Handles SIGTERM until the server installs its own handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _warn_of_clashing_builds()

    from oarlock.api.http.origins import is_loopback
    from oarlock.api.server import Server
    from oarlock.cli.banner import print_banner

    if settings.api_key is None and settings.keys_file is None and not is_loopback(settings.host):
        log.warning(
            "Listening on %s with no key: anyone who reaches it can use it. Set OARLOCK_API_KEY.",
            settings.host,
        )
    if settings.tune:
        import uvloop

        from oarlock.cli.tools.tuning import tune_before_serving

        uvloop.run(tune_before_serving(settings))
    Server(settings, on_loaded=print_banner).serve_until_stopped()


def _parameter(name: str) -> inspect.Parameter:
    """A flag that is left out is None, so that its variable, or else its default, applies."""
    field = Settings.model_fields[name]
    shown = field.default if type(field.default) in (str, int, float) else None
    text = f"{field.description}{'' if shown is None else f' Default: {shown}.'}".replace("[", r"\[")
    if name == "path":
        annotation: Any = Annotated[str | None, typer.Argument(help=text, metavar="PATH")]
    elif field.annotation is bool:
        annotation = Annotated[bool | None, typer.Option(help=text)]
    else:
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        metavar = "|".join(choices) or name.rpartition("_")[2].upper()
        annotation = Annotated[str | None, typer.Option(_flag(name), help=text, metavar=metavar)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


serve.__signature__ = inspect.Signature([_parameter(name) for name in Settings.model_fields])  # type: ignore[attr-defined]


def read_settings(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**flags)
    except ValidationError as error:
        name = str((error.errors()[0]["loc"] or [""])[0])
        origin = _flag(name) if name in flags else f"OARLOCK_{name.upper()}"
        raise SetupError(explain(error).replace(name, origin, 1) if name else explain(error)) from None


def _warn_of_clashing_builds() -> None:
    for cpu, gpu in _BUILDS_THAT_CLASH:
        try:
            distribution(cpu), distribution(gpu)
        except PackageNotFoundError:
            continue
        log.warning(
            "Both %s and %s are installed, and they overwrite each other's files. "
            "Uninstall both, then install the one that you want.",
            cpu,
            gpu,
        )
