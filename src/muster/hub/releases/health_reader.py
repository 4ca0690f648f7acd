"""Judges a release's works, and reads one whole only where its summary cannot tell."""

from collections.abc import Container
from dataclasses import dataclass, replace

from muster import clock
from muster.api.work import WorkSummary
from muster.kube.client import Client
from muster.releases.stamps import Stamp
from muster.rollout.engine import RolloutState
from muster.works.health import UNREPORTED, Expected, WorkHealth, judge, summary_suffices
from muster.works.piece_reader import find_whole

# A report on a work that was written this long before the hub started has settled while the hub was down.
OLD_SECONDS = 60


@dataclass(slots=True)
class _Reading:
    version: str
    generation: int
    health: WorkHealth
    since: float


class HealthReader:
    """What it remembers only saves requests, or delays a conclusion."""

    def __init__(self, client: Client) -> None:
        self.recheck: float | None = None  # Seconds until a result has settled.
        self._client, self._started = client, clock.now()
        self._readings: dict[str, _Reading] = {}
        self._unreported: set[str] = set()

    def health(self, work: WorkSummary, expected: Expected) -> WorkHealth | None:
        """None if the work has to be read first."""
        if summary_suffices(work, expected):
            health = judge(work, expected)
            self._readings.pop(work.key, None)
            (self._unreported.add if health is UNREPORTED else self._unreported.discard)(work.key)
            return health
        reading = self._readings.get(work.key)
        if reading is None or reading.version != work.metadata.resource_version:
            return None
        health, left = reading.health, reading.since + reading.health.settle - clock.now()
        if left <= 0:
            return health
        self.recheck = min(left, self.recheck or left)
        return replace(
            health, state=RolloutState.PROGRESSING, message=health.message or "its health is being confirmed"
        )

    async def read(self, work: WorkSummary, stamp: Stamp, expected: Expected) -> None:
        live = await find_whole(self._client, work.name, work.metadata.namespace)
        if live is None or live.metadata.generation != work.metadata.generation:
            return  # The watch is about to tell.
        health, last, since = judge(live, expected), self._readings.get(work.key), clock.now()
        if last and (last.generation, last.health.state) == (work.metadata.generation, health.state):
            since = last.since
        elif not last and work.key not in self._unreported and stamp.written < self._started - OLD_SECONDS:
            since = 0
        self._unreported.discard(work.key)
        self._readings[work.key] = _Reading(
            work.metadata.resource_version, work.metadata.generation, health, since
        )

    def keep_only(self, clusters: Container[str]) -> None:
        self._readings = {key: x for key, x in self._readings.items() if key.partition("/")[0] in clusters}
        self._unreported = {key for key in self._unreported if key.partition("/")[0] in clusters}
