"""What the phases of the soak share."""

import contextlib
import io
import os
import sys
import threading
from collections import Counter
from dataclasses import dataclass, field
from itertools import cycle
from time import monotonic

import psutil
from tests.support.server import Server

from benchmarks.soak.callers import calling, let_move_on

MIB = 1 << 20


class WatchedServer(Server):
    """Its log passes through a pipe, which is not read while `log_is_unread` is held."""

    def __init__(self, *arguments, **options):
        source, sink = os.pipe()
        super().__init__(*arguments, preexec_fn=lambda: [os.dup2(sink, each) for each in (1, 2)], **options)
        os.close(sink)
        self.log_is_unread = threading.Lock()
        threading.Thread(target=self._copy_log, args=[source, self._log.open("ab", 0)], daemon=True).start()

    def _copy_log(self, source, log):
        with log, os.fdopen(source, "rb", 0) as pipe:
            while piece := pipe.read(MIB):
                with self.log_is_unread:
                    log.write(piece)

    def children(self, module=""):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.Error):
                found += [child] if module in " ".join(child.cmdline()) else []
        return found


@contextlib.contextmanager
def serving(*arguments, **options):
    """A server whose log is shown only if the block raises."""
    log = io.StringIO()
    try:
        with contextlib.redirect_stdout(log), WatchedServer(*arguments, **options) as server:
            yield server
    except Exception:
        print(log.getvalue()[-5000:])
        raise


@dataclass
class Outcome:
    counts: Counter = field(default_factory=Counter)
    slowest: float = 0.0
    problems: list[str] = field(default_factory=list)

    def expect(self, what, got, due):
        if got != due:
            self.problems.append(f"The server reports {got:g} for {what}, not {due}.")


def disturb(server, callers, faults, seconds, after_each=lambda: None):
    """Runs `faults`, pairs of a name and a function: all of them once, and on until the time is up."""
    outcome, done, end = Outcome(), Counter(), monotonic() + seconds
    with calling(callers):
        for turn, (name, fault) in enumerate(cycle(faults)):
            if turn >= len(faults) and monotonic() > end:
                break
            started = monotonic()
            try:
                fault()
            except AssertionError as error:
                outcome.problems.append(f"{name}: {error}")
            let_move_on(callers)
            after_each()
            done[name] += 1
            print(f"{name}: {monotonic() - started:.1f} s", file=sys.stderr)
    outcome.counts["Right answers"] = sum(caller.right for caller in callers)
    outcome.counts["Wrong answers"] = sum(len(caller.wrong) for caller in callers)
    outcome.counts["Failed requests"] = sum(len(caller.failed) for caller in callers)
    outcome.counts.update(done)
    outcome.slowest = max(caller.slowest for caller in callers)
    outcome.problems += [each for caller in callers for each in (*caller.wrong[:3], *caller.failed[:3])]
    outcome.expect("internal errors", server.metric("oarlock_requests_total", outcome="internal"), 0)
    if (start := server.log.find("Traceback (")) >= 0:
        outcome.problems.append(f"The log has a traceback: {server.log[max(start - 300, 0) :][:3000]}")
    return outcome


def table(head, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])
