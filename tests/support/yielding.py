"""Work for a task worker that waits for a run."""

import os

import numpy as np

from oarlock.errors import ModelError
from oarlock.spec.runs import Run


def sum_around_a_run(array):
    """The sums of `array` and of the run's output, and the worker's pid."""
    try:
        [outputs] = yield [Run({"x": np.ones(1)})]
    except ModelError as error:
        return str(error)
    return int(array.sum()), int(outputs["y"].sum()), os.getpid()
