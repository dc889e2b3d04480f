"""Follows the samples of a sparse input through the graph, by what each op does.

An export fixes its batch size, so shapes alone cannot tell a row per sample from a size that happens to
match. An op that is not known here loses the trail, which costs batching and never an answer.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from oarlock.backends.paddle.graph import SPARSE_CONV, SPARSE_POOL, SPARSE_TENSOR, Graph, Op
from oarlock.backends.paddle.inputs import SparseInput


@dataclass(frozen=True, slots=True)
class Trail:
    """How a value that depends on the inputs divides among samples."""

    kind: Literal["sparse", "samples", "points", "indices", "lost"]
    axis: int = 0
    """Where the samples or points lie. For indices, the axis along which each site's coordinates lie."""
    block: int = 1
    """Consecutive positions on that axis for each sample."""
    sites: str | None = None
    """Equal for values that list the same active sites."""
    mixed_by: str | None = None
    """The op after which one sample's numbers depend on the others, or on its slot."""

    @property
    def is_row_per_sample(self) -> bool:
        return (self.kind, self.axis, self.block) == ("samples", 0, 1)


def follow_samples(graph: Graph, sparse_inputs: list[SparseInput]) -> dict[str, Trail]:
    """The trail of every value that depends on an input."""
    trails = {value: Trail("lost", mixed_by="another input") for value in graph.inputs.values()}
    if len({sparse.shape[0] for sparse in sparse_inputs}) != 1:
        return trails | {value: Trail("lost", mixed_by="another input") for value in graph.outputs.values()}
    starts = {sparse.tensor for sparse in sparse_inputs}
    for op in graph.ops:
        operands = [trails[value] for value in op.inputs if value in trails]
        if not operands or (op.kind in ("shape", "shape64") and -1 not in graph.shape(op.inputs[0])):
            continue
        if starts.intersection(op.outputs):
            trails[op.outputs[0]] = Trail("sparse", sites=op.outputs[0])
            continue
        rule = _RULES.get(op.kind)
        found = (rule(_Visit(graph, op, trails, sparse_inputs[0].shape[0])) if rule else None) or Trail(
            "lost"
        )
        mixed_by = next((trail.mixed_by for trail in (*operands, found) if trail.mixed_by), None)
        # Statistics over active sites are the same for any number of slots, unlike those over a dense grid.
        if found.kind == "lost" or (op.uses_batch_statistics and found.kind == "samples"):
            mixed_by = mixed_by or op.kind
        for position, value in enumerate(op.outputs):
            follows = position == 0 or op.kind in _SEVERAL_RESULTS
            trails[value] = replace(found, mixed_by=mixed_by) if follows else Trail("lost", mixed_by=op.kind)
    return trails


def keeps_samples_apart(graph: Graph, trails: dict[str, Trail]) -> bool:
    """Whether every output is defined for any number of samples."""
    found = [trails.get(value, Trail("lost")) for value in graph.outputs.values()]
    return all(not t.mixed_by and (t.is_row_per_sample or t.kind in ("points", "indices")) for t in found)


@dataclass(frozen=True, slots=True)
class _Visit:
    graph: Graph
    op: Op
    trails: dict[str, Trail]
    batch: int

    def only(self, *kinds: str) -> Trail | None:
        """The first operand's trail, if it is of one of these kinds and the other operands are constants."""
        trail = self.trails.get(self.op.inputs[0])
        alone = not any(value in self.trails for value in self.op.inputs[1:])
        return trail if trail and alone and trail.kind in kinds else None

    def dense(self) -> Trail | None:
        return self.only("samples", "points")

    def rank(self, value: str) -> int:
        """Of a tensor, or of the first in a list of them."""
        if self.graph.values[value].shape is None and value in self.graph.producers:
            return self.rank(self.graph.producers[value].inputs[0])
        return len(self.graph.shape(value))

    def axes(self, rank: int | None = None) -> list[int] | None:
        """The axes that the op works along, from an attribute or a constant last operand."""
        attrs, rank = self.op.attrs, rank or self.rank(self.op.inputs[0])
        found = attrs.get("axes", attrs.get("axis", self.graph.constant(self.op.inputs[-1])))
        if found is None or not rank or attrs.get("flatten"):
            return None
        return [int(axis) % rank for axis in (found if isinstance(found, list) else [found])]


def _sparse_pointwise(step: _Visit) -> Trail | None:
    per_channel = all(step.rank(value) <= 1 for value in step.op.inputs[1:])
    return step.only("sparse") if per_channel else None


