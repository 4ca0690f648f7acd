"""Prints each cluster's result as it arrives."""

from muster.cli.output import say
from muster.errors import MusterError
from muster.text import listed


class ClusterResults:
    """Counts clusters as they finish. `success` is the word to print for one that did not fail."""

    def __init__(self, total: int, success: str) -> None:
        self.total, self._success = total, success
        self.seen: set[str] = set()
        self._failures: dict[str, MusterError] = {}

    def add(self, cluster: str, failure: MusterError | None) -> None:
        self.seen.add(cluster)
        if failure:
            self._failures[cluster] = failure
        result = f"failed: {failure}" if failure else self._success
        say(f"  [{len(self.seen)}/{self.total}] {cluster}: {result}")

    def conclude(self, problem: str) -> None:
        """Raises if any cluster failed."""
        if self._failures:
            first = self._failures[min(self._failures)]
            raise MusterError(f"{problem} {listed(sorted(self._failures))}: {first}")
