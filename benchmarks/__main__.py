"""Measure Oarlock beside its peers, and rewrite docs/performance.md, which also has the method."""

import argparse
import contextlib
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.failure import BenchmarkError
from benchmarks.history import ROOT
from benchmarks.machine import describe_machine
from benchmarks.page import DOCS, read_results, write_page, write_results
from benchmarks.parts import PARTS
from benchmarks.peer_environments import peer_environment
from benchmarks.processes import child
from benchmarks.tables import tables, verdicts

_QUIET_PERCENT, _QUIET_TRIES = 10, 30


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of: {' '.join(PARTS)} (default: all)")
    add("--page", action="store_true", help="measure nothing, and write the page from the saved results")
    add(
        "--output", type=Path, default=DOCS, metavar="FOLDER", help="for the page and results (default: docs)"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    return options


def _wait_for_quiet():
    for _ in range(_QUIET_TRIES):
        if (busy := psutil.cpu_percent(1)) < _QUIET_PERCENT:
            return
    raise BenchmarkError(f"other programs keep the CPUs {busy:.0f}% busy; stop them first")


def _measure(name, scratch):
    """In a process of its own, so that neither a crash nor a hang costs the other parts."""
    part, file = PARTS[name], scratch / f"{name}.json"
    try:
        for peer in part.peers:
            peer_environment(peer)
        _wait_for_quiet()
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return {"seconds": 0, "machine": describe_machine(), "figures": {"error": str(error)}}
    started, figures = time.perf_counter(), {"error": f"it took longer than {part.most_seconds} s"}
    command = [sys.executable, "-m", "benchmarks.parts", name, file]
    with (
        child(command, {"TMPDIR": str(scratch)}, cwd=ROOT) as process,
        contextlib.suppress(subprocess.TimeoutExpired),
    ):
        status = process.wait(part.most_seconds)
        figures = {"error": f"it ended with status {status}"} if status else json.loads(file.read_text())
    return {
        "seconds": round(time.perf_counter() - started),
        "machine": describe_machine(),
        "figures": figures,
    }


def _has_error(figures):
    return isinstance(figures, dict) and ("error" in figures or any(map(_has_error, figures.values())))


def main():
    options = _options()
    results, names = read_results(options.output), [] if options.page else options.parts or list(PARTS)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        for name in names:
            results[name] = _measure(name, Path(scratch))
            write_results(results, options.output)
    print("", *tables(results).values(), verdicts(results), sep="\n\n")
    print(f"\nWrote {write_page(results, options.output)}")
    if failed := [name for name in names if _has_error(results[name]["figures"])]:
        sys.exit(f"Some figures are missing. To measure those parts again, name them: {' '.join(failed)}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the servers are stopped.
    main()