def _sparse_window(step: _Visit) -> Trail | None:
    trail = step.only("sparse")
    if not trail or not step.op.attrs.get("subm"):
        return trail and replace(trail, sites=step.op.outputs[0])
    window = zip(step.graph.shape(step.op.inputs[1])[:-2], step.op.attrs["dilations"], strict=False)
    if all(size == 1 or (size % 2 and dilation == 1) for size, dilation in window):
        return trail
    # See `Conv.mixes_samples`.
    return replace(trail, sites=step.op.outputs[0], mixed_by="an even or dilated submanifold conv")


def _sparse_pair(step: _Visit) -> Trail | None:
    both = all(step.trails.get(value, Trail("lost")).kind == "sparse" for value in step.op.inputs)
    return Trail("sparse", sites=step.op.outputs[0]) if both else None


def _leave_sparse(step: _Visit) -> Trail | None:
    if not (trail := step.only("sparse")):
        return None
    if step.op.kind == "coo_to_dense_sp":
        return Trail("samples")
    return replace(trail, kind="indices" if step.op.kind == "indices_sp" else "points")


def _rebuild_sparse(step: _Visit) -> Trail | None:
    values, indices = (step.trails.get(value, Trail("lost")) for value in step.op.inputs)
    paired = (values.kind, values.axis, indices.kind, indices.sites) == ("points", 0, "indices", values.sites)
    paired = paired and indices.axis == 0
    return replace(values, kind="sparse") if paired and step.op.attrs["shape"][0] == step.batch else None


def _copy(step: _Visit) -> Trail | None:
    op = step.op
    if op.kind == "scale" and (step.graph.constant(op.inputs[-1]), op.attrs.get("bias")) != (1, 0):
        return step.dense()
    if op.kind == "cast" and step.graph.values[op.outputs[0]].dtype not in ("int32", "int64"):
        return step.dense()
    return step.only("samples", "points", "indices")


def _broadcast(step: _Visit) -> Trail | None:
    op, rank = step.op, step.rank(step.op.outputs[0])
    if op.attrs.get("axis", -1) != -1 and len({step.rank(value) for value in op.inputs}) > 1:
        return None  # A legacy op that aligns its operands from the left.
    aligned = {
        value: replace(trail, axis=trail.axis + rank - step.rank(value), mixed_by=None)
        for value in op.inputs
        if (trail := step.trails.get(value)) and trail.kind in ("samples", "points")
    }
    if len(set(aligned.values())) != 1:
        return None
    value, trail = next(iter(aligned.items()))
    at = trail.axis - rank
    sizes = {value: step.graph.shape(value)[at] if step.rank(value) >= -at else 1 for value in op.inputs}
    if sizes[value] == 1 and set(sizes.values()) != {1}:
        return None  # The sample axis itself is stretched.
    by_slot = any(size != 1 for value, size in sizes.items() if value not in aligned)
    unaligned = any(value in step.trails and value not in aligned for value in op.inputs)
    return replace(trail, mixed_by=op.kind) if by_slot or unaligned else trail


def _leading(step: _Visit) -> Trail | None:
    """An op that treats dimension 0 as its batch."""
    trail = step.dense()
    if not trail or trail.axis or step.op.attrs.get("begin_norm_axis") == 0:
        return None
    return trail


def _pad(step: _Visit) -> Trail | None:
    trail, sizes = step.dense(), step.op.attrs.get("paddings")
    return trail if trail and sizes and not any(sizes[2 * trail.axis : 2 * trail.axis + 2]) else None


def _matmul(step: _Visit) -> Trail | None:
    trail, (left, right) = step.dense(), map(step.rank, step.op.inputs[:2])
    transposed = step.op.attrs.get("transpose_x") or step.op.attrs.get("transpose_X")
    return trail if trail and right <= 2 and trail.axis < left - (2 if transposed else 1) else None


def _transpose(step: _Visit) -> Trail | None:
    trail, order = step.only("samples", "points", "indices"), step.op.attrs["perm"]
    return trail and replace(trail, axis=[axis % len(order) for axis in order].index(trail.axis))


