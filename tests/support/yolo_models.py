"""Graphs with Ultralytics' outputs and metadata, whose answers are written into them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

NAMES = {0: "buoy", 1: "boat"}


def yolo(folder, task, outputs, shape=(1, 3, 64, 64), **metadata):
    """`outputs` are one picture's. Each picture of a batch gets the same."""
    nodes = [helper.make_node("ReduceMean", ["images"], ["mean"], axes=[1, 2, 3], keepdims=0)]
    constants, declared = {}, []
    for at, array in enumerate(np.float32(each) for each in outputs):
        constants |= {
            f"own{at}": array[None],
            f"axes{at}": np.arange(1, array.ndim + 1),
            "zero": np.float32(0),
        }
        nodes += [
            helper.make_node("Unsqueeze", ["mean", f"axes{at}"], [f"column{at}"]),
            helper.make_node("Mul", [f"column{at}", "zero"], [f"nothing{at}"]),
            helper.make_node("Add", [f"nothing{at}", f"own{at}"], [f"output{at}"]),
        ]
        declared.append(helper.make_tensor_value_info(f"output{at}", 1, [shape[0], *array.shape]))
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(
        nodes, "yolo", [helper.make_tensor_value_info("images", 1, shape)], declared, initializers
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    usual = {"author": "Ultralytics", "license": "AGPL-3.0", "task": task, "imgsz": [64, 64], "names": NAMES}
    helper.set_model_props(model, {key: str(value) for key, value in (usual | metadata).items()})
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    return folder


def raw(*anchors):
    """Each is a centre, a size, a score for each class, and the numbers of its task."""
    return np.transpose(anchors)


def left_half():
    """Prototypes of which the first is positive in the input's left half."""
    prototypes = np.zeros((32, 16, 16))
    prototypes[0] = np.where(np.arange(16) < 8, 1, -1)
    return prototypes


def weights(first):
    return [first] + [0] * 31
