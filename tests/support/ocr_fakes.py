"""OCR models that cost nothing: a dark bar is a line, and every line reads as one letter."""

from PIL import Image, ImageDraw

from support.ocr_models import write_settings
from support.onnx_models import save


def detector(folder, has_settings=True):
    save(
        folder,
        "det (float[N, 3, H, W] x) => (float[N, 1, H, W] y) { k = Constant<value = float {-10.0}>()"
        " mean = ReduceMean<axes = [1]>(x) dark = Mul(mean, k) y = Sigmoid(dark) }",
    )
    if has_settings:
        write_settings(folder, {"PostProcess": {"name": "DBPostProcess"}})


def recogniser(folder, letter):
    save(
        folder,
        "rec (float[N, 3, 48, W] x) => (float[N, W, 3] y) {"
        " zero = Constant<value = float {0.0}>() first = Constant<value = float[3] {0.1, 0.8, 0.1}>()"
        " last = Constant<value = int64[1] {2}>() mean = ReduceMean<axes = [1, 2], keepdims = 0>(x)"
        " steps = Unsqueeze(mean, last) nothing = Mul(steps, zero) y = Add(nothing, first) }",
    )
    write_settings(folder, {"PostProcess": {"name": "CTCLabelDecode", "character_dict": [letter]}})


def bars(count=1, size=(256, 128)):
    picture = Image.new("L", size, "white")
    for number in range(count):
        ImageDraw.Draw(picture).rectangle((40, 30 + 50 * number, 200, 42 + 50 * number), "black")
    return picture
