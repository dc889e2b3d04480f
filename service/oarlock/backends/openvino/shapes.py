"""Which shapes of the inputs a graph really takes.

Where a dynamic size meets a fixed one, OpenVINO assumes that they are equal and never looks again. If they
are not, it answers from part of the input, or crashes. Its shape inference does notice, given the sizes.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from oarlock.spec.description import Shape

Pattern = tuple[tuple[str, Shape], ...]


class Shapes:
    def __init__(self, model: Any) -> None:
        self._model = model.clone()  # It shares the weights.
        self._is_safe = not _assumes(model)
        self._infer = lru_cache(maxsize=4096)(self._infer_once)

    def fit(self, shapes: Iterable[tuple[str, Shape]]) -> bool:
        """Inference takes as long as a run, so one result stands for all rows and lengths where it can."""
        if self._is_safe:
            return True
        exact = tuple(shapes)
        any_rows = tuple((name, (-1, *shape[1:])[: len(shape)]) for name, shape in exact)
        any_length = tuple((name, (*shape[:-1], -1)[: len(shape)]) for name, shape in any_rows)
        return (
            self._infer(any_length) is False
            or self._infer(any_rows) is False
            or self._infer(exact) is not None
        )

    def _infer_once(self, pattern: Pattern) -> bool | None:
        """Whether the graph still assumes something of these shapes, or None if it refuses them."""
        try:
            self._model.reshape({name: list(shape) for name, shape in pattern})
        except RuntimeError:
            return None
        # OpenVINO keeps a dimension that it is told to squeeze and cannot.
        squeezes = (node for node in self._model.get_ops() if node.get_type_name() == "Squeeze")
        if any(size not in (1, -1) for node in squeezes for size in _squeezed(node)):
            return None
        return _assumes(self._model)


def _assumes(model: Any) -> bool:
    return any(-1 in sizes and max(sizes) > 1 for node in model.get_ops() for sizes in _meeting(node))


def _meeting(node: Any) -> Iterator[tuple[int, ...]]:
    """The sizes that an op needs to be equal, where 2 stands for any that the op itself fixes."""
    kind = node.get_type_name()
    if kind == "Squeeze":
        yield from ((size, 2) for size in _squeezed(node) if size == -1)
    elif kind == "Reshape":
        if node.get_output_partial_shape(0).is_static and node.get_input_partial_shape(0).is_dynamic:
            yield -1, 2
    elif "Convolution" in kind:
        yield (*_sizes(node, 0)[1:2], 2)
    elif kind == "MatMul":
        left, right, turned = _sizes(node, 0), _sizes(node, 1), node.get_attributes()
        across = left[-2:][0 if turned["transpose_a"] else -1], right[-2:][-1 if turned["transpose_b"] else 0]
        yield across
        yield from zip(left[-3::-1], right[-3::-1], strict=False)
    elif kind == "Concat":
        parts = [_sizes(node, at) for at in range(node.get_input_size())]
        joined = node.get_attributes()["axis"] % len(parts[0])
        for axis, sizes in enumerate(zip(*parts, strict=False)):
            if axis != joined and max(sizes) > 0:
                yield (*sizes, 2)
    elif node.get_input_size() > 1 and "auto_broadcast" in node.get_attributes():
        operands = [_sizes(node, at)[::-1] for at in range(node.get_input_size())]
        for axis in range(max(map(len, operands))):
            yield tuple(sizes[axis] for sizes in operands if axis < len(sizes))


def _squeezed(node: Any) -> list[int]:
    axes = node.input_value(1).get_node() if node.get_input_size() > 1 else None
    if axes is None or axes.get_type_name() != "Constant" or node.get_input_partial_shape(0).rank.is_dynamic:
        return []
    return [_sizes(node, 0)[axis] for axis in axes.get_data().flat]


def _sizes(node: Any, position: int) -> Shape:
    shape = node.get_input_partial_shape(position)
    return (-1, -1) if shape.rank.is_dynamic else tuple(s.get_length() if s.is_static else -1 for s in shape)
