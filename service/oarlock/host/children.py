"""How every child process is started, what it does first, and how it ended."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from oarlock.host.allocator import child_tunables

_PR_SET_PDEATHSIG = 1
_SECRETS = ("OARLOCK_API_KEY", "OARLOCK_ADMIN_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def start_child(
    module: str,
    arguments: Sequence[str],
    threads: int,
    descriptors: Sequence[int] = (),
    variables: Mapping[str, str] = {},
    own_session: bool = True,
) -> subprocess.Popen[bytes]:
    """Fresh, never forked. The module's first step is `begin_as_child`. All that it prints is on `stdout`.

    In its `own_session` it gets no Ctrl-C, which is for the parent, who first finishes its requests.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _SECRETS}
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "GLIBC_TUNABLES": child_tunables(inherited.get("GLIBC_TUNABLES")),
        "ORT_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": str(threads),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(os.getpid()), *arguments],
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=descriptors,
        env={**inherited, **own, **variables},
        start_new_session=own_session,
    )


def begin_as_child() -> list[str]:
    """Returns the arguments that it was started with."""
    parent, *arguments = sys.argv[1:]
    if sys.platform == "linux":
        # A child in the middle of its work would not notice that its parent has gone.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # Short of memory, the kernel should take a child, which restarts, and not the front.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != int(parent):
        sys.exit()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash loop must not fill the disk.
    return arguments


def how_it_ended(status: int) -> str:
    """Such as "was killed by SIGSEGV"."""
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
    return f"was killed by {name}{', perhaps for lack of memory' if status == -signal.SIGKILL else ''}"
