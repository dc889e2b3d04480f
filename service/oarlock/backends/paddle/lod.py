"""LoD inputs: sequences laid end to end, whose offsets Paddle takes beside the tensor."""

from oarlock.backends.paddle.graph import Graph, Op
from oarlock.spec.description import RaggedSource

_READERS = ("sequence_", "fusion_seq", "fused_seqpool", "fused_embedding_seq")
_RECURRENT = ("gru", "lstm", "lstmp", "fusion_gru", "fusion_lstm", "crf_decoding")
# These make their own offsets, or need none.
_MAKERS = ("sequence_mask", "sequence_unpad", "lod_reset", "im2sequence")


def lod_inputs(graph: Graph) -> dict[str, RaggedSource]:
    """Old exports declare a LoD that nothing reads, and `.json` ones declare none. So the ops decide."""
    if not any(map(_reads_offsets, graph.ops)):
        return {}
    pools = any(op.kind == "sequence_pool" for op in graph.ops)
    return {
        name: RaggedSource(f"{name}.lod", "int64", has_end=True, needs_as_many_values_as_rows=pools)
        for name, value in graph.inputs.items()
        if graph.values[value].lod_level in (None, 1)
        and graph.shape(value)[:1] == (-1,)
        and _offsets_are_read(graph, value)
    }


def _reads_offsets(op: Op) -> bool:
    return op.kind not in _MAKERS and (op.kind.startswith(_READERS) or op.kind in _RECURRENT)


def _offsets_are_read(graph: Graph, value: str) -> bool:
    is_declared, carriers = graph.values[value].lod_level is not None, {value}
    for op in graph.ops:
        # `sequence_expand` repeats its first operand by the offsets of its second.
        operands = op.inputs if is_declared else op.inputs[op.kind == "sequence_expand" :][:1]
        if op.kind in _MAKERS or carriers.isdisjoint(operands):
            continue
        if _reads_offsets(op):
            return True
        carriers.update(op.outputs)
    return False
