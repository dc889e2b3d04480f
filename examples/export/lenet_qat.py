"""Rebuild lenet-qat, trained on MNIST digits with quantisation-aware training, and examples/digit.png.

Needs: pip install paddlepaddle==3.3.1 "numpy<2.4" setuptools mlxtend pillow
"""

import sys

import numpy as np
import paddle
from model_folder import EXAMPLES, fresh_folder, repository, save_golden
from paddle import nn
from paddle.base.proto.framework_pb2 import ProgramDesc
from paddle.quantization import ImperativeQuantAware
from paddle.static import InputSpec
from PIL import Image, ImageDraw

sys.path.append(str(EXAMPLES))
from mnist_digits import digits

FLOAT_EPOCHS, QUANTISED_EPOCHS, BATCH = 12, 4, 50
MANIFEST = """\
task: classify
labels: [zero, one, two, three, four, five, six, seven, eight, nine]
outputs:
  softmax_0.tmp_0: {rename: probabilities}
"""


class LeNet(nn.Layer):
    def __init__(self):
        super().__init__()
        first, last = nn.Conv2D(1, 6, 5, padding=2), nn.Linear(84, 10)
        # The first and last layers lose the most to quantisation, so they stay in float.
        first.skip_quant = last.skip_quant = True
        self.layers = nn.Sequential(
            *(first, nn.ReLU(), nn.MaxPool2D(2)),
            *(nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), last),
        )

    def forward(self, image):
        return nn.functional.softmax(self.layers(image))


def train(net, rng, images, labels, epochs, rate):
    steps = len(images) // BATCH
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(rate, epochs * steps)
    optimizer = paddle.optimizer.Adam(schedule, parameters=net.parameters())
    for _ in range(epochs):
        for rows in np.split(rng.permutation(len(images)), steps):
            shifted = np.stack(
                [np.roll(image, rng.integers(-2, 3, 2), axis=(1, 2)) for image in images[rows]]
            )
            logits = net.layers(paddle.to_tensor(shifted))
            nn.functional.cross_entropy(logits, paddle.to_tensor(labels[rows])).backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()


def draw(strokes):
    """White on black, as MNIST is. Points are in the model's 28 x 28 pixels; the picture is 112 x 112."""
    canvas = Image.new("L", (448, 448))
    for stroke in strokes:
        ImageDraw.Draw(canvas).line([(16 * x, 16 * y) for x, y in stroke], fill=255, width=40, joint="curve")
    return canvas.reduce(4)


def drop_call_stacks(path):
    """Paddle stores a Python traceback in every op, with the exporting machine's paths."""
    program = ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for stack in [attribute for attribute in op.attrs if attribute.name == "op_callstack"]:
            op.attrs.remove(stack)
    path.write_bytes(program.SerializeToString())


def main():
    folder = fresh_folder(repository(__doc__) / "lenet-qat", MANIFEST)
    paddle.seed(0)
    rng = np.random.default_rng(0)
    images, labels = digits(held_out=False)
    net = LeNet()
    train(net, rng, images, labels, FLOAT_EPOCHS, 3e-3)
    quantiser = ImperativeQuantAware(
        weight_quantize_type="abs_max", activation_quantize_type="moving_average_abs_max"
    )
    quantiser.quantize(net)
    train(net, rng, images, labels, QUANTISED_EPOCHS, 5e-4)
    net.eval()

    drawings = {
        7: draw([[(7, 8), (20, 8), (16, 15), (12, 24)]]),
        4: draw([[(10, 6), (7, 15), (20, 14)], [(18, 6), (17, 24)]]),
        2: draw([[(8, 9), (12, 6), (17, 7), (18, 11), (14, 17), (8, 21), (22, 21)]]),
    }
    small = [drawing.resize((28, 28), Image.Resampling.BILINEAR) for drawing in drawings.values()]
    image = np.stack(small)[:, None].astype(np.float32) / 255
    probabilities = net(paddle.to_tensor(image)).numpy()
    if probabilities.argmax(axis=1).tolist() != list(drawings):
        raise SystemExit(f"The model read {list(drawings)} as {probabilities.argmax(axis=1)}.")
    save_golden(folder, "drawn-digits", image=image, probabilities=probabilities)
    drawings[7].save(EXAMPLES / "digit.png")

    images, labels = digits(held_out=True)
    print(f"Held-out accuracy: {(net(paddle.to_tensor(images)).numpy().argmax(axis=1) == labels).mean():.1%}")
    inputs = [InputSpec([None, 1, 28, 28], "float32", "image")]
    quantiser.save_quantized_model(net, str(folder / "model"), input_spec=inputs)
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    drop_call_stacks(folder / "model.pdmodel")


if __name__ == "__main__":
    main()
