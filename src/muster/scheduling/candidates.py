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
MAX_AMOUNT = 10**30  # Agents report amounts, and one absurd value must not overflow everyone's scores.


class Aspect(Flag):
    """The parts of a cluster that a change can touch and that a placement can depend on."""

    SELECTION = auto()  # Existence, claims and taints. Labels count one by one: see `relabelled`.
    RESOURCES = auto()
    SCORES = auto()
    OTHER = auto()


class Scores(NamedTuple):
    """The content of one AddOnPlacementScore."""

    values: Mapping[str, int]
    until: float = NEVER


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    name: str
    labels: Mapping[str, str]
    claims: Mapping[str, str]
    resources: Mapping[str, float]
    scores: Mapping[str, Scores]
    source: ManagedCluster

    def json(self) -> Json:
        """The cluster for CEL, with the fields that the model leaves out when they have their defaults."""
        body: Json = msgspec.to_builtins(self.source)
        body["spec"] = {"hubAcceptsClient": False, "leaseDurationSeconds": 60} | body.get("spec", {})
        body["status"] = {"version": {}} | body.get("status", {})
        return body


def candidate(cluster: ManagedCluster, scores: Mapping[str, Scores]) -> Candidate:
    status = cluster.status
    claims = {claim.name: claim.value for claim in status.cluster_claims}
    resources: dict[str, float] = {
        name: amount
        for name in ("cpu", "memory")
        if name in status.capacity and (amount := _amount(status.allocatable.get(name))) is not None
    }
    return Candidate(cluster.name, cluster.metadata.labels, claims, resources, scores, cluster)


def scores_of(score: AddOnPlacementScore) -> Scores:
    until = score.status.valid_until
    return Scores({each.name: each.value for each in score.status.scores}, moment(until) if until else NEVER)


def difference(old: Candidate | None, new: Candidate | None) -> Aspect:
    if old is None or new is None:
        return Aspect.SELECTION
    changed = Aspect(0) if old.source is new.source else Aspect.OTHER
    if (old.claims, old.source.spec.taints) != (new.claims, new.source.spec.taints):
        changed |= Aspect.SELECTION
    if old.resources != new.resources:
        changed |= Aspect.RESOURCES
    if old.scores != new.scores:
        changed |= Aspect.SCORES
    return changed


def relabelled(old: Candidate | None, new: Candidate | None) -> set[str]:
    """The keys of the labels that changed."""
    return {key for key, _ in old.labels.items() ^ new.labels.items()} if old and new else set()


def moment(text: str) -> float:
    """A Unix time. The API server admits a few that Python does not, such as the year 0: long ago."""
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
