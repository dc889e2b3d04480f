"""Tiny ONNX picture models, and a task run on one without a server."""

import json

import onnx
import onnx.numpy_helper
import yaml

from oarlock.backends.base import LoadSpec, ModelFiles
from oarlock.backends.onnx import load
from oarlock.spec.limits import Limit
from oarlock.spec.manifest import Manifest
from oarlock.spec.overrides import apply_overrides
from oarlock.spec.signature import Signature
from oarlock.tasks import pictures
from oarlock.tasks.base import Export
from oarlock.tasks.items import Options, Picture
from support import loaded_tasks, onnx_models
from support.picture_exports import BOXES, QUERY_BOXES, QUERY_LOGITS, WEIGHTS

LIMIT = Limit.of_mib(64, "--max-tensor-mb")
_CONSTANTS = {"weights": WEIGHTS, "corners": BOXES, "query_logits": QUERY_LOGITS, "query_boxes": QUERY_BOXES}
# The twin of the detectors in tests/references/paddlex_pictures.py, given `zoom`.
_BOX_LIST = """
    mean = ReduceMean<axes = [2, 3], keepdims = 0>(image)
    five = Constant<value = int64 {5}>()
    seven = Constant<value = int64 {7}>()
    row = Gather<axis = 2>(image, five)
    pixel = Gather<axis = 2>(row, seven)
    sum = Add(mean, pixel)
    scores = Sigmoid(sum)
    xyxy = Constant<value = int64[4] {1, 0, 1, 0}>()
    zooms = Gather<axis = 1>(zoom, xyxy)
    second = Constant<value = int64[1] {1}>()
    third = Constant<value = int64[1] {2}>()
    each_zoom = Unsqueeze(zooms, second)
    placed = Mul(corners, each_zoom)
    each_score = Unsqueeze(scores, third)
    zeros = Sub(each_score, each_score)
    numbers = Constant<value = float[3, 1] {0, 1, 2}>()
    classes = Add(zeros, numbers)
    table = Concat<axis = 2>(classes, each_score, placed)
    boxes = Flatten<axis = 2>(table)
    rows = Shape<end = 1>(image)
    counts = ConstantOfShape<value = int32[1] {3}>(rows)
"""
_DETECTOR = "(float[M, 6] boxes, int32[N] counts)"
NETWORKS = {
    "classifier": """(float[N, 3, 24, 32] x) => (float[N, 3] y) {
        flat = Flatten(x) logits = MatMul(flat, weights) y = Softmax(logits) }""",
    "logits": "(float[N, 3, 24, 32] x) => (float[N, 3] y) { flat = Flatten(x) y = MatMul(flat, weights) }",
    "detector": f"""(float[N, 3, H, W] image, float[N, 2] scale_factor) => {_DETECTOR} {{
        zoom = Reciprocal(scale_factor) {_BOX_LIST} }}""",
    "shape-detector": f"""(float[N, 2] im_shape, float[N, 3, H, W] image, float[N, 2] scale_factor)
        => {_DETECTOR} {{
        sent = Div(im_shape, scale_factor) side = Constant<value = float {{64}}>() zoom = Div(sent, side)
        {_BOX_LIST} }}""",
    "plain-detector": f"""(float[N, 3, 32, 32] image) => {_DETECTOR} {{
        zoom = Constant<value = float[1, 2] {{1, 1}}>() {_BOX_LIST} }}""",
    "queries": """(float[1, 3, H, W] pixel_values, int64[1, H, W] pixel_mask)
        => (float[1, 4, 4] logits, float[1, 4, 4] pred_boxes) {
        logits = Identity(query_logits) pred_boxes = Identity(query_boxes) }""",
    "segmenter": """(float[N, 3, H, W] x) => (int32[N, H, W] y) {
        gain = Constant<value = float[3, 1, 1] {1, 1.013, 0.991}>() scores = Mul(x, gain)
        best = ArgMax<axis = 1, keepdims = 0>(scores) y = Cast<to = 6>(best) }""",
    "pooled": """(float[N, 3, H, W] pixel_values) => (float[N, 3, h, w] logits) {
        logits = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(pixel_values) }""",
}


def write_export(folder, network, files):
    """`network` is a name or a graph. `files` hold text, or what is to be written as JSON or YAML."""
    graph = NETWORKS.get(network, network)
    path = onnx_models.save(folder, f"tiny {graph}")
    model = onnx.load(path)
    used = {name: value for name, value in _CONSTANTS.items() if name in graph}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in used.items())
    onnx.save(model, path)
    for name, content in files.items():
        dump = json.dumps if name.endswith(".json") else yaml.safe_dump
        (folder / name).write_text(content if isinstance(content, str) else dump(content))
    return path


class Loaded(loaded_tasks.Loaded):
    def __init__(self, folder, network, files=None, **manifest):
        graph, manifest = write_export(folder, network, files or {}), Manifest.model_validate(manifest)
        self.model = load(LoadSpec(ModelFiles("onnx", graph), manifest, folder))
        description = apply_overrides(self.model.describe(), manifest)
        self._signature = Signature(description.inputs, description.outputs)
        self.task = pictures.find(Export(folder, graph, manifest, description))

    def tensors(self, data):
        return self._signature.bind(self.task.prepare(Picture(data), Options(limit=LIMIT))[0], LIMIT)

    def answer(self, data, **options):
        (result,) = self.results(Picture(data), limit=LIMIT, **options)
        return result
