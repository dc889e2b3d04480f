"""Models that keep one version. ONNX Runtime gives the answer that each request has when it runs alone."""

import base64
import io

import numpy as np
import onnxruntime
from PIL import Image
from tests.support import onnx_models

HUNG_SECONDS = 10


class Fixed:
    """`save(folder)` writes the file, and `draw(rng)` gives the tensors of a request by name."""

    manifest = ""

    def __init__(self, save, draw):
        self._save, self._draw = save, draw

    def write(self, folder, variant, golden_variant):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self._save(folder), options)

    def request(self, rng):
        tensors = self._draw(rng)
        return tensors, {name: tensor.tolist() for name, tensor in tensors.items()}

    def answer(self, tensors, variant):
        return self._session.run(None, tensors)[0]


class Pictures(Fixed):
    """Its requests pass through the task workers."""

    manifest = "inputs: {x: {image: {scale: 1}}}\n"

    def __init__(self):
        graph = """means (float[N, 3, 64, 64] x) => (float[N, 3] y) {
            y = ReduceMean<axes = [2, 3], keepdims = 0>(x) }"""
        super().__init__(_saver(graph), None)

    def request(self, rng):
        pixels, file = rng.integers(rng.integers(1, 257, 3), size=(64, 64, 3)).astype(np.uint8), io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG")
        tensors = {"x": pixels.transpose(2, 0, 1)[None].astype(np.float32)}
        return tensors, {"image": base64.b64encode(file.getvalue()).decode()}


class Spinning(Fixed):
    """A request's second number is how long it runs."""

    manifest = f"max_run_ms: {HUNG_SECONDS * 1000 + 500}\n"
    endless = ((1, 1e15),)

    def __init__(self):
        super().__init__(onnx_models.spin, lambda rng: {"x": np.array([[rng.normal(), 3]], np.float32)})


def _saver(graph):
    return lambda folder: onnx_models.save(folder, graph)


def _rows(rng):
    """Requests differ in magnitude, so that a statistic of the batch is unlike a request's own."""
    return {"x": (rng.normal(size=(rng.integers(1, 4), 4)) * 10 ** rng.uniform(-2, 2)).astype(np.float32)}


def _rows_and_places(rng):
    tensors = _rows(rng)
    return tensors | {"place": rng.integers(-1, 4, len(tensors["x"]))}


def must_not_batch():
    """In each, a row's answer would depend on its batch mates."""
    centred = """centred (float[N, 4] x) => (float[N, 4] y) {
        mean = ReduceMean<axes = [0]>(x)
        y = Sub(x, mean) }"""
    # The scale comes from the whole batch, and ArgMax hides that on samples of one magnitude.
    quantised = """quantised (float[N, 4] x) => (int64[N] y) {
        levels, step, zero = DynamicQuantizeLinear(x)
        rounded = DequantizeLinear(levels, step, zero)
        y = ArgMax<axis = 1, keepdims = 0>(rounded) }"""
    # A place of -1 is the last number of the row before.
    flattened = """flattened (float[N, 4] x, int64[N] place) => (float[N] y)
        <int64[1] line = {-1}, int64 start = {0}, int64 width = {4}> {
        numbers = Reshape(x, line)
        count = Size(x)
        starts = Range(start, count, width)
        places = Add(starts, place)
        y = Gather(numbers, places) }"""
    return {
        "centred": Fixed(_saver(centred), _rows),
        "quantised": Fixed(_saver(quantised), _rows),
        "flattened": Fixed(_saver(flattened), _rows_and_places),
    }
