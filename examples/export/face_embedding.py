"""Rebuild face-embedding and its twin face-embedding-onnx: one small backbone, with random weights.

Needs: pip install paddlepaddle==3.3.1 paddle2onnx==2.1.0 packaging setuptools
"""

import numpy as np
import paddle
import paddle2onnx
from model_folder import blocks, fresh_folder, repository, save_golden
from paddle import nn
from paddle.static import InputSpec

SAMPLE = (3, 112, 112)
MANIFEST = """\
task: embed
inputs:
  image:
    image: {mean: 0.5, std: 0.5}  # Pixels become -1 to 1.
outputs:
  fetch_name_0: {rename: feature}
"""


def conv_norm(channels_in, channels_out, kernel, **options):
    # With a momentum of 0, one pass in training mode sets the statistics.
    return [
        nn.Conv2D(channels_in, channels_out, kernel, bias_attr=False, **options),
        nn.BatchNorm2D(channels_out, momentum=0.0),
    ]


class Backbone(nn.Layer):
    """Separable convolutions down to 7 x 7, then a depthwise one over the whole map, as in MobileFaceNet."""

    def __init__(self):
        super().__init__()
        layers = [*conv_norm(3, 16, 3, stride=2, padding=1), nn.ReLU()]
        for width in (16, 32, 64):
            layers += [*conv_norm(width, width, 3, stride=2, padding=1, groups=width), nn.ReLU()]
            layers += [*conv_norm(width, 2 * width, 1), nn.ReLU()]
        layers += [*conv_norm(128, 128, 7, groups=128), nn.Flatten(), nn.Linear(128, 128)]
        self.layers = nn.Sequential(*layers)

    def forward(self, image):
        return self.layers(image)


def main():
    models = repository(__doc__)
    original = fresh_folder(models / "face-embedding", MANIFEST)
    twin = fresh_folder(models / "face-embedding-onnx", MANIFEST)
    paddle.seed(0)
    rng = np.random.default_rng(0)
    net = Backbone()
    # Real statistics keep the signal alive through the layers, so different images get different features.
    net(paddle.to_tensor(blocks(rng, (32, *SAMPLE), 8, -1, 1)))
    net.eval()

    for case, rows in {"single": 1, "pair": 2}.items():
        image = blocks(rng, (rows, *SAMPLE), 8, -1, 1)
        feature = net(paddle.to_tensor(image)).numpy()
        for folder in (original, twin):
            save_golden(folder, case, image=image, feature=feature)

    static = paddle.jit.to_static(net, [InputSpec([-1, *SAMPLE], "float32", "image")], full_graph=True)
    paddle.jit.save(static, str(original / "model"))
    (original / "model.pdiparams.info").unlink(missing_ok=True)
    files = original / "model.json", original / "model.pdiparams", twin / "model.onnx"
    # The default optimiser runs `pip install` for its own dependencies.
    paddle2onnx.export(*map(str, files), opset_version=17, optimize_tool=None)


if __name__ == "__main__":
    main()
