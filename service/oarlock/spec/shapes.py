"""A given shape against a model's."""

from collections.abc import Iterable

from oarlock.errors import InvalidInput
from oarlock.spec.description import Shape


def fits(shape: Shape, expected: Shape | None) -> bool:
    if expected is None:
        return True
    if len(shape) != len(expected):
        return False
    for size, wanted in zip(shape, expected):  # noqa: B905, SIM110 (this runs for every request)
        if size != wanted and wanted != -1:
            return False
    return True


def check_shape(shape: Shape, expected: Shape | None) -> None:
    if expected is None or fits(shape, expected):
        return
    problem = f"expected shape {list(expected)}, not {list(shape)}"
    if fits((1, *shape), expected):
        raise InvalidInput(f"{problem}; the batch dimension is missing, so wrap it in a list.")
    raise InvalidInput(f"{problem}{' (-1 is any size)' if -1 in expected else ''}.")


def agree(one: Shape | None, other: Shape | None) -> bool:
    """Whether some tensor could fit both."""
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(a == b or -1 in (a, b) for a, b in zip(one, other, strict=True))


def takes_any_picture(shapes: Iterable[Shape | None]) -> bool:
    """Whether an input has two free sides besides its rows, so that its shapes seldom recur."""
    return any((shape or ())[1:].count(-1) > 1 for shape in shapes)
