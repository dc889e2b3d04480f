"""Small Paddle models exported on the spot, and Paddle's own answers for them."""

import shutil
from pathlib import Path

import numpy as np
import paddle
from paddle import inference
from paddle.static import InputSpec

from oarlock.backends.base import LoadSpec, ModelFiles
from oarlock.backends.paddle import load
from oarlock.spec.manifest import Manifest
from oarlock.spec.tensors import Coo

EXAMPLES = Path(__file__).parents[3] / "models"


class _Net(paddle.nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function = paddle.jit.not_to_static(function)
        self.parts = paddle.nn.LayerList(layers)

    def forward(self, inputs):
        return self.function(*inputs)


def export(folder, function, layers=(), *, seed=0, **inputs):
    """Each input is a shape, or a dtype and a shape. The weights are random, so that none can be skipped."""
    net, rng = _Net(function, layers), np.random.default_rng(seed)
    for name, parameter in net.state_dict().items():
        low, high = (0.5, 1.5) if name.endswith("_variance") else (-0.6, 0.6)
        parameter.set_value(rng.uniform(low, high, parameter.shape).astype(parameter.numpy().dtype))
    net.eval()
    specs = [InputSpec(shape, dtype, name) for name, dtype, shape in _typed(inputs)]
    paddle.jit.save(paddle.jit.to_static(net, input_spec=[specs], full_graph=True), str(folder / "model"))
    return folder


def export_legacy(folder, function, **inputs):
    """`function` makes its own layers."""
    static = paddle.static
    with paddle.pir_utils.OldIrGuard(), static.program_guard(static.Program(), static.Program()):
        feeds = [static.data(name, shape, dtype) for name, dtype, shape in _typed(inputs)]
        results = function(*feeds)
        fetches = list(results) if isinstance(results, tuple) else [results]
        executor = static.Executor(paddle.CPUPlace())
        executor.run(static.default_startup_program())
        static.save_inference_model(str(folder / "model"), feeds, fetches, executor)
    return folder


def legacy_op(kind, inputs, results=("Out",), **attrs):
    """For `export_legacy`: an op that Paddle 3 runs, but no longer writes. Returns its first result."""
    block = paddle.static.default_main_program().global_block()
    outputs = {slot: block.create_var(dtype="float32") for slot in results}
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attrs)
    return outputs[results[0]]


def _typed(inputs):
    return [
        (name, *(spec if isinstance(spec, tuple) else ("float32", spec))) for name, spec in inputs.items()
    ]


def export_sparse(folder, function, layers, shape, *, index="int32", dtype="float32", seed=0, **others):
    """`function` takes the sparse tensor that the inputs `indices` and `values` make, and any `others`."""

    def forward(indices, values, *rest):
        return function(paddle.sparse.sparse_coo_tensor(indices, values, list(shape)), *rest)

    inputs = {"indices": (index, [len(shape) - 1, -1]), "values": (dtype, [-1, shape[-1]]), **others}
    return export(folder, forward, layers, seed=seed, **inputs)


def copy_example(name, folder):
    return Path(shutil.copytree(EXAMPLES / name, folder / name))


def files_in(folder):
    graph = next(path for name in ("*.json", "*.pdmodel", "__model__") for path in folder.glob(name))
    params = next((path for name in ("*.pdiparams", "__params__") for path in folder.glob(name)), None)
    return ModelFiles("paddle-json" if graph.suffix == ".json" else "paddle-legacy", graph, params)


def spec_for(folder, cache, instance=0, threads=1, **manifest):
    return LoadSpec(files_in(folder), Manifest.model_validate(manifest), cache, threads, instance)


def load_folder(folder, cache, engine=None, **manifest):
    if engine:
        manifest["paddle"] = {"sparse_engine": engine, **manifest.get("paddle", {})}
    return load(spec_for(folder, cache, **manifest))


def plain_paddle(folder, onednn=False):
    """The runtime alone, as a function from arrays by name to a list of arrays."""
    files = files_in(folder)
    config = inference.Config(str(files.graph), str(files.params or ""))
    config.disable_glog_info()
    if not onednn:
        config.disable_onednn()
    predictor = inference.create_predictor(config)

    def run(**inputs):
        for name, array in inputs.items():
            predictor.get_input_handle(name).copy_from_cpu(np.asarray(array, order="C"))
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


def random_coo(rng, shape, count, dtype="float32"):
    cells = np.prod(shape[:-1])
    keys = np.sort(rng.choice(cells, min(count, cells), replace=False))
    values = rng.normal(size=(len(keys), shape[-1])).astype(dtype)
    return Coo(np.array(np.unravel_index(keys, shape[:-1])), values, tuple(shape))


def raw(coo, index="int32"):
    return {"indices": coo.indices.astype(index), "values": coo.values}


def sample_of(coo, sample):
    own = coo.indices[0] == sample
    indices = coo.indices[:, own]
    indices[0] = 0
    return Coo(indices, coo.values[own], (1, *coo.shape[1:]))


def assert_same(outputs, expected):
    """`outputs` is a back end's, by name, and `expected` a list in the same order."""
    for actual, wanted in zip(outputs.values(), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max(initial=1e-2))


def golden_cases(folder, description):
    """Each case of a model with one output, as a back end takes it, and the answer."""
    for path in sorted(folder.glob("golden/*.npz")):
        with np.load(path) as file:
            arrays, inputs = dict(file), {}
        for spec in description.inputs:
            inputs[spec.name] = values = arrays.pop(spec.name)
            if spec.sparse:
                indices = arrays.pop(spec.sparse.indices).astype(np.int64)
                indices = indices.T if spec.sparse.transposed else indices
                inputs[spec.name] = Coo(indices, values, (1, *spec.shape[1:]))
        yield inputs, list(arrays.values())
