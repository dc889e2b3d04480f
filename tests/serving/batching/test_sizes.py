"""A batch of large jobs grows for as long as that pays, whatever the machine's noise."""

import random
from collections import Counter

import pytest

from oarlock.serving.batching.job import Job
from oarlock.serving.batching.sizes import PayingSizes


def job(size, **more):
    return Job({}, None, None, "key", 1, size, **more)


def usual_batch(sizes, seconds_for, waiting=64, runs=400):
    chance, picture, taken = random.Random(0), job(200_000), []
    for _ in range(runs):
        taken.append(count := min(sizes.most_jobs(picture), waiting))
        sizes.observe([picture] * count, seconds_for(count) * chance.uniform(0.97, 1.03))
    return Counter(taken[-100:]).most_common(1)[0][0]


@pytest.mark.parametrize(
    ("seconds_for", "expected"),
    [
        (lambda count: 0.03 * count**1.1, 1),
        (lambda count: 0.03 * count, 1),
        (lambda count: 0.01 + 0.002 * count * (1 if count <= 8 else 2), 8),
        (lambda count: 0.02, 64),
        (lambda count: 0.2, 1),
    ],
    ids=["slower", "no faster", "until the cache is full", "free", "long alone"],
)
def test_a_batch_ends_at_the_size_that_pays(seconds_for, expected):
    assert usual_batch(PayingSizes(), seconds_for) == expected


def test_a_quiet_spell_teaches_nothing_and_a_change_is_followed():
    sizes = PayingSizes()
    assert usual_batch(sizes, lambda count: 0.02, waiting=1) == 1
    assert usual_batch(sizes, lambda count: 0.02 * max(count / 4, 1)) == 4
    assert usual_batch(sizes, lambda count: 0.02 * count**1.2, runs=5000) == 1


def test_small_jobs_tokens_and_points_always_batch():
    jobs = [job(4000), job(200_000, length=512), job(200_000, points=9)]
    assert [PayingSizes().most_jobs(each) for each in jobs] == [float("inf")] * 3
