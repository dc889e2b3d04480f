"""The lists for `exp_sparse_conv_using_buffer`. On a GPU, Paddle does not check that it stays within them.

Each sparse conv, a submanifold one too, takes the next slot as it runs, and fills it by its own kernel size.
"""

from itertools import pairwise
from math import gcd, prod
from typing import Literal

from oarlock.backends.paddle.graph import SPARSE_CONV, Graph, Op, walk
from oarlock.errors import LoadError
from oarlock.spec.manifest import ConvBuffer

_COMPLETED = (
    "paddle.sparse_conv_buffer leaves out the submanifold convs, which need slots too; they are added."
)


def choose_conv_buffer(
    setting: Literal["auto", False] | ConvBuffer, graph: Graph
) -> tuple[ConvBuffer | None, tuple[str, ...]]:
    """With a note, where it is not what was asked for."""
    convs = [op for op in walk(graph.ops) if op.kind == SPARSE_CONV]
    derived = _lists(graph, convs) if setting and convs and _is_safe(graph, convs) else None
    if not isinstance(setting, ConvBuffer) or setting == derived:
        return derived, ()
    if not derived:
        raise LoadError(
            "paddle.sparse_conv_buffer cannot be honoured: it needs sparse convs that run in a known order, "
            "with none both strided and dilated; use auto."
        )
    if setting.kernels and setting == _lists(graph, [op for op in convs if not op.attrs["subm"]]):
        return derived, (_COMPLETED,)
    lists = derived.model_dump(mode="json")
    raise LoadError(
        f"paddle.sparse_conv_buffer does not match the program, whose convs have kernels "
        f"{lists['kernels']} and strides {lists['strides']}; use those, or auto."
    )


def _lists(graph: Graph, convs: list[Op]) -> ConvBuffer:
    kernels = [graph.shape(op.inputs[1])[:-2] for op in convs]
    strides = [
        (1,) * len(kernel) if op.attrs["subm"] else tuple(op.attrs["strides"])
        for op, kernel in zip(convs, kernels, strict=True)
    ]
    return ConvBuffer(kernels=tuple(kernels), strides=tuple(strides))


def _is_safe(graph: Graph, convs: list[Op]) -> bool:
    if any(conv not in graph.ops for conv in convs):  # It is in a branch or a loop.
        return False
    # Paddle makes room for kernel / stride outputs per point, and a dilation can bring more than that.
    for conv in (conv for conv in convs if not conv.attrs["subm"]):
        if any(gcd(*pair) > 1 for pair in zip(conv.attrs["strides"], conv.attrs["dilations"], strict=False)):
            return False
    # Convs that do not depend on each other may run in either order, which matters if their slots differ.
    are_alike = len({prod(kernel) for kernel in _lists(graph, convs).kernels}) == 1
    return are_alike or all(
        first in graph.needed_for(second.outputs, ()) for first, second in pairwise(convs)
    )
