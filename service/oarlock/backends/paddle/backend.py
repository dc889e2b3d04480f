"""A loaded Paddle model, as a worker sees it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import paddle

from oarlock.backends.axes.follow import analyse
from oarlock.backends.base import LoadSpec
from oarlock.backends.paddle.config import quantization
from oarlock.backends.paddle.embeddings import ComputedIds
from oarlock.backends.paddle.engine_choice import choose_engine
from oarlock.backends.paddle.inputs import dense_spec
from oarlock.backends.paddle.lod import lod_inputs
from oarlock.backends.paddle.model import PaddleModel
from oarlock.backends.paddle.nodes import read_net
from oarlock.backends.paddle.outputs import output_specs, why_unbatchable
from oarlock.backends.paddle.products import find_products
from oarlock.backends.products import Product, Rest
from oarlock.errors import InvalidInput, LoadError
from oarlock.spec.description import Description, GraphFacts, InputSpec
from oarlock.spec.tensors import Coo, Outputs, Tensors

# oneDNN builds kernels for each shape. With any batch size allowed, that took a sixth of PP-OCR's time.
_ONEDNN_ROW_STEP = 8


class PaddleBackend:
    def __init__(self, spec: LoadSpec) -> None:
        self._model = model = PaddleModel(spec)
        self._lod_inputs = lod_inputs(model.graph)
        self._graph, self._options = model.graph, model.options
        sparse_inputs, trails = model.sparse_inputs, model.trails
        self._sparse = {sparse.name: sparse for sparse in sparse_inputs}
        self._outputs = output_specs(self._graph, trails)
        self._per_sample = {value for value, trail in trails.items() if trail.is_row_per_sample}
        self._unbatchable = why_unbatchable(self._graph, sparse_inputs, trails)
        # Sparse inputs are followed by samples.py instead.
        self._facts = GraphFacts() if self._graph.has_sparse_ops else analyse(read_net(self._graph))
        if self._lod_inputs:  # The graph guard takes each value of a sequence for a row.
            self._facts = replace(self._facts, mixes_rows=None, mask=None)
        self._engine = choose_engine(model)
        self._computed_ids = ComputedIds(model)

    def describe(self) -> Description:
        engine = self._engine
        for predictor in engine.predictors:
            if predictor.refusal:  # To a warm-up, a failed run may only mean that it guessed a wrong shape.
                raise LoadError(predictor.refusal)
        notes = [*engine.notes, *self._options.notes]
        notes += [note for predictor in engine.predictors for note in predictor.notes]
        if self._graph.uses_batch_statistics:
            notes.append(
                "A BatchNorm was exported on batch statistics, so each request runs alone and is normalised "
                "by its own. To freeze it, load the weights into a fresh net, call eval() and export that."
            )
        if self._graph.has_sparse_ops and not self._sparse:
            notes.append(
                "The graph computes its sparse tensor's indices or values, so it takes its inputs as plain "
                "tensors and runs unbatched."
            )
        hidden = {sparse.indices for sparse in self._sparse.values()}
        return Description(
            device=self._options.device,
            inputs=tuple(self._input(name) for name in self._graph.inputs if name not in hidden),
            outputs=self._outputs,
            notes=tuple(dict.fromkeys(notes)),
            unbatchable=self._unbatchable,
            graph=self._facts,
            max_batch_points=engine.max_batch_points,
            row_step=_ONEDNN_ROW_STEP if any(p.onednn for p in engine.predictors) else 1,
            details=self._details(),
        )

    def _input(self, name: str) -> InputSpec:
        if sparse := self._sparse.get(name):
            return sparse.spec(self._graph, self._engine.max_samples(sparse), self._engine.max_points)
        return replace(dense_spec(self._graph, name), ragged=self._lod_inputs.get(name))

    def split(self, wide: Sequence[InputSpec]) -> tuple[list[Product], Rest] | None:
        graph = self._graph
        products = [product for spec in wide for product in find_products(self._model, spec.name)]
        if not products or graph.has_sparse_ops:
            return None
        results = [product.result for product in products]
        wanted = [value for value in dict.fromkeys(graph.outputs.values()) if value not in results]
        predictor = self._model.part(results, wanted) if wanted else None

        def rest(inputs: Tensors) -> Outputs:
            values: dict[str, Any] = {graph.inputs.get(name, name): each for name, each in inputs.items()}
            values |= predictor.run(values) if predictor else {}
            pairs = zip(self._outputs, graph.outputs.values(), strict=True)
            return {spec.name: values[value].astype(spec.dtype, copy=False) for spec, value in pairs}

        return products, rest

    def _details(self) -> dict[str, Any]:
        buffer, predictors = self._options.conv_buffer, self._engine.predictors
        return {
            "runtime": f"Paddle Inference {paddle.__version__}",
            "quantization": quantization(self._graph),
            "onednn": any(predictor.onednn for predictor in predictors),
            "optim_cache": predictors[-1].optim_cache if predictors else None,
            "sparse_engine": self._engine.name if self._graph.has_sparse_ops else None,
            "sparse_conv_buffer": buffer.model_dump(mode="json") if buffer else None,
        }

    def run(self, inputs: Tensors, beside: bool = False) -> Outputs:
        for name, _, shapes in self._options.engine_inputs:
            if not shapes.holds(inputs[name].shape):
                raise InvalidInput(
                    f"The shape {list(inputs[name].shape)} is outside what TensorRT was built for, "
                    f"{list(shapes.smallest)} to {list(shapes.largest)}."
                )
        dense: dict[str, Any] = {}
        sparse = {}
        for name, tensor in inputs.items():
            if isinstance(tensor, Coo) and name in self._sparse:
                sparse[self._sparse[name]] = tensor
            else:
                dense[self._graph.inputs[name]] = tensor
        self._computed_ids.check(dense)
        results = self._engine.run(dense, sparse)
        samples = max((coo.shape[0] for coo in sparse.values()), default=0)
        outputs = {}
        for spec, value in zip(self._outputs, self._graph.outputs.values(), strict=True):
            result = results[value][:samples] if value in self._per_sample else results[value]
            outputs[spec.name] = result.astype(spec.dtype, copy=False)
        return outputs
