"""`oarlock run`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from oarlock.cli import options, running
from oarlock.errors import SetupError

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress

_DEFAULTS = {"top_k": 5, "match": "name", "on_error": "fail", "text_layer": "auto", "aggregation": "first"}


def run(
    path: options.Models,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="INPUT",
            help="Pictures, documents, texts, CSV files, scans or arrays; with --output, folders too.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A line of JSON for each file. A rerun goes on with it."
        ),
    ] = None,
    shard: Annotated[
        str, typer.Option(metavar="I/N", help="Take this share of the files, with I from 0.")
    ] = "0/1",
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Use this server, where PATH is the model's name."),
    ] = None,
    text: Annotated[
        list[str] | None, typer.Option(help="A text, in place of a file. It may be repeated.")
    ] = None,
    text_pair: Annotated[str | None, typer.Option(help="The second text of each pair.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which one, where PATH holds several.")
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, help="How many labels to give.")] = 5,
    threshold: Annotated[float | None, typer.Option(min=0, max=1, help="The least score.")] = None,
    iou: Annotated[float | None, typer.Option(min=0, max=1, help="The overlap for NMS.")] = None,
    pages: Annotated[str | None, typer.Option(metavar="1-20,31", help="The pages to read.")] = None,
    text_layer: Annotated[
        Literal["auto", "false"], typer.Option(help="Whether to use a PDF's own text.")
    ] = "auto",
    aggregation: Annotated[
        Literal["first", "simple", "max", "average"], typer.Option(help="How a word gets its entity's tag.")
    ] = "first",
    prompt: Annotated[
        str | None, typer.Option(metavar="NAME", help="A prompt that the export defines.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to copy into each row's result.")
    ] = None,
    match: Annotated[
        Literal["name", "position"], typer.Option(help="How a header meets a matrix that has no names.")
    ] = "name",
    on_error: Annotated[
        Literal["fail", "mark"], typer.Option(help="With mark, a bad row or item fails no other.")
    ] = "fail",
    draw: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Also draw the result into this file.")
    ] = None,
    version: options.Version = None,
    allow_code: options.AllowCode = False,
    cache_dir: options.CacheDir = None,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print a model's answer as the server would give it, with no server.

    oarlock run models/lenet-qat examples/digit.png

    oarlock run models/detector photos/ -o results.jsonl

    oarlock run hf://Xenova/all-MiniLM-L6-v2 --text "A boat on a lake"
    """

    given = {"top_k": top_k, "threshold": threshold, "iou": iou, "pages": pages, "text_layer": text_layer}
    given |= {"aggregation": aggregation, "prompt": prompt, "text_pair": text_pair}
    asked: dict[str, Any] = {**given, "keep": keep or None, "match": match, "on_error": on_error}
    asked = {key: value for key, value in asked.items() if value != _DEFAULTS.get(key)}

    async def answer_once(progress: "Progress") -> running.Result:
        from oarlock.cli.tools.answering import Question, answer
        from oarlock.cli.tools.requests import check_options

        if url or shard != "0/1":
            raise SetupError("--url and --shard need --output.")
        if pages:
            check_options("ocr", "pictures", {"pages": pages})
        question = Question(files or [], text or [], asked, draw)
        reply = await answer(options.select(path, version, cache_dir, allow_code), model, question, progress)
        return running.Result(True, {}, [reply])

    async def work_through(progress: "Progress") -> running.Result:
        from oarlock.cli.tools.backlog import running as backlogs

        assert output is not None
        if text or draw or not files:
            raise SetupError("--output takes files and folders, and neither --text nor --draw.")
        backlog = backlogs.BacklogOrder(files, output, asked, _read_shard(shard))
        if url:
            opening = backlogs.on_a_server(url, model or path, version)
        else:
            opening = backlogs.loaded_here(
                options.select(path, version, cache_dir, allow_code), model, progress
            )
        count = await backlogs.work_through(backlog, opening, progress)
        line = f"{count.answered:,} answered, {count.failed:,} failed, {count.done_before:,} done before"
        return running.Result(not count.failed, {}, [f"{line}: {output}"])

    running.run(work_through if output else answer_once, as_json=False)


def _read_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise SetupError(f"--shard takes I/N with I from 0 to N - 1, such as 0/3, not {text!r}.")
    return int(found[1]), int(found[2])
