"""What Paddle renames, keeps and shares behind a predictor."""

import os
import subprocess
import sys

import numpy as np
import paddle
import psutil
import pytest
from paddle import nn

from backends.paddle.exports import assert_same, export, export_legacy, plain_paddle
from support.server import ROOT

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


def legacy_conv(x, channels=4):
    return paddle.static.nn.conv2d(x, channels, 3, padding=1, act="relu")


@pytest.mark.parametrize("onednn", ["auto", False])
def test_a_dropout_may_be_the_last_op(tmp_path, load, onednn):
    def forward(x):
        doubled = x * 2
        kept = [nn.functional.dropout(value, 0.5, training=False) for value in (doubled, x, doubled * 3)]
        return kept[0], x * 5, kept[1], doubled, kept[2]

    backend = load(export_legacy(tmp_path, forward, x=[-1, 3]), paddle={"onednn": onednn})
    outputs = backend.run({"x": np.ones((1, 3), np.float32)})
    assert [array[0, 0] for array in outputs.values()] == [2, 5, 1, 2, 6]


@pytest.mark.parametrize("kind", ["json", "legacy"])
def test_models_with_the_same_names_and_shapes_share_a_process(tmp_path, load, kind):
    """oneDNN's reordered weights lie in one cache for the whole process."""
    x = np.random.default_rng(0).normal(size=(2, 4, 8, 8)).astype(np.float32)
    for seed in range(2):
        with paddle.utils.unique_name.guard():
            if kind == "json":
                conv = nn.Conv2D(4, 4, 3)
                export(tmp_path / str(seed), conv.forward, [conv], seed=seed, x=[-1, 4, 8, 8])
            else:
                export_legacy(tmp_path / str(seed), legacy_conv, x=[-1, 4, 8, 8])
    expected = [plain_paddle(tmp_path / str(seed))(x=x) for seed in range(2)]
    backends = [load(tmp_path / str(seed)) for seed in range(2)]
    assert not np.allclose(*expected)
    for at in (0, 1, 0, 1, 0):
        assert_same(backends[at].run({"x": x}), expected[at])
    assert all(backend.describe().details["onednn"] for backend in backends)


def test_memory_stays_near_that_of_the_largest_shape(tmp_path, load):
    backend = load(export_legacy(tmp_path, lambda x: legacy_conv(legacy_conv(x, 32), 32), x=[-1, 32, -1, -1]))

    def memory_after(widths):
        for width in widths:
            backend.run({"x": np.zeros((1, 32, 256, width), np.float32)})
        return psutil.Process().memory_info().rss

    before = memory_after([400, 399, 398])
    assert memory_after(range(397, 380, -1)) - before < 80 << 20


def test_a_gpu_build_without_a_driver_gives_cause_and_fix_and_tf32_is_off_by_then(tmp_path):
    (tmp_path / "paddle.py").write_text(
        "import os; print(os.environ['NVIDIA_TF32_OVERRIDE'], os.environ['FLAGS_cudnn_allow_tf32'])\n"
        "raise ImportError('libcuda.so.1: cannot open shared object file: No such file or directory')"
    )
    env = {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, ROOT / "service"]))}
    done = subprocess.run(
        [sys.executable, "-c", "import oarlock.backends.paddle"], env=env, capture_output=True, text=True
    )
    assert done.stdout == "0 0\n"
    assert "LoadError: Paddle's GPU build cannot" in done.stderr and "--gpus all" in done.stderr
