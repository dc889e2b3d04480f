"""A loaded Paddle model, as a worker sees it."""

from dataclasses import replace

import paddle

from oarlock.backends.base import LoadSpec
from oarlock.backends.paddle.config import quantization
from oarlock.backends.paddle.inputs import check_dtypes, dense_spec, find_sparse_inputs
from oarlock.backends.paddle.model import Model
from oarlock.backends.paddle.outputs import output_specs, why_unbatchable
from oarlock.backends.paddle.samples import follow_samples
from oarlock.signature import Description
from oarlock.tensors import Coo, Outputs, Tensors


class PaddleBackend:
    def __init__(self, spec: LoadSpec) -> None:
        self._model = model = Model(spec)
        graph = model.graph
        check_dtypes(graph)
        self._sparse = {sparse.name: sparse for sparse in find_sparse_inputs(graph)}
        self._trails = follow_samples(graph, list(self._sparse.values()))
        options = replace(model.options, onednn=False) if graph.has_sparse_ops else model.options
        self._predictor = model.whole(options)

    def describe(self) -> Description:
        graph, options = self._model.graph, self._model.options
        hidden = {sparse.indices for sparse in self._sparse.values()}
        inputs = tuple(
            sparse.spec(graph, sparse.shape[0], None)
            if (sparse := self._sparse.get(name))
            else dense_spec(graph, name)
            for name in graph.inputs
            if name not in hidden
        )
        return Description(
            device=options.device,
            inputs=inputs,
            outputs=output_specs(graph, self._trails),
            notes=tuple(self._predictor.notes),
            unbatchable=why_unbatchable(graph, list(self._sparse.values()), self._trails),
            details={
                "runtime": f"Paddle Inference {paddle.__version__}",
                "quantization": quantization(graph),
                "sparse_conv_buffer": options.conv_buffer and options.conv_buffer.model_dump(mode="json"),
            },
        )

    def run(self, inputs: Tensors) -> Outputs:
        graph, samples = self._model.graph, 0
        values: Outputs = {}
        for name, tensor in inputs.items():
            if isinstance(tensor, Coo):
                values |= self._sparse[name].raw_tensors(graph, tensor)
                samples = max(samples, tensor.shape[0])
            else:
                values[graph.inputs[name]] = tensor
        results = self._predictor.run(values)
        per_sample = {
            value for value in results if value in self._trails and self._trails[value].is_row_per_sample
        }
        return {
            name: results[value][:samples] if value in per_sample else results[value]
            for name, value in graph.outputs.items()
        }
