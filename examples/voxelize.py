"""Voxelise a LiDAR scan and send it to the voxel-backbone model of `oarlock serve models`.

Needs: pip install httpx numpy
"""

import argparse
import base64
from pathlib import Path

import httpx
import numpy as np

# The model's grid, in metres and in the order x (ahead), y (left), z (up).
LOW = np.array([0.0, -40.0, -3.0])
HIGH = np.array([70.4, 40.0, 1.0])
VOXEL = np.array([0.05, 0.05, 0.1])


def voxelize(points):
    """`coors`, a row of (sample, z, y, x) for each occupied voxel, and the mean of each voxel's points."""
    cells = np.floor((points[:, :3] - LOW) / VOXEL)
    inside = ((cells >= 0) & (cells < np.rint((HIGH - LOW) / VOXEL))).all(axis=1)
    zyx, voxel_of_point, counts = np.unique(
        cells[inside, ::-1].astype(np.int32), axis=0, return_inverse=True, return_counts=True
    )
    # The server would sum the points of a voxel, and the model expects their mean.
    sums = np.zeros((len(zyx), points.shape[1]))
    np.add.at(sums, voxel_of_point.ravel(), points[inside])
    return np.pad(zyx, [(0, 0), (1, 0)]), (sums / counts[:, None]).astype(np.float32)


def simulated_scan(seed=0):
    """Rows of (x, y, z, reflectance): 64 beams that sweep a flat road with a few obstacles on it."""
    rng = np.random.default_rng(seed)
    elevation, azimuth = np.radians(np.meshgrid(np.linspace(-24, -1, 64), np.linspace(-45, 45, 450)))
    distance = 1.7 / np.tan(-elevation)
    for bearing, away in zip(rng.uniform(-0.7, 0.7, 6), rng.uniform(8, 40, 6), strict=True):
        distance = np.where(abs(azimuth - bearing) < 1 / away, np.minimum(distance, away), distance)
    distance += rng.normal(0, 0.01, distance.shape)
    xyz = distance * [np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]
    return np.column_stack([*xyz.reshape(3, -1), rng.random(distance.size)]).astype(np.float32)


def read_scan(path):
    try:
        return np.frombuffer(path.read_bytes(), "<f4").reshape(-1, 4)
    except OSError as error:
        raise SystemExit(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise SystemExit(f"{path} does not hold whole rows of four float32 values.") from None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "scan",
        nargs="?",
        type=Path,
        help="float32 rows of x, y, z, reflectance (KITTI's .bin); default: simulated",
    )
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()

    points = read_scan(args.scan) if args.scan else simulated_scan()
    coors, voxels = voxelize(points)
    request = {
        "model": "voxel-backbone",
        "input": {"points": coors.tolist(), "values": voxels.tolist()},
        "output_format": "b64",
    }
    try:
        reply = httpx.post(f"{args.url}/predict", json=request, timeout=60)
    except httpx.TransportError as error:
        raise SystemExit(
            f"No answer from {args.url} ({error}). Start `oarlock serve models` first."
        ) from None
    if reply.is_error:
        raise SystemExit(f"{reply.status_code}: {reply.text}")
    output = reply.json()["outputs"]["heatmap"]
    heatmap = np.frombuffer(base64.b64decode(output["b64"]), output["dtype"]).reshape(output["shape"])

    milliseconds = reply.elapsed.total_seconds() * 1000
    print(
        f"{len(points)} points, {len(coors)} voxels: heatmap {list(heatmap.shape)} in {milliseconds:.0f} ms"
    )
    _, kind, row, column = np.unravel_index(heatmap.argmax(), heatmap.shape)
    x, y = LOW[:2] + (HIGH - LOW)[:2] * [column / heatmap.shape[3], row / heatmap.shape[2]]
    print(f"Highest score: {heatmap.max():.3f} for class {kind} at x = {x:.1f} m, y = {y:.1f} m")


if __name__ == "__main__":
    main()
