"""Refuses a document that cannot end within its deadline, judged by its own first pages.

A page takes from milliseconds to many seconds, so the pace of other documents says little about this one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from oarlock.errors import Overloaded, TooLarge
from oarlock.serving.terms import Terms

_SAMPLE_ROUNDS = 4
_PATIENT_SHARE = 0.1  # Of the time allowed. Until then, a slow start is not held against a document.


class Forecast:
    def __init__(self, pages: int, at_once: int, call: Terms) -> None:
        self._pages, self._at_once, self._call = pages, at_once, call
        self._sample = min(_SAMPLE_ROUNDS * at_once, pages)
        self._began, self._ended, self._seconds_reading = 0.0, 0, 0.0

    def sample_first(self, pages: list[int]) -> list[int]:
        """With some from all over the document in front, since it may hold scans in one part only."""
        stride = len(pages) // max(self._sample, 1) or 1
        sample = pages[::stride][: self._sample]
        interleaved = [page for start in range(_SAMPLE_ROUNDS) for page in sample[start::_SAMPLE_ROUNDS]]
        return list(dict.fromkeys([*interleaved, *pages])) if stride > 1 else pages

    @contextmanager
    def page(self) -> Iterator[None]:
        """Around the reading of one page."""
        self._began = self._began or monotonic()
        page_began = monotonic()
        yield
        self._ended += 1
        now, call = monotonic(), self._call
        self._seconds_reading += now - page_began
        allowed = call.deadline - call.started
        is_known = self._ended >= self._sample // 2 or now - self._began > allowed * _PATIENT_SHARE
        # The pages under way count as ended, so that the estimate errs low.
        done = self._ended + self._at_once - 1
        each = (now - self._began) / done
        is_late = done < self._pages and now + each * (self._pages - done) > call.deadline
        if is_late and is_known and self._ended <= self._sample and not call.is_probe:
            if self._seconds_reading / self._ended * self._pages / self._at_once < allowed:
                raise Overloaded(
                    "The pages cannot be read in time beside the other requests; try again later."
                )
            raise TooLarge(
                f"Reading {self._pages} pages would take over {each * self._pages:,.1f} s, and the request "
                f"has {allowed * 1000:.6g} ms; ask for fewer with `pages`, or raise `timeout_ms`."
            )
