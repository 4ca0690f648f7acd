"""Pure: counts works by their conditions, as OCM does for a replica set. `health.judge` is what decides a rollout."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from muster.api.work import APPLIED, AVAILABLE, DEGRADED, PROGRESSING
from muster.works.reports import AnyWork, true_conditions


class WorkCounts(NamedTuple):
    total: int
    applied: int
    available: int
    progressing: int
    degraded: int

    @property
    def all_healthy(self) -> bool:
        return self.available == self.total > 0 and not self.progressing and not self.degraded

    @property
    def only_progressing(self) -> bool:
        return self.progressing > 0 and not self.degraded


def count_works(works: Sequence[AnyWork]) -> WorkCounts:
    counts = Counter(type for work in works for type in true_conditions(work))
    return WorkCounts(len(works), counts[APPLIED], counts[AVAILABLE], counts[PROGRESSING], counts[DEGRADED])
