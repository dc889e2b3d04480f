"""Work that would hold up the event loop goes to a thread."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

# How many bytes each kind of work gets through in about a millisecond, which is what a thread is worth.
COPYING = 8 << 20
COMPUTING = 512 << 10
"""Sorting, comparing, or decoding base64."""
PARSING = 32 << 10
"""A Python object for each element, or inflating."""


async def offload(size: int, kind: int, function: Callable[..., Result], *arguments: Any) -> Result:
    """The function's result. It works on `size` bytes, and `kind` is one of the three above."""
    return await asyncio.to_thread(function, *arguments) if size > kind else function(*arguments)
