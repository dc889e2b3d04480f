"""A program's outputs, and whether a merged run can be divided among its callers."""

from dataclasses import replace
from typing import Literal

from oarlock.backends.endings import last_op
from oarlock.backends.paddle.builders import indices_dtype
from oarlock.backends.paddle.graph import SPARSE_TENSOR, Graph, Op, walk
from oarlock.backends.paddle.inputs import SparseInput
from oarlock.backends.paddle.samples import Trail
from oarlock.spec.description import OutputSpec


def output_specs(graph: Graph, trails: dict[str, Trail]) -> tuple[OutputSpec, ...]:
    specs = []
    for name, value in graph.outputs.items():
        trail, declared = trails.get(value, Trail("lost")), graph.values[value]
        split: Literal["indices", "coordinates", "rows"] = "coordinates" if trail.axis else "indices"
        if trail.is_row_per_sample:
            specs.append(OutputSpec(name, declared.dtype, (-1, *graph.shape(value)[1:])))
        elif value in graph.producers and graph.producers[value].kind == "indices_sp":
            split = split if trail.kind == "indices" else "rows"
            specs.append(OutputSpec(name, indices_dtype(graph, value), declared.shape, split))
        elif trail.kind == "indices":
            specs.append(OutputSpec(name, declared.dtype, declared.shape, split))
        elif pair := _indices_output(graph, trails, trail):
            specs.append(OutputSpec(name, declared.dtype, declared.shape, split="values", pair=pair))
        else:
            specs.append(OutputSpec(name, declared.dtype, declared.shape))
    makers = {
        value: (_kind(op, graph), op.inputs[0]) for op in graph.ops if op.inputs for value in op.outputs
    }
    ends = zip(specs, graph.outputs.values(), strict=True)
    return tuple(replace(spec, last_op=last_op(value, makers)) for spec, value in ends)


def _kind(op: Op, graph: Graph) -> str:
    """Exporters put a scale by 1 before each output."""
    if op.kind != "scale" or op.attrs.get("bias"):
        return op.kind
    factor = graph.producers.get(op.inputs[-1]) if len(op.inputs) > 1 else None
    return "identity" if (factor.attrs.get("value") if factor else op.attrs.get("scale")) == 1 else op.kind


def _indices_output(graph: Graph, trails: dict[str, Trail], points: Trail) -> str | None:
    if points.kind == "points" and points.axis == 0:
        for name, value in graph.outputs.items():
            if value in trails and (trails[value].kind, trails[value].sites) == ("indices", points.sites):
                return name
    return None


def why_unbatchable(graph: Graph, sparse_inputs: list[SparseInput], trails: dict[str, Trail]) -> str | None:
    if graph.uses_batch_statistics:
        return "A BatchNorm was exported on batch statistics, so an answer depends on the rest of its run."
    if not sparse_inputs:
        builds = any(op.kind == SPARSE_TENSOR for op in walk(graph.ops))
        return "The graph builds its sparse tensor in a way that hides the sample index." if builds else None
    if len(graph.inputs) > 2:
        return "The model has other inputs beside a sparse one."
    for name, value in graph.outputs.items():
        trail = trails.get(value, Trail("lost"))
        if trail.mixed_by:
            return f"The output {name!r} comes through {trail.mixed_by}, which may mix samples."
        if not (trail.is_row_per_sample or trail.kind == "indices" or _indices_output(graph, trails, trail)):
            lack = "indices() output to go with it" if trail.kind == "points" else "row for each sample"
            return f"The output {name!r} has no {lack}."
    return None
