"""Made-up LiDAR scans, and the reference for voxelising them."""

import numpy as np


def lidar(count, fields, seed=0):
    """Points all around a sensor: x, y, z, intensity, ring and time, as far as `fields` goes."""
    rng = np.random.default_rng(seed)
    distance, bearing = 2 + rng.exponential(12, count), np.linspace(0, 2 * np.pi, count)
    x, y, z = distance * np.cos(bearing), distance * np.sin(bearing), rng.normal(-1.2, 0.5, count)
    columns = [x, y, z, rng.random(count), np.arange(count) % 32, rng.random(count) / 20]
    return np.column_stack(columns[:fields]).astype("float32")


def hard_voxelize(points, voxel_size, range, max_points=5, max_voxels=40000):
    """Padded voxels, their z, y and x, and their counts."""
    size, (low, high) = np.float32(voxel_size), np.float32(range).reshape(2, 3)
    grid, voxels = np.round((high - low) / size), {}
    for point in points:
        cell = np.floor((point[:3] - low) / size)
        key = tuple(cell[::-1])
        if (cell >= 0).all() and (cell < grid).all() and (key in voxels or len(voxels) < max_voxels):
            voxels.setdefault(key, []).append(point)
    padded = np.zeros((len(voxels), max_points, points.shape[1]), "float32")
    for row, held in zip(padded, voxels.values(), strict=True):
        row[: len(held)] = held[:max_points]
    counts = [min(len(held), max_points) for held in voxels.values()]
    return padded, np.int32(list(voxels)).reshape(-1, 3), np.int32(counts)
