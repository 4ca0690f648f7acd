"""A cluster as the scheduler sees it: parsed once for each change, and shared by every placement."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import NamedTuple

import msgspec

from muster.api.cluster import ManagedCluster
from muster.api.meta import Json
from muster.api.placement import AddOnPlacementScore
from muster.api.times import unix_time
from muster.formats import quantity

NEVER = math.inf
MAX_AMOUNT = 10**30  # Agents report amounts, and one absurd value must not overflow every cluster's score.


class ClusterAspect(Flag):
    """The parts of a cluster that a change can touch and that a placement can depend on."""

    SELECTION = auto()  # Existence, claims and taints. Labels are compared by key: see `changed_labels`.
    RESOURCES = auto()
    SCORES = auto()
    OTHER = auto()


class ScoreSet(NamedTuple):
    """The content of one AddOnPlacementScore."""

    values: Mapping[str, int]
    valid_until: float = NEVER


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """A ManagedCluster with its AddOnPlacementScores."""

    name: str
    labels: Mapping[str, str]
    claims: Mapping[str, str]
    resources: Mapping[str, float]
    scores: Mapping[str, ScoreSet]
    source: ManagedCluster

    def json(self) -> Json:
        """The cluster for CEL, including the fields that the model omits when they have their defaults."""
        body: Json = msgspec.to_builtins(self.source)
        body["spec"] = {"hubAcceptsClient": False, "leaseDurationSeconds": 60} | body.get("spec", {})
        body["status"] = {"version": {}} | body.get("status", {})
        return body


def candidate_of(cluster: ManagedCluster, scores: Mapping[str, ScoreSet]) -> Candidate:
    status = cluster.status
    claims = {claim.name: claim.value for claim in status.cluster_claims}
    resources: dict[str, float] = {
        name: amount
        for name in ("cpu", "memory")
        if name in status.capacity and (amount := _amount(status.allocatable.get(name))) is not None
    }
    return Candidate(cluster.name, cluster.metadata.labels, claims, resources, scores, cluster)


def score_set_of(source: AddOnPlacementScore) -> ScoreSet:
    values, valid_until = (
        {score.name: score.value for score in source.status.scores},
        source.status.valid_until,
    )
    return ScoreSet(values, unix_time_or_zero(valid_until) if valid_until else NEVER)


def changed_aspects(old: Candidate | None, new: Candidate | None) -> ClusterAspect:
    if old is None or new is None:
        return ClusterAspect.SELECTION
    changed = ClusterAspect(0) if old.source is new.source else ClusterAspect.OTHER
    if (old.claims, old.source.spec.taints) != (new.claims, new.source.spec.taints):
        changed |= ClusterAspect.SELECTION
    if old.resources != new.resources:
        changed |= ClusterAspect.RESOURCES
    if old.scores != new.scores:
        changed |= ClusterAspect.SCORES
    return changed


def changed_labels(old: Candidate | None, new: Candidate | None) -> set[str]:
    """The keys of the labels that changed."""
    return {key for key, _ in old.labels.items() ^ new.labels.items()} if old and new else set()


def unix_time_or_zero(text: str) -> float:
    """Parses a timestamp. The API server accepts a few that Python does not, such as the year 0."""
    try:
        return unix_time(text)
    except ValueError:
        return 0


def _amount(value: int | str | None) -> float | None:
    if value is None:
        return None
    try:
        amount = quantity.parse(value)
    except quantity.QuantityError:
        return None
    return float(amount) if abs(amount) < MAX_AMOUNT else None
