"""The one error of the benchmark, and how it is kept from spoiling other figures."""

import contextlib
import time
import traceback


class BenchmarkError(Exception):
    """The run cannot go on, or its figures would mean nothing."""


@contextlib.contextmanager
def blaming(server):
    try:
        yield
    except BenchmarkError as error:
        raise BenchmarkError(f"{server}: {error}") from None


def each_or_its_error(measurements):
    """The figures of each function by its name, or `{"error": ...}` for one that raised."""
    figures = {}
    for name, measure in measurements.items():
        print(f"{name}:", flush=True)
        started = time.perf_counter()
        try:
            figures[name] = measure()
        except Exception as error:
            traceback.print_exc()
            figures[name] = {"error": f"{type(error).__name__}: {error}"}
        print(f"  took {time.perf_counter() - started:.0f} s", flush=True)
    return figures
