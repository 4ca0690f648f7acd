"""What a reflector knows of how steadily it has been watching: its gaps, and how long a connection may be idle."""

import random
from collections import deque

from muster import clock

# A watch that is resumed within this time has only been delayed. One that takes longer was in an outage.
RESUME_SECONDS = 10
MAX_GAPS = 32
IDLE_LIMIT_MEMORY_SECONDS = 3600  # Then it is measured again, since a balancer can be reconfigured.


class Continuity:
    """The times, on `clock.monotonic()`, during which changes were being received."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._interrupted_at: float | None = None
        self._gaps: deque[tuple[float, float]] = deque(maxlen=MAX_GAPS)  # Each one's end and length.

    @property
    def unbroken_since(self) -> float | None:
        """None during a gap."""
        if self._interrupted_at is not None and clock.monotonic() - self._interrupted_at > RESUME_SECONDS:
            return None
        return self._since

    def steady_since(self, tolerance: float) -> float | None:
        """The time since which the gaps add up to no more than `tolerance` seconds. None during a gap."""
        if self.unbroken_since is None:
            return None
        for end, length in reversed(self._gaps):
            if (tolerance := tolerance - length) < 0:
                return end
        return self._gaps[0][0]

    def interrupt(self, seconds_ago: float = 0) -> None:
        """The watch has ended early. That is a gap only if it cannot be resumed soon."""
        if self._interrupted_at is None:
            self._interrupted_at = clock.monotonic() - seconds_ago

    def break_off(self, seconds_ago: float = 0) -> None:
        self.interrupt(seconds_ago)
        self._since = None

    def resume(self) -> None:
        if self.unbroken_since is None:
            self._since = now = clock.monotonic()
            self._gaps.append((now, 0 if self._interrupted_at is None else now - self._interrupted_at))
        self._interrupted_at = None


class IdleLimit:
    """Learns after how long a load balancer cuts an idle connection, so that watches can end sooner.

    A watch that the server ends keeps its connection, and first gets a bookmark. Without bookmarks, a watch of a
    few quiet objects of a busy resource falls out of the server's history, and has to list again.
    """

    def __init__(self) -> None:
        self._last_silence = self._seconds = self._expires = 0.0

    def record_cut(self, silence: float) -> None:
        """One cut can be an accident. Two in a row after the same silence are a timeout."""
        if silence >= 1 and abs(silence - self._last_silence) <= 0.5 + silence / 10:
            self._seconds = min(silence, self._last_silence)
            self._expires = clock.monotonic() + IDLE_LIMIT_MEMORY_SECONDS
        self._last_silence = silence

    def shorten(self, watch_seconds: int) -> int:
        if clock.monotonic() >= self._expires:
            return watch_seconds
        return max(1, min(watch_seconds, int(self._seconds * random.uniform(0.65, 0.85))))
