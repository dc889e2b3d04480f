"""The models that the console's tests look at."""

from support import onnx_models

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
    return root
