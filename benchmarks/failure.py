"""The one error of the benchmark."""

import contextlib


class BenchmarkError(Exception):
    """The run cannot go on, or its figures would mean nothing."""


@contextlib.contextmanager
def blaming(server):
    try:
        yield
    except BenchmarkError as error:
        raise BenchmarkError(f"{server}: {error}") from None
