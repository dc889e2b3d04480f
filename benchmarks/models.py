"""The benchmark's models, each with its runtime in this process as the judge of the servers' answers."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.failure import BenchmarkError

INPUT, OUTPUT = "x", "y"
OARLOCK_MANIFEST = "threads: 1\ninstances: 1\ndevice: cpu\n"


@dataclass(frozen=True)
class Model:
    folder: Path
    sample_shape: tuple[int, ...]
    run: Callable[[np.ndarray], np.ndarray]

    @property
    def name(self):
        return self.folder.name

    def sample(self, seed, rows=1):
        """Each seed has a level of its own, so that answers differ even after pooling."""
        noise = np.random.default_rng(seed).random((rows, *self.sample_shape), np.float32)
        return noise / np.float32(1 + seed)


def check_answer(answer, expected):
    # Batching changes the order of sums, and so the last bits.
    tolerance = 1e-4 * np.abs(expected).max()
    if answer.size != expected.size or not np.allclose(answer.ravel(), expected.ravel(), 0, tolerance):
        raise BenchmarkError(f"wrong answer: {answer.ravel()}, where {expected.ravel()} is right")


class _Chain:
    """An ONNX graph in which each op reads the one before."""

    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.nodes, self.weights = [], []

    def add(self, op, weight_shape=None, **attributes):
        inputs = [self.nodes[-1].output[0] if self.nodes else INPUT]
        if weight_shape:
            scale = np.sqrt(2 / np.prod(weight_shape[1:]))
            for shape in (weight_shape, weight_shape[:1]):
                inputs.append(f"weight{len(self.weights)}")
                values = self.rng.normal(0, scale, shape).astype(np.float32)
                self.weights.append(numpy_helper.from_array(values, inputs[-1]))
        self.nodes.append(helper.make_node(op, inputs, [f"value{len(self.nodes)}"], **attributes))

    def add_dense(self, *widths):
        for layer, (width_in, width_out) in enumerate(pairwise(widths)):
            if layer:
                self.add("Relu")
            self.add("Gemm", (width_out, width_in), transB=1)

    def save(self, folder, sample_shape):
        self.nodes[-1].output[0] = OUTPUT
        x = helper.make_tensor_value_info(INPUT, onnx.TensorProto.FLOAT, ["batch", *sample_shape])
        y = helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, ["batch", 10])
        graph = helper.make_graph(self.nodes, folder.name, [x], [y], self.weights)
        path = str(folder / "model.onnx")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return Model(folder, sample_shape, lambda batch: session.run(None, {INPUT: batch})[0])


def _mlp(folder, *widths):
    chain = _Chain()
    chain.add_dense(*widths)
    return chain.save(folder, widths[:1])


def _convnet(folder):
    chain = _Chain()
    for channels_in, channels_out in pairwise((3, 16, 32, 64, 128)):
        chain.add("Conv", (channels_out, channels_in, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1])
        chain.add("Relu")
    chain.add("GlobalAveragePool")
    chain.add("Flatten")
    chain.add_dense(128, 10)
    return chain.save(folder, (3, 224, 224))


def _direction_classifier(folder):
    import paddle  # Slow to import, and only this model needs it.
    from tests.support.downloads import ppocr

    paddle.disable_signal_handler()
    graph = ppocr("paddle")["cls"]
    files = [shutil.copy(file, folder) for file in (graph, graph.with_suffix(".pdiparams"))]
    config = paddle.inference.Config(*map(str, files))
    config.disable_glog_info()
    config.enable_onednn()
    config.enable_memory_optim()
    config.set_cpu_math_library_num_threads(1)
    predictor = paddle.inference.create_predictor(config)
    source = predictor.get_input_handle(INPUT)
    result = predictor.get_output_handle(predictor.get_output_names()[0])

    largest = 0

    def run(batch):
        nonlocal largest
        if len(batch) > largest:  # As Oarlock does, or the loop's buffers might stop being shared.
            largest = len(batch)
            predictor.clear_intermediate_tensor()
        source.copy_from_cpu(batch)
        predictor.run()
        return result.copy_to_cpu()

    return Model(folder, (3, 48, 192), run)


_BUILDERS = {
    "tiny": lambda folder: _mlp(folder, 32, 64, 10),
    "wide": lambda folder: _mlp(folder, 256, 2048, 2048, 10),
    "image": _convnet,
    "ocr-cls": _direction_classifier,
}


def build_model(name, parent):
    folder = parent / name
    folder.mkdir()
    (folder / "model.yaml").write_text(OARLOCK_MANIFEST)
    return _BUILDERS[name](folder)
