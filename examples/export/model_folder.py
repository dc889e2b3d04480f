"""What the export scripts share: where a model goes, and how its known answers are stored."""

import argparse
import shutil
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).resolve().parents[1]


def repository(description):
    """The repository to write into, from the command line."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("repository", nargs="?", type=Path, default=EXAMPLES.parent / "models")
    return parser.parse_args().repository


def fresh_folder(folder, manifest=None):
    """Replace `folder`, so that no file of an earlier export stays beside the new weights."""
    if folder.exists():
        shutil.rmtree(folder)
    (folder / "golden").mkdir(parents=True)
    if manifest:
        (folder / "model.yaml").write_text(manifest)
    return folder


def save_golden(folder, case, **arrays):
    np.savez_compressed(folder / "golden" / f"{case}.npz", **arrays)


def blocks(rng, shape, side, low, high):
    """A random picture of flat squares, which takes little room once compressed."""
    *leading, height, width = shape
    coarse = rng.uniform(low, high, (*leading, height // side, width // side)).astype(np.float32)
    return coarse.repeat(side, axis=-2).repeat(side, axis=-1)
