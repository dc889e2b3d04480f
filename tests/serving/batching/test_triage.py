"""Overload, with time stepped by hand."""

import pytest

from oarlock.serving.batching.job import Job
from oarlock.serving.batching.triage import Triage
from oarlock.serving.call import Call


def job(deadline, size=1):
    call = Call()
    call.deadline = deadline
    return Job({}, call, None, "key", 1, size)


def taught(seconds_a_job=1):
    triage = Triage()
    for _ in range(3):
        triage.observe([job(0)], seconds_a_job)
    return triage


@pytest.mark.parametrize("batch_size", [1, 4, 64])
def test_at_three_times_capacity_most_of_what_the_worker_can_do_succeeds(batch_size):
    """A job takes a second, three arrive in each, and each may take eight."""
    triage, arriving = Triage(), [job(at / 3 + 8) for at in range(600)]
    waiting, now, succeeded = [], 0.0, 0
    while now < 200:
        while arriving and arriving[0].call.deadline - 8 <= now:
            waiting.append(arriving.pop(0))
        batch, hopeless = triage.sort(waiting[:batch_size], now) if waiting else ([], [])
        waiting = [each for each in waiting if each not in batch + hopeless]
        now += len(batch) or (0 if hopeless else 0.1)
        if batch:
            triage.observe(batch, len(batch))
        succeeded += sum(each.call.deadline >= now for each in batch)
    assert succeeded > 0.9 * 200


def test_an_urgent_job_runs_alone_rather_than_miss_its_deadline_in_a_batch():
    batch = [job(100), job(2), job(100), job(100)]
    assert taught().sort(batch, 0) == ([batch[1]], [])


def test_a_job_is_not_given_up_for_a_size_that_has_never_been_timed():
    batch = [job(5, size=10**6)]
    assert taught().sort(batch, 0) == (batch, [])
