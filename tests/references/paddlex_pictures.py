"""Export tiny Paddle picture models, and keep PaddleX's own answers beside each.

Needs, in an environment of its own: pip install paddlepaddle==3.2.2 "paddlex[cv]==3.7.2"
Usage: python tests/references/paddlex_pictures.py FOLDER [PHOTOS]
Then:  python tests/references/compare_pictures.py FOLDER PHOTOS

Without PHOTOS it rewrites tests/tasks/pictures/paddlex.json, for the tests of these models' ONNX twins.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"
TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS))

import numpy as np  # noqa: E402
import paddle  # noqa: E402
import paddlex  # noqa: E402
import yaml  # noqa: E402

from support.picture_exports import BOXES, LABELS, PADDLE, PICTURES, WEIGHTS  # noqa: E402


class Classifier(paddle.nn.Layer):
    inputs = (("x", [-1, 3, 24, 32]),)

    def __init__(self):
        super().__init__()
        self.register_buffer("weights", paddle.to_tensor(WEIGHTS))

    def forward(self, x):
        return paddle.nn.functional.softmax(x.flatten(1) @ self.weights)


class Detector(paddle.nn.Layer):
    inputs = (("image", [-1, 3, -1, -1]), ("scale_factor", [-1, 2]))

    def __init__(self):
        super().__init__()
        self.register_buffer("boxes", paddle.to_tensor(BOXES[None]))
        self.register_buffer("classes", paddle.eye(3))

    def forward(self, image, scale_factor):
        return self.after_nms(image, 1 / scale_factor)

    def after_nms(self, image, zoom):
        scores = paddle.nn.functional.sigmoid(image.mean([2, 3]) + image[:, :, 5, 7])
        boxes = self.boxes * zoom.flip(1).tile([1, 2]).unsqueeze(1)
        by_class = scores.unsqueeze(2) * self.classes
        rows, _, counts = paddle._C_ops.multiclass_nms3(
            boxes, by_class, None, 0.01, 9, 9, 0.5, False, 1.0, -1
        )
        return rows, counts


class ShapeDetector(Detector):
    inputs = (("im_shape", [-1, 2]), *Detector.inputs)

    def forward(self, im_shape, image, scale_factor):
        return self.after_nms(image, im_shape / scale_factor / 64)


class Segmenter(paddle.nn.Layer):
    inputs = (("x", [-1, 3, -1, -1]),)

    def __init__(self):
        super().__init__()
        self.register_buffer("gain", paddle.to_tensor([1.0, 1.013, 0.991]).reshape([1, 3, 1, 1]))

    def forward(self, x):
        return (x * self.gain).argmax(1, dtype="int32")


def classify(found):
    rows = zip(found["label_names"], np.ravel(found["class_ids"]).tolist(), found["scores"], strict=True)
    return {"labels": [{"label": label, "index": i, "score": round(float(s), 5)} for label, i, s in rows]}


def detect(found):
    return {
        "objects": [
            {
                "label": box["label"],
                "index": box["cls_id"],
                "score": round(box["score"], 5),
                "box": [round(float(side), 2) for side in box["coordinate"]],
            }
            for box in found["boxes"]
        ]
    }


def segment(found):
    mask = found["pred"][0]
    return {
        "size": mask.shape[::-1],
        "pixels": np.bincount(mask.ravel(), minlength=len(LABELS)).tolist(),
        "diagonal": "".join(map(str, np.diagonal(mask))),
    }


def embed(found):
    return {"embedding": [round(float(value), 5) for value in np.ravel(found["feature"])]}


NETWORKS = {
    "classifier": (Classifier, classify),
    "detector": (Detector, detect),
    "shape-detector": (ShapeDetector, detect),
    "segmenter": (Segmenter, segment),
}


def export(folder, network, settings, photos):
    layer, answer = NETWORKS[network]
    answer = embed if "NormalizeFeatures" in settings.get("PostProcess", ()) else answer
    inputs = [paddle.static.InputSpec(shape, "float32", name) for name, shape in layer.inputs]
    paddle.jit.save(paddle.jit.to_static(layer(), inputs, full_graph=True), str(folder / "inference"))
    (folder / "inference.yml").write_text(yaml.safe_dump(json.loads(json.dumps(settings))))
    model = paddlex.create_model(settings["Global"]["model_name"], str(folder), device="cpu")
    results = {path.name: answer(next(iter(model.predict(str(path))))) for path in photos}
    expected = {"route": answer.__name__, "results": results}
    (folder / "expected.json").write_text(json.dumps(expected))
    return expected


def main(folder, photos=None):
    with tempfile.TemporaryDirectory() as drawn:
        for name, data in PICTURES.items():
            Path(drawn, f"{name}.png").write_bytes(data)
        paths = sorted(Path(photos or drawn).iterdir())
        answers = {name: export(Path(folder, name), *case, paths) for name, case in PADDLE.items()}
    if photos is None:
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in answers.items())
        (TESTS / "tasks/pictures/paddlex.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
