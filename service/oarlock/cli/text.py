"""Pieces of text that several commands print."""

from collections.abc import Iterable, Iterator, Sequence
from shlex import quote
from typing import TYPE_CHECKING

from oarlock.host.logs import printable

if TYPE_CHECKING:
    from pathlib import Path

    from oarlock.cli.tools.comparison import ModelComparison, Speed


def table(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: int) -> str:
    unit, scale = ("KiB", 1 << 10) if count < 1 << 20 else ("MiB", 1 << 20)
    return f"{count / scale:,.1f} {unit}"


def difference_lines(comparison: "ModelComparison") -> list[str]:
    rows = [
        (found.output, f"{found.largest:.3g}", f"{found.relative:.3g}", found.worst_input or "-")
        for found in comparison.outputs
    ]
    return [
        f"Differences on {counted(len(comparison.inputs), 'input')}:",
        *table([("Output", "Largest", "Relative", "Worst input"), *rows], "  "),
    ]


def speed_line(speed: "Speed", before: str, after: str) -> str:
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in speed.input_shapes.items())
    return (
        f"One run on {shapes or 'no input'}: {before} {speed.original_ms:.3g} ms, "
        f"{after} {speed.new_ms:.3g} ms ({speed.speedup:.2f}x the speed)."
    )


def closing_lines(notes: Iterable[str], folder: "Path") -> Iterator[str]:
    yield from (f"Note: {note}" for note in notes)
    yield f"Wrote {folder}. Serve it with: oarlock serve {quote(str(folder))}"
