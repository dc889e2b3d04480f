"""`oarlock run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from oarlock.cli import options, running

if TYPE_CHECKING:
    from oarlock.cli.tools.progress import Progress


def run(
    path: options.Models,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE", help="Pictures, documents, text files, CSV files, scans or arrays."),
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

    oarlock run hf://Xenova/all-MiniLM-L6-v2 --text "A boat on a lake"
    """

    async def work(progress: "Progress") -> running.Result:
        from oarlock.cli.tools.answering import Question, answer
        from oarlock.tasks.items import Options

        asked = Options(top_k, threshold, prompt, on_error=on_error, keep=keep or (), match=match)
        question = Question(files or [], text or [], text_pair, asked, draw)
        reply = await answer(options.select(path, version, cache_dir, allow_code), model, question, progress)
        return running.Result(True, {}, [reply])

    running.run(work, as_json=False)
