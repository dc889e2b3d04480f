from math import inf
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.serving.batching.lengths import TokenBudget, group

BUDGET = TokenBudget(tokens=200, slack=10, trifle=0)


def lane_of(lengths):
    return [
        SimpleNamespace(length=length, rows=1, size=length, place=at) for at, length in enumerate(lengths)
    ]


def test_like_lengths_go_together():
    batch, _ = group(lane_of([20, 90, 5, 22, 18, 60]), BUDGET, 64, inf)
    assert [job.length for job in batch] == [20, 22, 18]


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=40))
def test_the_oldest_always_goes_and_only_a_lone_job_passes_the_budget(lengths):
    batch, _ = group(lane_of(lengths), BUDGET, 8, inf)
    assert batch[0].place == 0
    assert len(batch) == 1 or len(batch) * max(job.length for job in batch) <= BUDGET.tokens
    assert len({job.place for job in batch}) == len(batch) <= 8
