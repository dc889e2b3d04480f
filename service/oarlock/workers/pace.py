"""How long an instance's runs take: whether one has hung, and how much of the machine the model needs."""

from time import monotonic

_LEAST_HUNG_SECONDS = 2
_TIMES_THE_SLOWEST = 10
_SLOW_CPU_SECONDS = 0.05
_BUSY_SHARE, _BUSY_WINDOW_SECONDS = 0.3, 2
_LEAST_LANE_SECONDS, _MOST_LANE_SECONDS = 0.0005, 2
_HEAVY_CPU_SECONDS, _HEAVY_SHARE = 0.005, 0.1


class Pace:
    def __init__(self) -> None:
        self.last_seconds = self._last_cpu_seconds = 0.0
        self.is_demanding = False
        """It has had a slow run or a busy spell, by CPU time, which a crowded machine does not stretch."""
        self._slowest_per_request = 0.0
        self._window_began = monotonic()
        self._cpu_in_window = 0.0
        self._heavy_until = 0.0

    def observe(self, requests: int, seconds: float, cpu_seconds: float) -> None:
        self.last_seconds, self._last_cpu_seconds = seconds, cpu_seconds
        # On one thread, a run takes as long as its CPU time.
        self._slowest_per_request = max(self._slowest_per_request, max(seconds, cpu_seconds) / requests)
        if (now := monotonic()) - self._window_began > _BUSY_WINDOW_SECONDS:
            self._window_began, self._cpu_in_window = now, 0.0
        self._cpu_in_window += cpu_seconds
        if cpu_seconds > _SLOW_CPU_SECONDS or self._cpu_in_window > _BUSY_SHARE * _BUSY_WINDOW_SECONDS:
            self.is_demanding = True
        if cpu_seconds > _HEAVY_CPU_SECONDS and self._cpu_in_window > _HEAVY_SHARE * _BUSY_WINDOW_SECONDS:
            self._heavy_until = now + _BUSY_WINDOW_SECONDS

    def is_heavy(self) -> bool:
        """Whether it has just been busy with runs long enough to be worth taking turns at the CPUs."""
        return monotonic() < self._heavy_until

    def suits_one_thread(self) -> bool:
        """A shorter run is not worth handing to a thread, and a longer one would keep its caller waiting."""
        return _LEAST_LANE_SECONDS < self._last_cpu_seconds < _MOST_LANE_SECONDS

    def is_hung(self, requests: int, seconds: float) -> bool:
        """Whether a run has lasted far longer than any before it."""
        return seconds > max(_LEAST_HUNG_SECONDS, _TIMES_THE_SLOWEST * self._slowest_per_request * requests)
