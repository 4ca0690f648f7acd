"""Pure: remembers runs of helm, so that clusters with equal inputs share one result, unless the chart is random."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from muster.api.query import Lookup
from muster.manifests.compare import digest
from muster.releases.facts import LookupAnswer

# A result is shared once this many runs have given it. Two could agree by chance, as on a random minute.
AGREEING_RUNS = 3
MAX_LOOKUP_SETS = 4  # A chart can look up random names.

Result = TypeVar("Result")
Answers = Mapping[Lookup, LookupAnswer]


@dataclass
class _Runs(Generic[Result]):
    output: str | None  # None once two runs have differed.
    count: int = 0
    result: Result | None = None


class SharedRuns(Generic[Result]):
    """A key stands for all of a run's inputs but the answers to its lookups, which only the run reveals."""

    def __init__(self) -> None:
        self._lookups: dict[Hashable, list[tuple[Lookup, ...]]] = {}
        self._runs: dict[Hashable, _Runs[Result]] = {}

    def find(self, key: Hashable, answers: Answers) -> Result | None:
        for lookups in self._lookups.get(key, ()):
            if (runs := self._runs.get((key, _signature(lookups, answers)))) and runs.result is not None:
                return runs.result
        return None

    def add(
        self, key: Hashable, lookups: tuple[Lookup, ...], answers: Answers, output: str, result: Result
    ) -> None:
        """`output` is a hash of the result."""
        known = self._lookups.setdefault(key, [])
        if lookups not in known and len(known) < MAX_LOOKUP_SETS:
            known.append(lookups)
        runs = self._runs.setdefault((key, _signature(lookups, answers)), _Runs(output))
        runs.count += 1
        if runs.output != output:
            runs.output = runs.result = None
        elif runs.count >= AGREEING_RUNS:
            runs.result = result


def _signature(lookups: Iterable[Lookup], answers: Answers) -> str:
    return digest([(lookup, answers.get(lookup) or LookupAnswer()) for lookup in lookups])
