"""Files and text through a model, as its task route or /predict would take them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from oarlock.cli.tools.input_files import request_in
from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.selection import Selection
from oarlock.codecs.file_types import file_type
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import write_json
from oarlock.errors import InvalidInput, SetupError, suggest
from oarlock.repository.source import Source
from oarlock.serving.golden_items import OPTION_KEYS
from oarlock.serving.pipelines.automatic_ocr import with_automatic
from oarlock.serving.request import Request
from oarlock.spec.yaml_files import explain
from oarlock.tasks import catalog
from oarlock.tasks.forms import item_from_file
from oarlock.tasks.items import Kind, Options, Text
from oarlock.tasks.routes import MayMark, TakesRows


@dataclass(frozen=True, slots=True)
class Question:
    files: Sequence[Path]
    texts: Sequence[str]
    asked: Mapping[str, Any]
    """The options that are set, by their names in a request, and perhaps `text_pair`."""
    drawing: Path | None


def chosen_model(selection: Selection, name: str | None) -> tuple[Selection, Source]:
    selection = replace(selection, models=with_automatic(selection.models))
    name = name or ("ocr" if "ocr" in selection.models else None)
    if name is not None:
        if name not in selection.models:
            raise SetupError(f"There is no model {name!r}; {suggest(name, selection.models)}")
        selection = selection.narrowed(*selection.models[name].sources.values())
    return selection, selection.only()


def check_options(route: str | None, takes: Kind | None, asked: Mapping[str, Any]) -> None:
    """Before a backlog begins, or each of its files would fail alike."""
    schema = (
        catalog.routes()[route].options
        if route in catalog.routes()
        else TakesRows
        if takes == "rows"
        else MayMark
    )
    options = {key: value for key, value in asked.items() if key != "text_pair" or takes != "text"}
    for key in sorted(options.keys() - schema.model_fields.keys()):
        raise SetupError(f"This model has no use for --{key.replace('_', '-')}.")
    try:
        schema.model_validate(options)
    except ValidationError as error:
        raise SetupError(f"In the options, {explain(error)}") from None


def holds_tensors(data: bytes, takes: Kind | None) -> bool:
    kinds = {"anything": (), "scans": ("npz",)}.get(takes or "", ("npy", "npz"))
    return file_type(data) in kinds


def request_for(model: LocalClient, files: Sequence[bytes], asked: Mapping[str, Any]) -> Request[Any]:
    """For the model's task if it has a route, unless the files hold arrays."""
    task = model.task
    has_tensors = any(holds_tensors(data, task.takes if task else None) for data in files)
    if task and task.takes == "scans" and not has_tensors and len(files) == 1:
        request = Request[Any](items=[item_from_file(files[0], task.takes)])
    elif has_tensors or not (task and task.route and task.takes):
        if len(files) > 1:
            raise SetupError("This input gives tensors, so give one file, or add --output.")
        request = request_in(files[0], model)
    else:
        request = Request(items=[item_from_file(data, task.takes) for data in files], wants="results")
    return _as_asked(request, asked)


def _as_asked(request: Request[Any], asked: Mapping[str, Any]) -> Request[Any]:
    shared = {key: value for key, value in asked.items() if key in Options.__dataclass_fields__}
    own = {key: value for key, value in asked.items() if key not in (*shared, "text_pair")}
    request.options, pair = Options(**shared, own=own), asked.get("text_pair")
    request.items = [replace(item, pair=pair) if isinstance(item, Text) else item for item in request.items]
    return request


async def answer(selection: Selection, name: str | None, question: Question, progress: Progress) -> str:
    """The reply as one line of JSON. With its options and texts in it, a task's reply is a golden case."""
    if bool(question.files) == bool(question.texts):
        raise SetupError("Give either files or --text.")
    if folder := next((file for file in question.files if file.is_dir()), None):
        raise SetupError(f"{folder} is a folder; add --output results.jsonl to run its files.")
    selection, source = chosen_model(selection, name)
    async with load_one(selection, source, progress) as model:
        if question.files:
            files = [file.read_bytes() for file in question.files]
            for file, data in zip(question.files, files, strict=True):
                try:
                    request_for(model, [data], question.asked)
                except InvalidInput as error:
                    raise InvalidInput(f"{file}: {error}") from None
            request = request_for(model, files, question.asked)
        else:
            request = _as_asked(Request(items=list(map(Text, question.texts))), question.asked)
            request.wants = "results" if model.task and model.task.route else "outputs"
        reply = await (_results if request.wants == "results" else _outputs)(model, request, question)
    return json.dumps({"model": source.name, "version": str(source.version)} | reply, ensure_ascii=False)


async def _results(model: LocalClient, request: Request[Any], question: Question) -> dict[str, Any]:
    items, options = request.items, request.options
    if question.drawing is not None and len(items) > 1:
        raise SetupError("--draw takes one file.")
    results = await model.results(items, options)
    if question.drawing is not None:
        question.drawing.write_bytes((await model.answer(replace(request, wants="drawing"))).rendered[0])
    asked = {key: getattr(options, key) for key in OPTION_KEYS}
    terms = {key: value for key, value in asked.items() if value != getattr(Options(), key)}
    if question.texts:
        pair = {"text_pair": question.asked["text_pair"]} if "text_pair" in question.asked else {}
        terms["input"] = {"text": list(question.texts), **pair}
    return terms | {"results": results}


async def _outputs(model: LocalClient, request: Request[Any], question: Question) -> dict[str, Any]:
    if question.drawing is not None:
        raise SetupError("This input gives tensors, so there is nothing to --draw.")
    reply = await model.answer(request)
    outputs = {name: write_tensor(array) for name, array in reply.outputs.items()}
    return reply.remarks | {"outputs": json.loads(write_json(outputs))}
