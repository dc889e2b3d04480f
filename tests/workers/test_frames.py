"""What crosses the socket between the front and a child."""

import tracemalloc

import numpy as np

from oarlock.workers.frames import pack


def test_packed_strings_keep_little_more_memory_than_their_text():
    strings = np.full(100_000, "eighteen letters..", object)
    tracemalloc.start()
    try:
        pieces = pack({}, {"x": strings})
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    text = sum(map(len, pieces))
    assert text <= kept < 1.5 * text
