"""Facts about the ops that build a sparse tensor from indices and values."""

from oarlock.backends.paddle.graph import SPARSE_CONV, SPARSE_POOL, SPARSE_TENSOR, Graph, Op


def listed_tensor(graph: Graph, builder: Op) -> str | None:
    """The sparse tensor on the same grid whose `indices()` the op takes, which are sorted and in range."""
    source = graph.producers.get(builder.inputs[1])
    while source and source.kind in ("assign", "cast"):
        source = graph.producers.get(source.inputs[0])
    if not source or source.kind != "indices_sp":
        return None
    tensor = source.inputs[0]
    return tensor if graph.shape(tensor)[:-1] == graph.shape(builder.outputs[0])[:-1] else None


def shows_given_order(graph: Graph, builder: Op) -> bool:
    """Whether the program lists the entries before a conv sorts them, so they must keep their order."""

    def is_listed(value: str) -> bool:
        readers = [op for op in graph.consumers[value] if op.kind not in (SPARSE_CONV, SPARSE_POOL)]
        return any(
            is_listed(op.outputs[0])
            if graph.values[op.outputs[0]].sparse
            else op.kind in ("indices_sp", "values_coo_sp")
            for op in readers
        )

    return not listed_tensor(graph, builder) and is_listed(builder.outputs[0])


def indices_dtype(graph: Graph, value: str) -> str:
    """Of a sparse tensor or its `indices()`. A program declares int32 for those, whatever they will be."""
    op = graph.producers.get(value)
    if op and op.kind == SPARSE_TENSOR:
        return indices_dtype(graph, op.inputs[1])
    if op and op.inputs and graph.values[op.inputs[0]].sparse:
        return indices_dtype(graph, op.inputs[0])
    return "int64" if graph.values[value].sparse else graph.values[value].dtype
