"""A page as plain text or Markdown."""

import re
from collections.abc import Sequence

from oarlock.tasks.ocr.results import Page, PageResult, TextBlock

_HEADINGS = {"doc_title": 1, "paragraph_title": 2, "title": 2}
_SECTION_NUMBER = re.compile(r"\d+((?:\.\d+)*)")
_MARKUP = re.compile(r"[\\`*_\[\]|~$#]|^[-+=:]|(?<=\d)[.)](?= |$)")
_IN_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def as_text(results: Sequence[PageResult]) -> bytes:
    return f"{results[0]['text']}\n".encode()


def as_markdown(results: Sequence[PageResult]) -> bytes:
    page = results[0].page
    return "\n".join(f"{_markdown(block, page)}\n" for block in page.blocks if block.rows).encode()


def _markdown(block: TextBlock, page: Page) -> str:
    if block.html:
        return block.html
    rows = [" ".join(" ".join(page.lines[at].text for at in row).split()) for row in block.rows]
    if level := _HEADINGS.get(block.label.lower()):
        number = _SECTION_NUMBER.match(rows[0]) if level > 1 else None
        depth = min(level + (number[1].count(".") if number else 0), 6)
        return f"{'#' * depth} {_escaped(' '.join(rows))}"
    # Two spaces keep each row of a receipt or a table on a line of its own.
    has_cells = block.label.lower() == "table" or sum(len(row) > 1 for row in block.rows) > len(rows) / 2
    return ("  \n" if has_cells else "\n").join(map(_escaped, rows))


def _escaped(text: str) -> str:
    """What was read stays text, whatever markup it spells."""

    def escape(found: re.Match[str]) -> str:
        is_harmless = found[0] in ".)" and not text[: found.start()].isdigit()  # Only "1." begins a list.
        return found[0] if is_harmless else f"\\{found[0]}"

    return _MARKUP.sub(escape, text).translate(_IN_HTML)
