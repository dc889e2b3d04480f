import numpy as np
import pytest

from oarlock.spec.comparing import Tolerance, compare

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("actual", "expected", "tolerance", "worst"),
    [
        ([NAN, INF, 1.0], [NAN, INF, 1.0], Tolerance(), None),
        ([1.0, NAN], [1.0, 2.0], Tolerance(1e9, 1, 1), (1,)),
        ([-INF], [INF], Tolerance(1e9, 1, 1), (0,)),
        ([1001.0, 1.1], [1000.0, 1.0], Tolerance(relative=0.01), (1,)),
        ([1001.0, 1.1], [1000.0, 1.0], Tolerance(of_largest=0.01), None),
        ([INF, 1.1], [INF, 1.0], Tolerance(of_largest=0.01), (1,)),
        ([[2**60, 2**60 + 1]], [[2**60, 2**60]], Tolerance(relative=1, of_largest=1), (0, 1)),
        (["a", "b"], ["a", "c"], Tolerance(1e9), (1,)),
        ([1.0], [[1.0]], Tolerance(1e9), ()),
        (1.0, 2.0, Tolerance(), ()),
    ],
)
def test_the_worst_element_is_the_one_furthest_past_its_tolerance(actual, expected, tolerance, worst):
    found = compare(np.array(actual), np.array(expected), tolerance)
    assert (found.worst, found.agrees) == (worst, worst is None)
