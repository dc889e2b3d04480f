"""The models that the console's tests look at."""

from support import ocr_fakes, onnx_models, text_models
from support.picture_exports import PADDLE
from support.picture_models import write_export
from support.yolo_models import left_half, raw, weights, yolo

KEY = "s3cret-key"
HOSTILE = """<img src=x onerror="document.title='hit'"> $(id) #&?%41\\ é"""
HOSTILE_SETTING = "<b id=injected>bold</b>"


def build(root):
    onnx_models.scale(root / "scale" / "1", 2)
    onnx_models.scale(root / "scale" / "2", 3)
    (root / "scale" / "model.yaml").write_text("versions: all")
    onnx_models.identity(root / HOSTILE)
    onnx_models.scale(root / "broken")
    (root / "broken" / "model.yaml").write_text(f"'{HOSTILE_SETTING}': 1")
    onnx_models.save(
        root / "mixed",
        """mixed (int64[A, B] ids, float[C, D] x, int64[4] size)
            => (int64[A, B] same_ids, float[C, D] same_x, float[E, F, G, H] grown) {
            same_ids = Identity(ids)
            same_x = Identity(x)
            most = ReduceMax<keepdims = 0>(x)
            grown = Expand(most, size)
        }""",
    )
    (root / "ranked").mkdir()
    (root / "ranked" / "labels.txt").write_text(f"cat\n{HOSTILE_SETTING}\ndog\n")
    (root / "ranked" / "pipeline.yaml").write_text(
        "steps: [{model: scale}, {op: top_k, k: 2, labels: labels.txt}]"
    )
    _add_tasks(root)
    return root


def _add_tasks(root):
    labels = f"labels: [cat, '{HOSTILE_SETTING}', dog]"
    for name, export, file in (
        ("classifier", "short-side", "inference.yml"),
        ("detector", "picodet", "infer_cfg.yml"),
        ("segmenter", "own-size", "deploy.yaml"),
    ):
        write_export(root / name, PADDLE[export][0], {file: PADDLE[export][1], "model.yaml": labels})
    ocr_fakes.detector(root / "det")
    ocr_fakes.recogniser(root / "rec", HOSTILE_SETTING)
    text_models.tiny_embedder(root / "embedder")
    text_models.tiny_scorer(root / "reranker", 1)
    text_models.tiny_scorer(root / "mood", 2, {"config.json": {"id2label": {"0": "sad", "1": "glad"}}})
    onnx_models.save(root / "table", "table (float[N, 3] x) => (float[N, 3] y) { y = Softmax(x) }")
    (root / "table" / "model.yaml").write_text(f"columns: [a, b, c]\n{labels}")
    names = {"names": {0: "buoy", 1: HOSTILE_SETTING}}
    yolo(root / "masks", "segment", [raw([32, 32, 32, 16, 0, 0.9, *weights(1)]), left_half()], **names)
    yolo(
        root / "pose",
        "pose",
        [raw([20, 30, 20, 10, 0, 0.9, 10, 20, 0.7, 9, 9, 0.1])],
        kpt_shape=[2, 3],
        **names,
    )
    yolo(root / "rotated", "obb", [raw([32, 32, 30, 6, 0, 0.9, 0.5])], **names)
    text_models.tagger(root / "tagger", [*text_models.BIO[:1], f"B-{HOSTILE_SETTING}", *text_models.BIO[2:]])
    text_models.splade(root / "sparse")
    onnx_models.save(
        root / "optional",
        "g (float[N, 1] x, float[1] gain) => (float[N, 1] y) <float[1] gain = {2}> { y = Mul(x, gain) }",
    )
    onnx_models.identity(root / "points", shape="N, 4")
    (root / "points" / "model.yaml").write_text("scan: {fields: 4}")
