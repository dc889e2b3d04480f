"""What start-up prints once the models have loaded: a table, and a request that works."""

from shlex import quote
from urllib.parse import quote as url_quote

from oarlock.cli.text import table
from oarlock.serving.core import Core
from oarlock.serving.listing import Listing, ModelInfo, TensorInfo

_HEADINGS = ("Model", "Version", "State", "Back end", "Device", "Batch", "Inputs -> outputs")
_MOST_ROWS = 100


def print_banner(core: Core, url: str) -> None:
    if core.settings.log_format == "json":
        return
    listing = Listing(core.engine)
    models = list(map(listing.describe, listing.entries()))
    lines = ["", *table([_HEADINGS, *map(_row, models[:_MOST_ROWS])])]
    if len(models) > _MOST_ROWS:
        lines.append(f"... and {len(models) - _MOST_ROWS} more, which /models lists.")

    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    if ready := [model for model in models if model.state in ("ready", "idle")]:
        curl = "curl -s" + (
            ' -H "Authorization: Bearer $OARLOCK_API_KEY"'
            if core.settings.api_key or core.settings.keys_file
            else ""
        )

        def trial(model: ModelInfo, route: str, query: str = "") -> str:
            example = quote(f"{url}/models/{url_quote(model.name, safe='')}/example{query}")
            return f"  {curl} {example} | {curl} {quote(f'{url}/{route}')} -d @-"

        lines += ["", "Try it:"]
        lines += [trial(model, "predict") for model in ready if model.inputs or model.state == "idle"][:1]
        tasked = sorted(
            (m for m in ready if m.task not in (None, "rerank", "invoke")), key=lambda m: m.task != "ocr"
        )
        lines += [trial(model, str(model.task), "?task=true") for model in tasked[:1]]
    print("\n".join([*lines, "", f"Console: {url}/    API: {url}/docs", ""]), flush=True)


def _row(model: ModelInfo) -> tuple[str, ...]:
    batch = str(model.batching.max_size) if model.batching.enabled else "no"
    signature = f"{_tensors(model.inputs)} -> {_tensors(model.outputs)}"
    signature += f"; task: {model.task}" if model.task else ""
    facts = (model.name, model.version, model.state, model.backend or "-", model.device or "-")
    return (*facts, "-", model.error) if model.error else (*facts, batch, signature)


def _tensors(tensors: list[TensorInfo]) -> str:
    return ", ".join(f"{t.name} {'sparse ' if t.sparse else ''}{t.dtype}{t.shape or []}" for t in tensors)
