"""Which shapes of the inputs a graph really takes.

A compiled model assumes that dynamic sizes fit together. If they do not, it may answer from part of the
input, or crash. OpenVINO's shape inference does notice, once it is given the sizes.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from oarlock.spec.description import Shape

Named = tuple[tuple[str, Shape], ...]

_FEW_ROWS, _MANY_ROWS = 2, 1009  # A prime, which fits no other size by chance.


class Shapes:
    def __init__(self, model: Any) -> None:
        self._model = model.clone()  # It shares the weights.
        self._is_static = all(port.partial_shape.is_static for port in model.inputs)
        self._takes_any_rows: bool | None = None
        self._takes = lru_cache(maxsize=4096)(self._infer)

    def fit(self, shapes: Iterable[tuple[str, Shape]]) -> bool:
        """Inference takes as long as a run, so one result stands for every batch size where it can."""
        if self._is_static:
            return True
        exact = tuple(shapes)
        if len({shape[:1] for _, shape in exact}) == 1 and exact[0][1][:1] > (1,):
            if self._takes_any_rows is None and self._takes(exact):
                tried = (_with_rows(exact, rows) for rows in (_FEW_ROWS, _MANY_ROWS))
                self._takes_any_rows = all(map(self._takes, tried))
            if self._takes_any_rows and self._takes(_with_rows(exact, _MANY_ROWS)):
                return True
        return self._takes(exact)

    def _infer(self, shapes: Named) -> bool:
        try:
            self._model.reshape({name: list(shape) for name, shape in shapes})
        except RuntimeError:
            return False
        return not any(map(_fails_to_squeeze, self._model.get_ops()))


def _with_rows(shapes: Named, rows: int) -> Named:
    return tuple((name, (rows, *shape[1:])) for name, shape in shapes)


def _fails_to_squeeze(node: Any) -> bool:
    """OpenVINO keeps a dimension that it is told to squeeze and cannot."""
    if node.get_type_name() != "Squeeze" or node.get_input_size() == 1:
        return False
    sizes, axes = node.get_input_partial_shape(0), node.input_value(1).get_node()
    if sizes.is_dynamic or axes.get_type_name() != "Constant":
        return False
    return any(list(sizes.to_shape())[axis] != 1 for axis in axes.get_data().flat)
