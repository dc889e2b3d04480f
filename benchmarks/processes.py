"""Child processes that end with the block that started them."""

import contextlib
import os
import signal
import subprocess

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
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # It leads its own group: this ends stray workers.
