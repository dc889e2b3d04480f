"""One child process, from the front's side."""

import asyncio
import logging
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import IO, cast

from oarlock.host.children import how_it_ended, start_child
from oarlock.spec.merging import merge
from oarlock.spec.tensors import Tensors
from oarlock.workers.frames import (
    PREFIX,
    Frame,
    Header,
    Pieces,
    is_slow_to_pack,
    is_slow_to_unpack,
    new_buffer,
    pack,
    unpack,
)
from oarlock.workers.inbox import Inbox, Places, new_inbox

log = logging.getLogger(__name__)

_SOCKET_BYTES = 8 << 20  # The kernel caps this at net.core.wmem_max.
_SCRATCH_BYTES = 128 << 10
_READ_BYTES = 512 << 10  # uvloop reads up to 32 times in a row, while every other request waits.
_EXIT_SECONDS = 2


class ChildDied(Exception):
    """The message says how, such as "was killed by SIGSEGV"."""


class Child(asyncio.BufferedProtocol):
    """It runs `module`, whose first step is `child_side.connect()`."""

    def __init__(self, process: subprocess.Popen[bytes], inbox: Inbox | None) -> None:
        self.pid = process.pid
        self.on_frame: Callable[[Frame], None] = lambda frame: None
        self._process = process
        self._inbox = inbox
        self._transport: asyncio.Transport | None = None
        self._disconnected = asyncio.Event()
        self._killed_because: str | None = None
        self._scratch = self._buffer = new_buffer(_SCRATCH_BYTES)
        self._filled = 0
        self._packing: asyncio.Task[None] | None = None
        self._unpacking: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, module: str, label: str, threads: int = 1) -> "Child":
        loop = asyncio.get_running_loop()
        ours, theirs = socket.socketpair()
        with theirs, new_inbox() as (inbox, shared):
            descriptors = [theirs.fileno()] if shared is None else [theirs.fileno(), shared]
            for end in (ours, theirs):
                with suppress(OSError):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            try:
                process = start_child(module, list(map(str, descriptors)), threads, descriptors)
            except OSError as error:
                ours.close()
                raise ChildDied(f"could not be started ({error.strerror})") from None
        child = cls(process, inbox)
        assert process.stdout is not None
        # Not connect_read_pipe: uvloop closes such a pipe twice, and so may close another thread's file.
        loop.add_reader(process.stdout.fileno(), _log_output, process.stdout, label)
        try:
            await loop.create_unix_connection(lambda: child, sock=ours)
        except BaseException:
            process.kill()
            process.wait()
            raise
        return child

    def send(self, header: Header, tensors: Tensors) -> None:
        """A frame for a dead child is dropped, and `ended` reports the death."""
        if self._packing is None and not is_slow_to_pack(tensors):
            self._write(pack(header, tensors))
        else:
            self._packing = asyncio.create_task(self._send_slowly(header, tensors, after=self._packing))

    def send_merged(
        self, header: Header, requests: Sequence[Tensors], unanswered: Iterable[Places | None]
    ) -> Places | None:
        """Send through shared memory where that suits, in a slot that no `unanswered` frame holds.

        Returns where the arrays lie there.
        """
        if self._inbox and (places := self._inbox.put(requests, unanswered)):
            self.send({**header, "shared": places}, {})
            return places
        self.send(header, merge(requests))
        return None

    async def _send_slowly(self, header: Header, tensors: Tensors, after: asyncio.Task[None] | None) -> None:
        if after is not None:
            await after
        with self._killed_on_error():
            self._write(await asyncio.to_thread(pack, header, tensors))
        if self._packing is asyncio.current_task():
            self._packing = None

    async def _receive_slowly(self, body: memoryview, header_size: int) -> None:
        with self._killed_on_error():
            frame = await asyncio.to_thread(unpack, body, header_size)
            if self._transport is not None and not self._transport.is_closing():
                self._transport.resume_reading()
                self.on_frame(frame)

    @contextmanager
    def _killed_on_error(self) -> Iterator[None]:
        """Kill the child on an error: after a lost frame, answers would go to the wrong callers."""
        try:
            yield
        except Exception as error:
            self.kill(f"was killed because a frame could not be passed ({type(error).__name__})")

    def _write(self, pieces: Pieces) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.writelines(pieces)

    def kill(self, because: str | None = None) -> None:
        self._killed_because = self._killed_because or because
        self._process.kill()
        if self._transport is not None:
            self._transport.abort()

    @property
    def connected(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    async def ended(self) -> str:
        """Wait for the child's end, reap it, and say how it ended."""
        await self._disconnected.wait()
        patience = monotonic() + _EXIT_SECONDS
        while (status := self._process.poll()) is None:  # Its socket closes before it can be reaped.
            if monotonic() > patience:
                self._process.kill()
            await asyncio.sleep(0.005)
        return self._killed_because or how_it_ended(status)

    def kill_if_frozen(self) -> None:
        with suppress(OSError):
            if Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()[:1] == [b"T"]:
                self.kill("was killed because a signal had frozen it")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._disconnected.set()
        self._inbox = None
        # The child and its protocol refer to each other, and the front seldom collects cycles.
        self._transport = None

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled : self._filled + _READ_BYTES]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        start = 0
        while self._filled - start >= PREFIX.size:
            header_size, size = PREFIX.unpack_from(self._buffer, start)
            end = start + PREFIX.size + size
            if end > self._filled:
                # The rest is read straight into the memory that the arrays will use.
                if self._buffer is self._scratch:
                    self._move_to(new_buffer(end - start), start)
                return
            body = self._buffer[start + PREFIX.size : end]
            if self._buffer is self._scratch:
                self.on_frame(unpack(memoryview(bytearray(body)), header_size))
            elif self._transport is not None and is_slow_to_unpack(body, header_size):
                self._transport.pause_reading()  # Pause reading, or the next frame would overtake this one.
                self._unpacking = asyncio.create_task(self._receive_slowly(body, header_size))
            else:
                self.on_frame(unpack(body, header_size))
            start = end
        if start == self._filled:
            self._buffer, self._filled = self._scratch, 0
        else:
            self._move_to(self._scratch, start)

    def _move_to(self, buffer: memoryview, start: int) -> None:
        rest = self._buffer[start : self._filled]
        buffer[: len(rest)] = rest
        self._buffer, self._filled = buffer, len(rest)


def _log_output(pipe: IO[bytes], label: str) -> None:
    """What a runtime prints becomes log records, so that JSON logs stay JSON."""
    data = pipe.read(_SCRATCH_BYTES)
    if not data:
        asyncio.get_running_loop().remove_reader(pipe.fileno())
        pipe.close()
    for line in data.decode(errors="replace").splitlines():
        if line.strip():
            log.warning("%s printed: %s", label, line[:2000])
