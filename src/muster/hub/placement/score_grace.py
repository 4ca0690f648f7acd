"""Gives add-ons time to renew their scores after the hub's API server has been unreachable.

While the API server is down nobody can renew a score, so all of them may have expired when it returns. That says
nothing about the clusters, and must evict none.
"""

from collections.abc import Iterable

from muster import clock
from muster.api.meta import object_key
from muster.api.placement import AddOnPlacementScore
from muster.runtime.informer import Informer
from muster.scheduling.facts import PlacementFacts

GRACE_SECONDS = 60
RECHECK_SECONDS = 1  # While the watch is down.


class ScoreGrace:
    def __init__(self, scores: Informer[AddOnPlacementScore]) -> None:
        self._scores = scores
        # For each score, the start of the unbroken watch during which it was last written.
        self._written_during: dict[str, float | None] = {}
        scores.listen(self._score_changed)

    def remaining(self, facts: PlacementFacts, clusters: Iterable[str]) -> float:
        """The seconds to wait before expired scores may evict any of these clusters."""
        watching_since = self._scores.unbroken_since
        expired = [
            object_key(name, cluster)
            for cluster in clusters
            if cluster in facts.candidates
            for name, scores in facts.candidates[cluster].scores.items()
            if facts.now > scores.valid_until
        ]
        if watching_since is None:
            return RECHECK_SECONDS if expired else 0
        if all(self._written_during.get(key) == watching_since for key in expired):
            return 0
        return max(watching_since + GRACE_SECONDS - clock.monotonic(), 0)

    def _score_changed(self, old: AddOnPlacementScore | None, new: AddOnPlacementScore | None) -> None:
        if new:
            self._written_during[new.key] = self._scores.unbroken_since
        elif old:
            del self._written_during[old.key]
