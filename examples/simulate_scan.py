"""Write a made-up LiDAR scan in the layout of KITTI's .bin files, to try the voxel-backbone model with.

Needs: pip install numpy
"""

import argparse

import numpy as np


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=argparse.FileType("wb"))
    with parser.parse_args().file as file:
        file.write(simulated_scan().tobytes())
