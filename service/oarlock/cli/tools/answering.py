"""Files and text through a model, as its task route or /predict would take them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oarlock.cli.tools.loading import LocalClient, load_one
from oarlock.cli.tools.progress import Progress
from oarlock.cli.tools.samples import sample_in
from oarlock.cli.tools.selection import Selection
from oarlock.codecs.file_types import file_type
from oarlock.codecs.json_tensors import write_tensor
from oarlock.codecs.json_writer import write_json
from oarlock.errors import InvalidInput, SetupError, suggest
from oarlock.serving.golden_items import OPTION_KEYS
from oarlock.serving.pipelines.automatic_ocr import with_automatic
from oarlock.serving.request import Reply, Request
from oarlock.tasks.forms import item_from_file
from oarlock.tasks.items import Item, Options, Text


@dataclass(frozen=True, slots=True)
class Question:
    files: Sequence[Path]
    texts: Sequence[str]
    text_pair: str | None
    options: Options
    drawing: Path | None


async def answer(selection: Selection, name: str | None, question: Question, progress: Progress) -> str:
    """The reply as one line of JSON. With its options and texts in it, a task's reply is a golden case."""
    if bool(question.files) == bool(question.texts):
        raise SetupError("Give either files or --text.")
    selection = replace(selection, models=with_automatic(selection.models))
    name = name or ("ocr" if "ocr" in selection.models else None)
    if name is not None:
        if name not in selection.models:
            raise SetupError(f"There is no model {name!r}; {suggest(name, selection.models)}")
        selection = selection.narrowed(*selection.models[name].sources.values())
    source = selection.only()
    async with load_one(selection, source, progress) as model:
        head = {"model": source.name, "version": str(source.version)}
        reply = await (_results if _is_for_the_task(model, question) else _outputs)(model, question)
    return json.dumps(head | reply, ensure_ascii=False)


def _is_for_the_task(model: LocalClient, question: Question) -> bool:
    if not (model.task and model.task.route):
        return False
    is_arrays = any(file_type(file.read_bytes()) in ("npy", "npz") for file in question.files)
    return model.task.takes == "anything" or not is_arrays


async def _results(model: LocalClient, question: Question) -> dict[str, Any]:
    assert model.task is not None and model.task.takes is not None
    items: list[Item] = [Text(text, question.text_pair) for text in question.texts]
    for file in question.files:
        try:
            items.append(item_from_file(file.read_bytes(), model.task.takes))
        except InvalidInput as error:
            raise InvalidInput(f"{file}: {error}") from None
    if question.drawing is not None and len(items) > 1:
        raise SetupError("--draw takes one file.")
    results = await model.results(items, question.options)
    if question.drawing is not None:
        drawn: Reply[bytes] = await model.answer(
            Request(items=items, options=question.options, wants="drawing")
        )
        question.drawing.write_bytes(drawn.rendered[0])
    asked = {key: getattr(question.options, key) for key in OPTION_KEYS}
    terms = {key: value for key, value in asked.items() if value != getattr(Options(), key)}
    if question.texts:
        pair = {} if question.text_pair is None else {"text_pair": question.text_pair}
        terms["input"] = {"text": list(question.texts), **pair}
    return terms | {"results": results}


async def _outputs(model: LocalClient, question: Question) -> dict[str, Any]:
    if len(question.files) > 1 or question.drawing is not None:
        raise SetupError("This input gives tensors, so give one file, and no --draw.")
    texts = [Text(text, question.text_pair) for text in question.texts]
    request: Request[None] = Request(items=texts, options=question.options)
    if question.files:
        request = Request(dict((await sample_in(question.files[0], model)).tensors))
    reply = await model.answer(request)
    outputs = {name: write_tensor(array) for name, array in reply.outputs.items()}
    return reply.remarks | {"outputs": json.loads(write_json(outputs))}
