"""Log lines, readable or JSON. Either way a record is one line, whatever a caller put in it."""

import logging
import sys
from datetime import UTC, datetime
from json import dumps

_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}
_ESCAPES |= {0x2028: "\\u2028", 0x2029: "\\u2029"}


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot forge a line or steer a terminal."""
    return text.translate(_ESCAPES)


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


def configure_logs(log_format: str, level: str) -> None:
    """A record's `fields`, given as `extra={"fields": {...}}`, become keys of its JSON line."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("oarlock").setLevel(level.upper())
    logging.captureWarnings(True)
