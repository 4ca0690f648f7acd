"""Time for add-ons to renew their scores after the hub has been away.

While the API server is down nobody can renew a score, so all of them may have expired when it returns. That says
nothing about the clusters, and must evict none.
"""

from collections.abc import Iterable

from muster import clock
from muster.api.meta import object_key
from muster.api.placement import AddOnPlacementScore
from muster.runtime.informer import Informer
from muster.scheduling.scheduler import Facts

GRACE_SECONDS = 60


class ScoreGrace:
    def __init__(self, scores: Informer[AddOnPlacementScore]) -> None:
        self._scores = scores
        self._heard: dict[str, float | None] = {}  # The stretch of watching in which each was last written.
        scores.listen(self._changed)

    def remaining(self, facts: Facts, clusters: Iterable[str]) -> float:
        """The seconds to wait before the expired scores of these clusters may cost any its place."""
        since = self._scores.unbroken_since
        expired = [
            object_key(name, cluster)
            for cluster in clusters
            if cluster in facts.everyone
            for name, scores in facts.everyone[cluster].scores.items()
            if facts.now > scores.until
        ]
        if since is None:
            return 1 if expired else 0
        if all(self._heard.get(key) == since for key in expired):
            return 0
        return max(since + GRACE_SECONDS - clock.monotonic(), 0)

    def _changed(self, old: AddOnPlacementScore | None, new: AddOnPlacementScore | None) -> None:
        if new:
            self._heard[new.key] = self._scores.unbroken_since
        elif old:
            del self._heard[old.key]
