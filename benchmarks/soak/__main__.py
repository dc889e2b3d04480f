"""`make soak`: checked load under faults. A full run rewrites its figures in docs/performance.md."""

import argparse
import re
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.soak.endurance import endure
from benchmarks.soak.fleet import run_fleet
from benchmarks.soak.large import measure_large
from benchmarks.soak.large_cases import CASES
from benchmarks.soak.running import table

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
FULL_SECONDS = 170
PHASES = {"faults": (endure, 0.75), "fleet": (run_fleet, 0.25)}
"""Each with its share of the time."""


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add(
        "--seconds",
        type=float,
        default=FULL_SECONDS,
        help="of load, though every fault comes once; 0 skips it",
    )
    add("--phases", nargs="+", choices=PHASES, default=list(PHASES), help="default: both")
    add("--large", nargs="*", choices=CASES, metavar="CASE", help="then send large requests: these, or all")
    return parser.parse_args()


def _summary(outcomes):
    counts = {name: count for outcome in outcomes for name, count in outcome.counts.items()}
    totals = {name: sum(outcome.counts[name] for outcome in outcomes) for name in counts}
    answers = {
        name: f"{totals.pop(name):,}" for name in ("Right answers", "Wrong answers", "Failed requests")
    }
    answers["Slowest request"] = f"{max(outcome.slowest for outcome in outcomes):.1f} s"
    faults = ", ".join(sorted(f"{name[0].lower()}{name[1:]}" for name in totals))
    problems = [problem for outcome in outcomes for problem in outcome.problems]
    return f"{table(list(answers), [answers.values()])}\n\nThe faults were {faults}.", problems


def main():
    options, results, complete = _options(), {}, {}
    with tempfile.TemporaryDirectory(prefix="oarlock-soak-") as scratch:
        if options.seconds:
            phases = (PHASES[name] for name in dict.fromkeys(options.phases))
            results["soak"] = _summary([run(Path(scratch), share * options.seconds) for run, share in phases])
            complete["soak"] = options.seconds >= FULL_SECONDS and set(options.phases) == set(PHASES)
        if options.large is not None:
            results["large"] = measure_large(Path(scratch), options.large or list(CASES))
            complete["large"] = not options.large

    for name, (figures, problems) in results.items():
        verdict = "\n".join(f"- **Failed.** {problem}" for problem in problems) or "Every check passed."
        text = f"{figures}\n{verdict}"
        print(text, end="\n\n")
        if complete[name]:
            before, _, after = re.split(f"<!-- /?{name} -->", PAGE.read_text())
            PAGE.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}")
    return int(any(problems for _, problems in results.values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, so that the server is stopped.
    sys.exit(main())
