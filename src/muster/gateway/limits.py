"""Keeps one user from taking a replica's memory or bandwidth, or all of a cluster's streams."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from muster import clock
from muster.gateway.reviews import Refusal
from muster.gateway.settings import GatewaySettings
from muster.tunnel.messages import MAX_STREAMS

STREAMS_ON_ONE_CLUSTER = MAX_STREAMS // 4


class Budget:
    """One user's, while they have a stream open."""

    def __init__(self, bytes_per_second: float) -> None:
        self.streams = Counter[str]()  # By cluster.
        self._rate, self._paid_until = bytes_per_second, 0.0

    async def spend(self, size: int) -> None:
        """A second's worth passes without waiting."""
        now = clock.monotonic()
        self._paid_until = max(self._paid_until, now - 1) + size / self._rate
        if self._paid_until > now:
            await clock.sleep(self._paid_until - now)


class Limits:
    def __init__(self, settings: GatewaySettings) -> None:
        self._settings, self._budgets = settings, dict[str, Budget]()

    @contextmanager
    def stream(self, user: str, cluster: str) -> Iterator[Budget]:
        budget = self._budgets.get(user) or Budget(self._settings.user_bytes_per_second)
        if budget.streams.total() >= self._settings.user_streams:
            raise Refusal(429, f"{user} has {self._settings.user_streams} requests open, which is the limit")
        if budget.streams[cluster] >= STREAMS_ON_ONE_CLUSTER:
            raise Refusal(
                429, f"{user} has {STREAMS_ON_ONE_CLUSTER} requests open on {cluster}, which is the limit"
            )
        self._budgets[user] = budget
        budget.streams[cluster] += 1
        try:
            yield budget
        finally:
            budget.streams -= Counter([cluster])
            if not budget.streams:
                del self._budgets[user]
