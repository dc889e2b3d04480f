"""A load that failed for want of disk, memory or descriptors is tried again, less and less often."""

import asyncio
import errno
import logging
import os
import re
from collections import Counter
from collections.abc import Callable

from oarlock.serving.registry.entry import Entry

log = logging.getLogger(__name__)

_LONGEST_SECONDS = 60
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EAGAIN, errno.EFBIG)
# Errors that a retry may mend, known by their wording, since they come from several runtimes and processes.
_PASSING_CAUSE = re.compile(
    "|".join(
        [*map(os.strerror, _SHORTAGES), "MemoryError|bad_alloc|failed to allocate|(out|lack) of memory"]
    ),
    re.IGNORECASE,
)


class Retries:
    def __init__(self, load_again: Callable[[Entry], None]) -> None:
        self._load_again = load_again
        self._failures: Counter[tuple[str, int]] = Counter()

    def note(self, entry: Entry) -> None:
        """Call it whenever an entry has loaded or ended."""
        version = entry.name, entry.number
        if entry.phase == "ready":
            del self._failures[version]
        elif entry.phase == "failed" and _PASSING_CAUSE.search(entry.error or ""):
            seconds = min(2 ** min(self._failures[version], 10), _LONGEST_SECONDS)
            self._failures[version] += 1
            log.info("The cause may pass, so %s version %d is tried again in %d s.", *version, seconds)
            asyncio.get_running_loop().call_later(seconds, self._retry, entry)

    def _retry(self, entry: Entry) -> None:
        if entry.phase == "failed":
            self._load_again(entry)
