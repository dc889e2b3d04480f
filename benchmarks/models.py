"""Toy models, each with its runtime in this process as the judge of the servers' answers."""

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
OARLOCK_MANIFEST = "threads: 1\ninstances: 1\ndevice: cpu\nruntime: native\n"
TOLERANCE = 1e-4  # Of the largest output. Batching changes the order of sums, and so the last bits.


@dataclass(frozen=True)
class Model:
    folder: Path
    sample_shape: tuple[int, ...]
    run: Callable[[np.ndarray], np.ndarray]

    @property
    def name(self):
        return self.folder.name

    def sample(self, seed):
        """Neighbouring seeds have different levels, so that answers differ even after pooling."""
        noise = np.random.default_rng(seed).random((1, *self.sample_shape), np.float32)
        return noise / np.float32(1 + seed % 16)


def check_answer(answer, expected, tolerance=TOLERANCE):
    """Gives the largest difference, as a share of the largest output."""
    answer, expected = answer.ravel(), expected.ravel()
    if answer.size != expected.size:
        raise BenchmarkError(f"wrong answer: {answer.size} numbers, where {expected.size} are right")
    difference = float(np.abs(answer - expected).max() / (np.abs(expected).max() or 1))
    if not difference <= tolerance:
        raise BenchmarkError(f"wrong answer, by {difference:.2g}: {answer}, where {expected} is right")
    return difference


class _Chain:
    """An ONNX graph in which each op reads the one before."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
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
        folder.mkdir(parents=True, exist_ok=True)
        path = str(folder / "model.onnx")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return Model(folder, sample_shape, lambda batch: session.run(None, {INPUT: batch})[0])


def mlp(folder, *widths, seed=0):
    chain = _Chain(seed)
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


_BUILDERS = {
    "tiny": lambda folder: mlp(folder, 32, 64, 10),
    "wide": lambda folder: mlp(folder, 256, 2048, 2048, 10),
    "image": _convnet,
}


def build_model(name, parent):
    folder = parent / name
    folder.mkdir()
    (folder / "model.yaml").write_text(OARLOCK_MANIFEST)
    return _BUILDERS[name](folder)
