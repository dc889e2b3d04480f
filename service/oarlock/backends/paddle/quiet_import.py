"""Imports Paddle for serving, and without its remarks, which a worker would log as warnings."""

import os
import warnings

# Threads are set in `Config`. Paddle complains of any number here but 1, which it then sets itself.
os.environ.pop("OMP_NUM_THREADS", None)
# After each run, idle threads would spin for 200 ms, on the cores that the front process needs.
os.environ.setdefault("KMP_BLOCKTIME", "1")

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "No ccache found")
    import paddle

__all__ = ["paddle"]