def _reshape(step: _Visit) -> Trail | None:
    if not (trail := step.dense()):
        return None
    before, after = step.graph.shape(step.op.inputs[0]), step.graph.shape(step.op.outputs[0])
    if trail.kind == "points":
        rest = before[1:] + after[1:]
        kept = (
            not trail.axis and after[:1] == (-1,) and -1 not in rest and prod(before[1:]) == prod(after[1:])
        )
        return trail if kept else None
    if after.count(-1) == 1 and -1 not in before:
        after = tuple(prod(before) // -prod(after) if size == -1 else size for size in after)
    # In row-major order, the samples stay whole on an axis that has as many elements ahead of it.
    ahead = before[: trail.axis]
    for axis, size in enumerate(after):
        if min((size, *ahead, *after[:axis])) > 0 and prod(after[:axis]) == prod(ahead):
            return replace(trail, axis=axis, block=size // step.batch) if size % step.batch == 0 else None
    return None


def _along(step: _Visit) -> Trail | None:
    """An op that works along some axes, and may drop them."""
    trail, axes = step.dense(), step.axes()
    if not trail or not axes or trail.axis in axes:
        return None
    if step.op.kind in _SPLITS or step.rank(step.op.outputs[0]) == step.rank(step.op.inputs[0]):
        return trail
    dropped = step.op.attrs.get("decrease_axis", axes)
    if step.rank(step.op.inputs[0]) - len(dropped) != step.rank(step.op.outputs[0]):
        return None
    return replace(trail, axis=trail.axis - sum(axis < trail.axis for axis in dropped))


def _unsqueeze(step: _Visit) -> Trail | None:
    trail, axes = step.dense(), step.axes(step.rank(step.op.outputs[0]))
    return _insert_axes(trail, axes)


def _insert_axes(trail: Trail | None, axes: list[int] | None) -> Trail | None:
    if not trail or not axes:
        return None
    if min(axes) > trail.axis + len(axes) - 1 or axes == list(
        range(trail.axis + 1, trail.axis + 1 + len(axes))
    ):
        return trail
    return replace(trail, axis=trail.axis + 1) if len(axes) == 1 else None


def _join(step: _Visit) -> Trail | None:
    """`combine` makes a list for `concat` and `stack`, which in a legacy program take the tensors."""
    op = step.op
    members = op.inputs[:1] if step.graph.values[op.inputs[0]].shape is None else op.inputs
    found = {replace(step.trails.get(value, Trail("lost")), mixed_by=None) for value in members}
    trail = found.pop()
    if found or trail.kind not in ("samples", "points"):
        return None
    if op.kind == "combine":
        return trail
    axes = step.axes(step.rank(op.outputs[0]))
    if op.kind == "stack":
        return _insert_axes(trail, axes)
    return trail if axes and trail.axis not in axes else None


def _split(step: _Visit) -> Trail | None:
    """In a `.json` program, `split` also unpacks the list that the real one made."""
    return step.dense() if step.graph.values[step.op.inputs[0]].shape is None else _along(step)


_SPLITS = {"split", "split_with_num"}
_SEVERAL_RESULTS = {*_SPLITS, "topk", "top_k"}
_SPARSE_FUNCTIONS = (
    "abs asin asinh atan atanh cast expm1 leaky_relu log1p pow relu relu6 sin sinh sqrt square tan tanh"
)
_KINDS: dict[Callable[[_Visit], Trail | None], str] = {
    _sparse_pointwise: "add_coo_dense_sp batch_norm_sp scale_coo_sp divide_scalar_coo_sp "
    + " ".join(f"{name}_coo_sp" for name in _SPARSE_FUNCTIONS.split()),
    _sparse_window: f"{SPARSE_CONV} {SPARSE_POOL} coalesce_sp",
    _sparse_pair: "add_coo_coo_sp subtract_coo_coo_sp multiply_coo_coo_sp",
    _leave_sparse: "coo_to_dense_sp indices_sp values_coo_sp",
    _rebuild_sparse: SPARSE_TENSOR,
    _copy: "assign cast scale",
    _Visit.dense: "abs atan ceil celu clip cos dropout elu erf exp floor gelu hardsigmoid hardswish hardtanh "
    "leaky_relu log log1p logical_not logsigmoid mish pow reciprocal relu relu6 round rsqrt selu sigmoid "
    "sign silu sin softplus softsign sqrt square swish tanh",
    _broadcast: "add atan2 divide elementwise_pow equal greater_equal greater_than less_equal less_than "
    "logical_and logical_or maximum minimum multiply not_equal subtract where",
    _leading: "batch_norm bicubic_interp bilinear_interp conv2d conv2d_transpose conv3d conv3d_transpose "
    "depthwise_conv2d depthwise_conv2d_transpose group_norm instance_norm layer_norm nearest_interp pad3d "
    "pixel_shuffle pixel_unshuffle pool2d pool3d prelu sync_batch_norm trilinear_interp",
    _pad: "pad",
    _matmul: "matmul linear_v2",
    _transpose: "transpose",
    _reshape: "flatten reshape",
    _along: "all amax amin any argmax argmin cumsum flip log_softmax logsumexp max mean min p_norm prod "
    "slice softmax squeeze strided_slice sum top_k topk",
    _unsqueeze: "unsqueeze",
    _join: "combine concat stack",
    _split: " ".join(_SPLITS),
}
_RULES = {kind: rule for rule, kinds in _KINDS.items() for kind in kinds.split()}
