"""A legacy program's intermediate tensors share a few buffers, however it was loaded and whatever it ran."""

import numpy as np
import pytest
from paddle import inference

from backends.paddle.exports import plain_paddle
from support.downloads import ppocr

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


def batch(rows):
    return np.random.default_rng(rows).uniform(-1, 1, (rows, 3, 48, 192)).astype(np.float32)


@pytest.fixture
def addresses(monkeypatch):
    """Where each op of each predictor has put its results."""
    seen, create = [], inference.create_predictor

    def watched(config):
        predictor = create(config)
        predictor.register_output_hook(lambda op, name, tensor: seen.append(tensor.data_ptr()))
        return predictor

    monkeypatch.setattr(inference, "create_predictor", watched)
    return seen


@pytest.mark.parametrize("onednn", ["auto", False])
def test_buffers_stay_shared_after_a_slightly_larger_batch_and_from_the_cache(load, addresses, onednn):
    folder, counts = ppocr("paddle")["cls"].parent, set()
    for cache in ("built", "hit"):
        backend = load(folder, device="cpu", paddle={"onednn": onednn})
        assert backend.describe().details["optim_cache"] == cache
        for rows in (8, 10, 8, 12):
            backend.run({"x": batch(rows)})  # The sharing forms during a run.
            addresses.clear()
            backend.run({"x": batch(rows)})
            counts.add(len(set(addresses)))
    (count,) = counts
    assert 0 < count < len(addresses) / 4


def test_answers_hold_as_batches_grow_and_shrink(load):
    folder = ppocr("paddle")["cls"].parent
    backend, reference = load(folder, device="cpu"), plain_paddle(folder)
    for rows in (1, 2, 8, 3, 9, 9, 1, 10, 8):
        (expected,) = reference(x=batch(rows))
        np.testing.assert_allclose(*backend.run({"x": batch(rows)}).values(), expected, atol=1e-4)
