"""Which token sequences share a padded run. Padding costs as much as real tokens, so like goes with like."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from math import prod

from oarlock.serving.batching.job import Batch, Job
from oarlock.spec.description import Description
from oarlock.spec.tensors import DTYPES

_JOBS_CONSIDERED = 128
_MOST_OUTPUT_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class TokenBudget:
    tokens: int
    """In one run, padding included."""
    slack: int
    """The padding that one job may add. It is a fraction of what a run costs before its first token."""
    trifle: int
    """A run of so few tokens takes every waiting job, whatever its length."""


ON_CPU = TokenBudget(tokens=2048, slack=4, trifle=128)
ON_GPU = TokenBudget(tokens=16384, slack=256, trifle=1024)


def budget_for(description: Description) -> TokenBudget:
    """Fewer tokens where each has a large output, as a language model's scores for all its words are."""
    budget = ON_CPU if description.device == "cpu" else ON_GPU
    axes = description.padding.outputs if description.padding else {}
    each = sum(
        DTYPES[spec.dtype].itemsize * prod(abs(size) for size in (spec.shape or ())[1:])
        for spec in description.outputs
        if spec.name in axes
    )
    tokens = min(budget.tokens, max(_MOST_OUTPUT_BYTES // max(each, 1), 1))
    return replace(budget, tokens=tokens, trifle=min(budget.trifle, tokens))


def group(lane: Iterable[Job], budget: TokenBudget, most_rows: int, most_size: float) -> tuple[Batch, bool]:
    """The oldest job, so that none starves, with the jobs nearest in length; and whether that is full."""
    oldest, *others = waiting = list(islice(lane, _JOBS_CONSIDERED))
    takes_any = sum(job.rows for job in waiting) * max(job.length for job in waiting) <= budget.trifle
    batch, rows, size, longest = [oldest], oldest.rows, oldest.size, oldest.length
    for job in sorted(others, key=lambda job: abs(job.length - oldest.length)):
        length = max(longest, job.length)
        added = (length - longest) * rows + (length - job.length) * job.rows
        if added > budget.slack and not takes_any:
            continue
        if (
            rows + job.rows > most_rows
            or size + job.size > most_size
            or (rows + job.rows) * length > budget.tokens
        ):
            return batch, True
        batch.append(job)
        rows, size, longest = rows + job.rows, size + job.size, length
    return batch, sum(job.rows for job in waiting) >= most_rows
