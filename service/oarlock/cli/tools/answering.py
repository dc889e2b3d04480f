"""Files and text through a model, as its task route or /predict would take them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.requests import as_reply, check_options, request_for, with_options
from oarlock.cli.tools.selection import Selection
from oarlock.errors import InvalidInput, SetupError, suggest
from oarlock.repository.source import Source
from oarlock.serving.golden_items import changed_options
from oarlock.serving.pipelines.automatic_ocr import with_automatic
from oarlock.serving.request import Request
from oarlock.tasks.items import Text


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
        selection = selection.narrowed(replace(selection, models={name: selection.models[name]}).only())
    return selection, selection.only()


async def answer(selection: Selection, name: str | None, question: Question, progress: Progress) -> str:
    """The reply as one line of JSON. With its options and texts in it, a task's reply is a golden case."""
    if bool(question.files) == bool(question.texts):
        raise SetupError("Give either files or --text.")
    if folder := next((file for file in question.files if file.is_dir()), None):
        raise SetupError(f"{folder} is a folder; add --output results.jsonl to run its files.")
    selection, source = chosen_model(selection, name)
    async with load_one(selection, source, progress) as model:
        task = model.task
        check_options(task.route if task else None, task.takes if task else None, question.asked)
        if question.files:
            files = [file.read_bytes() for file in question.files]
            for file, data in zip(question.files, files, strict=True):
                try:
                    request_for(model, [data], question.asked)
                except InvalidInput as error:
                    raise InvalidInput(f"{file}: {error}") from None
            request = request_for(model, files, question.asked)
        else:
            request = with_options(Request(items=list(map(Text, question.texts))), question.asked)
            request.wants = "results" if task and task.route else "outputs"
        reply = await (_results if request.wants == "results" else _outputs)(model, request, question)
    return json.dumps({"model": source.name, "version": str(source.version)} | reply, ensure_ascii=False)


async def _results(model: LocalClient, request: Request[Any], question: Question) -> dict[str, Any]:
    items, options = request.items, request.options
    if question.drawing is not None and len(items) > 1:
        raise SetupError("--draw takes one file.")
    results = await model.results(items, options)
    if question.drawing is not None:
        question.drawing.write_bytes((await model.answer(replace(request, wants="drawing"))).rendered[0])
    terms = changed_options(options)
    if question.texts:
        pair = {"text_pair": question.asked["text_pair"]} if "text_pair" in question.asked else {}
        terms["input"] = {"text": list(question.texts), **pair}
    return terms | {"results": results}


async def _outputs(model: LocalClient, request: Request[Any], question: Question) -> dict[str, Any]:
    if question.drawing is not None:
        raise SetupError("This input gives tensors, so there is nothing to --draw.")
    reply = await model.answer(request)
    return dict(json.loads(as_reply(reply.outputs, reply.remarks)))
