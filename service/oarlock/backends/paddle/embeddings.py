"""Ids that the graph computes. Paddle answers -1, or any bad id beside a `padding_idx`, with garbage."""

from collections.abc import Mapping

from oarlock.backends.paddle.inputs import is_rearranged_input
from oarlock.backends.paddle.model import PaddleModel
from oarlock.errors import InvalidInput
from oarlock.spec.tensors import Array


class ComputedIds:
    """Runs the part of the program that leads to them, before the whole. An input's own have a `range`."""

    def __init__(self, model: PaddleModel) -> None:
        graph = model.graph
        varying = graph.downstream_of(graph.inputs.values())
        self._rows: dict[str, int] = {}
        """By the ids' value, the rows of the smallest table that they are looked up in."""
        for op in graph.needed_for(graph.outputs.values()):
            if (
                op.kind != "embedding"
                or op.inputs[0] not in varying
                or is_rearranged_input(graph, op.inputs[0])
            ):
                continue
            ids, rows = op.inputs[0], next(iter(graph.shape(op.inputs[1])), 0)
            if rows > 0 and not any(map(graph.is_sparse, graph.needed_for([ids]))):
                self._rows[ids] = min(rows, self._rows.get(ids, rows))
        self._predictor = model.part((), list(self._rows), plain=True) if self._rows else None

    def check(self, inputs: Mapping[str, Array]) -> None:
        for value, ids in self._predictor.run(inputs).items() if self._predictor else ():
            if (outside := ids[(ids < 0) | (ids >= self._rows[value])]).size:
                raise InvalidInput(
                    f"From this input the model computes the id {outside[0]}, "
                    f"and its embedding table has only 0 to {self._rows[value] - 1}."
                )
