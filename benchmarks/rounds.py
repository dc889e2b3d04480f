"""The machine's speed drifts, so the contenders take turns rather than finish one after another."""

from benchmarks.failure import blaming


def take_turns(contenders, rounds):
    """Yields a record for each run. A contender is the fields that label its runs, and a function for one."""
    for turn in range(rounds if contenders else 0):
        first = turn % len(contenders)
        for label, run in contenders[first:] + contenders[:first]:
            with blaming(label["server"]):
                figures = run()
            yield {**label, "round": turn + 1, **figures}
