"""`make soak`: verified load under faults, then large requests. A full run rewrites docs/reliability.md."""

import argparse
import logging
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.report import describe_machine
from benchmarks.soak.endurance import endure
from benchmarks.soak.large import measure_large
from benchmarks.soak.large_cases import CASES

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reliability.md"
FULL_SECONDS = 600


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=FULL_SECONDS, help="of load under faults; 0 skips it"
    )
    parser.add_argument("--large", nargs="*", choices=CASES, default=list(CASES), help="none skips them")
    parser.add_argument("--write", action="store_true", help="rewrite the page after a partial run too")
    options = parser.parse_args()

    logging.getLogger("httpx").setLevel(logging.WARNING)  # Importing Paddle turns on every logger.
    results = {}
    with tempfile.TemporaryDirectory(prefix="oarlock-soak-") as scratch:
        if options.seconds:
            results["soak"] = endure(Path(scratch), options.seconds)
        if options.large:
            results["large"] = measure_large(Path(scratch), options.large)

    machine, page = describe_machine(), PAGE.read_text()
    for name, (figures, problems) in results.items():
        verdict = "\n".join(f"- **Failed.** {problem}" for problem in problems) or "Every check passed."
        where = f"Measured on {machine['cores']} cores of {machine['cpu']}, shared with the callers."
        text = f"{figures}\n\n{verdict}\n\n{where}"
        print(text, end="\n\n")
        before, _, after = re.split(f"<!-- /?{name} -->", page)
        page = f"{before}<!-- {name} -->\n\n{text}\n\n<!-- /{name} -->{after}"
    if options.write or (options.seconds >= FULL_SECONDS and len(options.large) == len(CASES)):
        PAGE.write_text(page)
    return int(any(problems for _, problems in results.values()))


if __name__ == "__main__":
    sys.exit(main())
