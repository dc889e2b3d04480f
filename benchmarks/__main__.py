"""Measure Oarlock beside Triton, mosec, Paddle and spconv. docs/performance.md has the method."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before ONNX Runtime is imported, here and in every server.

import argparse
import shutil
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

from benchmarks.clients import client_kind
from benchmarks.dense import measure_load, measure_startup
from benchmarks.failure import BenchmarkError
from benchmarks.peer_environments import PACKAGES, peer_environment
from benchmarks.report import PAGE, describe_machine, write_report
from benchmarks.scores import METRICS, number
from benchmarks.sparse.measure import measure_sparse
from benchmarks.tables import tables
from benchmarks.workloads import SERVERS, SPARSE, SPARSE_VOXELS, STARTUP, WORKLOADS

EVERY_WORKLOAD = [*WORKLOADS, STARTUP, SPARSE]
SECONDS, ROUNDS = 1, 7  # Many short rounds follow the drift of the machine better than a few long ones.


def _positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _voxels(text):
    if (count := _positive(text)) > 400_000:
        raise argparse.ArgumentTypeError(f"the grid holds a cloud of 400000 voxels at most, not {count}")
    return count


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for flag, names in (("--workloads", EVERY_WORKLOAD), ("--servers", list(SERVERS))):
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=f"any of: {' '.join(names)}")
    add("--voxels", nargs="+", type=_voxels, default=SPARSE_VOXELS, metavar="N", help="sparse cloud sizes")
    add("--seconds", type=_positive, default=SECONDS, help="length of one run (default: %(default)s)")
    add("--rounds", type=_positive, default=ROUNDS, help="runs for each server (default: %(default)s)")
    add("--output", type=Path, metavar="FOLDER", help="write the page here (default: docs, after a full run)")
    return parser


def _is_full(options):
    chosen = (options.workloads, options.servers, options.voxels)
    everything = (EVERY_WORKLOAD, SERVERS, SPARSE_VOXELS)
    complete = all(set(some) == set(every) for some, every in zip(chosen, everything, strict=True))
    return complete and options.rounds >= 3


def _prepare(options):
    """Fails on what is missing now, rather than minutes into the run."""
    for name in options.workloads:
        kind = name in WORKLOADS and client_kind(WORKLOADS[name])
        if kind and not shutil.which(kind.tool):
            raise BenchmarkError(f"the workload {name} needs {kind.tool}: install the {kind.package} package")
    if _is_full(options):
        for peer in PACKAGES:
            peer_environment(peer)


def _measure(name, options, scratch):
    if name == STARTUP:
        return measure_startup(options.servers, scratch, options.rounds)
    if name == SPARSE:
        sizes = sorted(set(options.voxels))
        return measure_sparse(sizes, options.servers, scratch, options.seconds, options.rounds)
    return measure_load(name, options.servers, scratch, options.seconds, options.rounds)


def _progress(run):
    rows = f", batch of {run['rows']}" if "rows" in run else ""
    figures = ", ".join(f"{number(run[metric])} {unit}" for metric, unit in METRICS.items() if metric in run)
    print(f"{run['workload']}, round {run['round']}, {run['server']}{rows}: {figures}", flush=True)


def _collect(options):
    _prepare(options)
    runs = []
    for name in dict.fromkeys(options.workloads):
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            for run in _measure(name, options, Path(scratch)):
                _progress(run)
                runs.append(run)
    if not runs:
        raise BenchmarkError("none of those servers runs those workloads")
    return runs


def main():
    options, started = _parser().parse_args(), time.perf_counter()
    try:
        runs = _collect(options)
    except BenchmarkError as error:
        sys.exit(f"The benchmark failed: {error}")
    results = {
        "machine": describe_machine(),
        "seconds": options.seconds,
        "rounds": options.rounds,
        "runs": runs,
    }
    parts = tables(results)
    parts["targets"] = parts.pop("targets")  # Last, where a terminal shows it.
    print("", *filter(None, parts.values()), f"Took {time.perf_counter() - started:.0f} s.", sep="\n\n")
    if output := options.output or (_is_full(options) and PAGE.parent):
        write_report(results, output)
        print(f"Wrote {output / PAGE.name}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the servers are stopped.
    warnings.filterwarnings("ignore", "No ccache found")  # Paddle, at import.
    main()
