"""Paddle's exceptions as one sentence that a caller may see."""

import re

_CATEGORY = re.compile(r"\((?:[A-Z][a-z]+)+\) |\b(?:[A-Z][a-z]+)+Error: ")
_DECORATION = re.compile(r"\(at [^()]*:\d+\)|\[Hint: .*\]|\[operator < pd_kernel.*\]|\x1b\[[0-9;]*m")
_FOLDERS = re.compile(r"(?<![\w.)\]])(?:/[^/\s]+)+/")
_LIMIT = 500


def summarize(error: Exception) -> str:
    """Drop the C++ locations, the exporter's Python stack that legacy programs carry, and folders."""
    text = str(error)
    if categories := list(_CATEGORY.finditer(text)):
        text = text[categories[-1].end() :]
    text = " ".join(_FOLDERS.sub("", _DECORATION.sub("", text)).split())
    return f"{text[:_LIMIT].rstrip('. ') or type(error).__name__}."
