"""The process that saves a large PDF as several smaller ones."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from oarlock.backends.one_shot import serve_order
from oarlock.tasks.ocr import pdf


def split(file: str, folder: str, parts: int) -> dict[str, Any]:
    """Pages are taken out of copies, since pages put into a new file would show its hidden layers."""
    with Path(file).open("rb") as stream:
        stream.seek(-(1 << 20), 2)
        pdf.check_is_whole(stream.read(), "The file")
    with pdf.opened(Path(file), "The file") as document:
        count = len(document)
    bounds = list(pairwise(sorted({count * at // parts for at in range(parts + 1)})))
    for start, end in bounds:
        with pdf.opened(Path(file), "The file") as document:
            for number in reversed([*range(start), *range(end, count)]):
                document.del_page(number)
            document.save(Path(folder, f"{start + 1}.pdf"))
    return {"count": count, "parts": [(start + 1, end) for start, end in bounds]}


if __name__ == "__main__":
    serve_order(split)
