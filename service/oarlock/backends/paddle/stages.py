"""Orders a program into turns: Paddle's for dense ops, then Oarlock's for sparse ones, and so on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from oarlock.backends.paddle.graph import SPARSE_TENSOR, Graph, Op


@dataclass(frozen=True, slots=True)
class Stage:
    given: set[str]
    wanted: list[str]
    """The dense values that Paddle computes from `given` and the inputs. There may be none."""
    sparse_ops: list[Op]
    """What runs after that."""


def plan_stages(graph: Graph, ops: Sequence[Op], head: Collection[str]) -> list[Stage]:
    """The fewest stages that run `ops`. Dense ops that depend on `head` have the last to themselves."""
    sparse_ops: dict[int, list[Op]] = defaultdict(list)
    made_by_us = {value for op in graph.ops if graph.is_sparse(op) for value in op.outputs}
    ready = dict.fromkeys(made_by_us, 1)  # The first stage whose dense ops can read each value.
    made_in: dict[str, int] = {}  # Dense results. Those that follow from weights alone are in neither.
    last, varying = len(ops) + 1, graph.downstream_of(graph.inputs.values())
    for op in ops:
        if graph.is_sparse(op):
            # It can follow another sparse op within a stage.
            stage = max(ready.get(value, 0) - (value in made_by_us) for value in op.inputs)
            sparse_ops[stage].append(op)
            ready |= {value: last if value in head else stage + 1 for value in op.outputs}
        elif varying.intersection(op.inputs):
            stage = max(ready.get(value, 0) for value in op.inputs)
            ready |= dict.fromkeys(op.outputs, stage)
            # A list of tensors cannot leave a predictor, so each stage that needs one makes its own.
            made_in |= {value: stage for value in op.outputs if graph.values[value].shape is not None}

    wanted: dict[int, set[str]] = defaultdict(set)
    operands = [value for op in ops if graph.is_sparse(op) for value in _computed_operands(op)]
    for value in (*operands, *graph.outputs.values()):
        if value not in made_by_us and value not in graph.inputs.values():
            wanted[made_in.get(value, 0)].add(value)
    stages = []
    for stage in sorted({0, *made_in.values(), *sparse_ops}, reverse=True):
        earlier = {value for value, made in made_in.items() if made < stage}
        needed = graph.needed_for(wanted[stage], earlier | made_by_us)
        given = {value for op in needed for value in op.inputs} & (earlier | made_by_us)
        for value in given & earlier:
            wanted[made_in[value]].add(value)
        stages.append(Stage(given, sorted(wanted[stage]), sparse_ops[stage]))
    return stages[::-1]


def _computed_operands(op: Op) -> tuple[str, ...]:
    """The dense operands of other sparse ops are weights, which their kernels hold."""
    return op.inputs if op.kind == SPARSE_TENSOR else ()
