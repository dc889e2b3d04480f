"""The first step of every worker."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from oarlock.host.allocator import reuse_freed_memory
from oarlock.host.children import begin_as_child
from oarlock.workers.frames import Front
from oarlock.workers.inbox import Inbox


@contextmanager
def connect() -> Iterator[Front]:
    """The socket to the front. The block ends quietly when the front closes it."""
    descriptor, *shared = map(int, begin_as_child())
    reuse_freed_memory()
    with socket.socket(fileno=descriptor) as connection, suppress(ConnectionError, EOFError):
        connection.set_inheritable(False)
        yield Front(connection, Inbox(*shared) if shared else None)
