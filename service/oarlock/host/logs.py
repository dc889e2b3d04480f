"""Log lines, readable or JSON. Either way a record is one line, whatever a caller put in it."""

import logging
import os
import sys
import threading
from datetime import UTC, datetime
from json import dumps
from queue import Full, Queue

_MOST_UNWRITTEN_LINES = 400
_LAST_LINES_SECONDS = 1
_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}
_ESCAPES |= {0x2028: "\\u2028", 0x2029: "\\u2029"}


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot forge a line or steer a terminal."""
    return text.translate(_ESCAPES)


def without_message(error: BaseException) -> BaseException:
    """A stand-in for the log, with the same traceback. An exception's message may quote a request's data."""
    return Exception(f"{type(error).__name__}, whose message is left out").with_traceback(error.__traceback__)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        fields = "".join(f" {key}={value}" for key, value in getattr(record, "fields", {}).items())
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{time} {record.levelname:<7} {printable(record.message + fields)}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return dumps(line)


class _NeverBlocking(logging.Handler):
    """A thread writes the lines. Where their reader stalls, lines are dropped and requests go on."""

    dropped = 0

    def __init__(self) -> None:
        super().__init__()
        self._lines: Queue[bytes] = Queue(_MOST_UNWRITTEN_LINES)
        threading.Thread(target=self._write, name="oarlock-log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._lines.put_nowait(f"{self.format(record)}\n".encode(sys.stderr.encoding, "backslashreplace"))
        except Full:
            _NeverBlocking.dropped += 1
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Called at exit."""
        with self._lines.all_tasks_done:
            self._lines.all_tasks_done.wait_for(lambda: not self._lines.unfinished_tasks, _LAST_LINES_SECONDS)

    def _write(self) -> None:
        # Not through sys.stderr, whose lock a stalled thread would hold while the interpreter exits.
        while line := self._lines.get():
            try:
                while line:
                    line = line[os.write(2, line) :]
            except OSError:
                _NeverBlocking.dropped += 1
            self._lines.task_done()


def dropped_lines() -> int:
    return _NeverBlocking.dropped


def configure_logs(log_format: str, level: str, may_drop: bool = False) -> None:
    """A record's `fields`, given as `extra={"fields": {...}}`, become keys of its JSON line."""
    handler = _NeverBlocking() if may_drop else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("oarlock").setLevel(level.upper())
    logging.captureWarnings(True)
