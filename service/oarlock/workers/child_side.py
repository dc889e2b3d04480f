"""The first step of every child process."""

import os
import resource
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oarlock.host.allocator import reuse_freed_memory
from oarlock.host.parent import end_with_parent
from oarlock.workers.frames import Front
from oarlock.workers.inbox import Inbox


@contextmanager
def connect() -> Iterator[Front]:
    """The socket to the front. The block ends quietly when the front closes it."""
    front, descriptor, *shared = map(int, sys.argv[1:])
    end_with_parent()
    if sys.platform == "linux":
        # Short of memory, the kernel should take a child, which restarts, and not the front.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != front:
        sys.exit()
    reuse_freed_memory()
    # A crash loop must not fill the disk.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with socket.socket(fileno=descriptor) as connection, suppress(ConnectionError, EOFError):
        connection.set_inheritable(False)
        yield Front(connection, Inbox(*shared) if shared else None)
