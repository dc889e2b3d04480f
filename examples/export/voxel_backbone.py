"""Rebuild voxel-backbone: a SECOND-style sparse 3-D backbone and a small dense head, with random weights.

Needs: pip install paddlepaddle==3.3.1 setuptools
"""

import sys

import numpy as np
import paddle
from model_folder import EXAMPLES, fresh_folder, repository, save_golden
from paddle import nn, sparse
from paddle.static import InputSpec

sys.path.append(str(EXAMPLES))
from simulate_scan import simulated_scan

GRID, FEATURES, CLASSES = (41, 1600, 1408), 4, 3
VOXEL, LOW, HIGH = [0.05, 0.05, 0.1], [0, -40, -3], [70.4, 40, 1]  # In metres, along x, y and z.
MANIFEST = f"""\
outputs:
  fetch_name_0: {{rename: heatmap}}
scan:
  fields: 4
  voxel_size: {VOXEL}
  range: {LOW + HIGH}
"""


def normalised(conv):
    # With a momentum of 0, one pass in training mode sets the statistics.
    return nn.Sequential(conv, sparse.nn.BatchNorm(conv.weight.shape[-1], momentum=0.0, epsilon=1e-3))


def submanifold(channels_in, channels_out, key):
    return normalised(sparse.nn.SubmConv3D(channels_in, channels_out, 3, key=key, bias_attr=False))


def halving(channels_in, channels_out, padding=1):
    conv = sparse.nn.Conv3D(channels_in, channels_out, 3, stride=2, padding=padding, bias_attr=False)
    return nn.Sequential(normalised(conv), sparse.nn.ReLU())


class Residual(nn.Layer):
    def __init__(self, channels, key):
        super().__init__()
        self.first, self.second = (submanifold(channels, channels, key) for _ in range(2))
        self.relu = sparse.nn.ReLU()

    def forward(self, x):
        return self.relu(sparse.add(self.second(self.relu(self.first(x))), x))


class VoxelBackbone(nn.Layer):
    """Takes the grid down to 2 x 100 x 88, stacks the two layers into a map from above, and scores it."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            *(submanifold(FEATURES, 8, "full"), sparse.nn.ReLU(), Residual(8, "full")),
            *(halving(8, 16), Residual(16, "half")),
            *(halving(16, 32), Residual(32, "quarter")),
            *(halving(32, 32, padding=[0, 1, 1]), halving(32, 16, padding=[0, 1, 1])),
        )
        self.head = nn.Sequential(
            nn.Conv2D(2 * 16, 16, 3, padding=1), nn.ReLU(), nn.Conv2D(16, CLASSES, 1), nn.Sigmoid()
        )

    def forward(self, voxels, coors):
        grid = sparse.sparse_coo_tensor(coors.transpose([1, 0]), voxels, [1, *GRID, FEATURES])
        volume = self.backbone(grid).to_dense()
        # Unlike a reshape to [1, ...], flatten does not write the batch size into the head.
        return self.head(volume.transpose([0, 4, 1, 2, 3]).flatten(1, 2))


def voxelize(points):
    """A row of (sample, z, y, x) for each occupied voxel, and the mean of each voxel's points."""
    points = points[((points[:, :3] >= LOW) & (points[:, :3] < HIGH)).all(axis=1)]
    cells = np.floor((points[:, :3] - LOW) / VOXEL).astype(np.int32)
    zyx, voxel_of_point, counts = np.unique(cells[:, ::-1], axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(zyx), points.shape[1]))
    np.add.at(sums, voxel_of_point.ravel(), points)
    return np.pad(zyx, [(0, 0), (1, 0)]), (sums / counts[:, None]).astype(np.float32)


def patches(rng, count, size):
    """The voxels of a few patches of a scan: Paddle is too slow for a whole one."""
    points = simulated_scan(rng.integers(1000))
    centres = rng.choice(points[points[:, 0] < 40], count)
    nearest = [np.linalg.norm(points[:, :3] - centre[:3], axis=1).argsort()[:size] for centre in centres]
    coors, voxels = voxelize(points[np.unique(nearest)])
    return {"voxels": voxels, "coors": coors}


def run(net, inputs):
    return net(**{name: paddle.to_tensor(array) for name, array in inputs.items()}).numpy()


def main():
    folder = fresh_folder(repository(__doc__) / "voxel-backbone", MANIFEST)
    paddle.seed(0)
    rng = np.random.default_rng(0)
    trained = VoxelBackbone()
    # A scale of 1 and a shift or bias of 0 would hide a runtime that skipped them.
    for name, parameter in trained.named_parameters():
        if parameter.ndim == 1 and not parameter.stop_gradient:
            low, high = (0.5, 1.5) if name.endswith("weight") else (-0.5, 0.5)
            parameter.set_value(rng.uniform(low, high, parameter.shape).astype(np.float32))
    run(trained, patches(rng, 30, 40))
    # A sparse BatchNorm that has run in training mode exports with batch statistics, even after eval().
    net = VoxelBackbone()
    net.set_state_dict(trained.state_dict())
    net.eval()

    for case, (count, size) in {"one-patch": (1, 30), "four-patches": (4, 60)}.items():
        inputs = patches(rng, count, size)
        save_golden(folder, case, **inputs, heatmap=run(net, inputs))

    specs = [InputSpec([-1, FEATURES], "float32", "voxels"), InputSpec([-1, 4], "int32", "coors")]
    paddle.jit.save(paddle.jit.to_static(net, input_spec=specs, full_graph=True), str(folder / "model"))
    (folder / "model.pdiparams.info").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
