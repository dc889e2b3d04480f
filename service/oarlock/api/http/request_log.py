"""Request ids, and the log line of an inference request, for every protocol."""

import logging
import os
import re
from itertools import count
from time import monotonic

from oarlock.errors import OarlockError, for_the_log
from oarlock.host.logs import without_message
from oarlock.serving.call import Call

log = logging.getLogger("oarlock.requests")

_ACCEPTED_ID = re.compile(rb"[\x21-\x7e]{1,128}")
_FAILURES_A_SECOND = 100


class RequestLog:
    def __init__(self, every_request: bool) -> None:
        self.every_request = every_request
        self._id_format = os.urandom(6).hex().encode() + b"-%x"
        self._serial = count(1)
        self._second = 0
        self._failures = 0

    def request_id(self, offered: bytes | None) -> bytes:
        """The caller's, where it is safe in a header and a log, or else a new one."""
        return (
            offered if offered and _ACCEPTED_ID.fullmatch(offered) else self._id_format % next(self._serial)
        )

    def record(self, request_id: bytes, route: str, call: Call, error: BaseException | None = None) -> None:
        if error is not None and not self.every_request and self._is_flooded():
            return
        fields = {"request_id": request_id.decode(), "outcome": call.outcome}
        if call.entry is not None:
            fields |= {"model": call.entry.name, "version": call.entry.version}
        if call.grant.name is not None:
            fields["key_name"] = call.grant.name
        extra = {"fields": fields | {"ms": round((monotonic() - call.started) * 1000, 2)}}
        if error is None or call.outcome == "abandoned":
            log.info("%s", route, extra=extra)
        elif isinstance(error, OarlockError):
            log.warning("%s: %s", route, for_the_log(error), extra=extra)
        else:
            log.error("%s failed.", route, exc_info=without_message(error), extra=extra)

    def _is_flooded(self) -> bool:
        """Under overload, a line for each refusal would cost more than the refusals."""
        if self._second != (second := int(monotonic())):
            self._second, self._failures = second, 0
        self._failures += 1
        if self._failures == _FAILURES_A_SECOND + 1:
            log.warning("Further failures in this second are counted in /metrics, and not logged.")
        return self._failures > _FAILURES_A_SECOND
