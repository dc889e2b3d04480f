"""Rebuild sparse-conv: one strided sparse convolution and BatchNorm, with random weights.

Needs: pip install paddlepaddle==3.3.1 setuptools
"""

import numpy as np
import paddle
from model_folder import fresh_folder, repository, save_golden
from paddle.static import InputSpec

SIDE, CHANNELS = 32, 3
MANIFEST = """\
outputs:
  fetch_name_0: {rename: output}
"""


class SparseConv(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = paddle.sparse.nn.Conv2D(CHANNELS, CHANNELS, kernel_size=3, stride=2, padding=1)
        self.norm = paddle.sparse.nn.BatchNorm(CHANNELS, data_format="NHWC")

    def forward(self, indices, values):
        grid = paddle.sparse.sparse_coo_tensor(indices, values, [1, SIDE, SIDE, CHANNELS])
        return self.norm(self.conv(grid)).to_dense()


def points(rng, count):
    """Sorted and without duplicates: Paddle's sparse ops are right for no other input."""
    cells = np.sort(rng.choice(SIDE * SIDE, count, replace=False))
    indices = np.stack([np.zeros_like(cells), cells // SIDE, cells % SIDE]).astype(np.int32)
    return indices, rng.normal(size=(count, CHANNELS)).astype(np.float32)


def main():
    folder = fresh_folder(repository(__doc__) / "sparse-conv", MANIFEST)
    rng = np.random.default_rng(0)
    net = SparseConv()
    # One pass in training mode would freeze the BatchNorm on batch statistics.
    net.eval()
    # A zero bias and a BatchNorm that does nothing would hide a runtime that skipped them.
    for name, parameter in net.state_dict().items():
        low, high = (0.5, 1.5) if name in ("norm.weight", "norm._variance") else (-0.5, 0.5)
        parameter.set_value(rng.uniform(low, high, parameter.shape).astype(np.float32))

    for case, count in {"few-points": 4, "many-points": 200}.items():
        indices, values = points(rng, count)
        output = net(paddle.to_tensor(indices), paddle.to_tensor(values)).numpy()
        save_golden(folder, case, indices=indices, values=values, output=output)

    inputs = [InputSpec([3, -1], "int32", "indices"), InputSpec([-1, CHANNELS], "float32", "values")]
    paddle.jit.save(paddle.jit.to_static(net, input_spec=inputs, full_graph=True), str(folder / "model"))
    (folder / "model.pdiparams.info").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
