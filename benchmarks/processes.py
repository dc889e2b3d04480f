"""Child processes that end with the block that started them."""

import contextlib
import os
import signal
import subprocess

import psutil

STOP_SECONDS = 10
# Taken at import, because importing Paddle changes it. Nothing in it may configure a server or let it trace.
_INHERITED = {k: v for k, v in os.environ.items() if not k.startswith(("OARLOCK_", "MOSEC_", "OTEL_"))}


@contextlib.contextmanager
def child(command, variables, **options):
    command = list(map(str, command))
    with subprocess.Popen(command, env=_INHERITED | variables, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            # Those that lead a group of their own would outlive it, if it ended without stopping them.
            descendants = psutil.Process(process.pid).children(True) if process.poll() is None else []
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # It leads its own group: this ends stray workers.
            for descendant in descendants:
                with contextlib.suppress(psutil.NoSuchProcess):
                    descendant.kill()
