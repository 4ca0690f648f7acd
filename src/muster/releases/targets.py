"""Pure: the Placement that a release's targets become, and whether a cluster can be reached."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence

from muster.api import placement as api
from muster.api.cluster import AVAILABLE, UNAVAILABLE_TAINT, UNREACHABLE_TAINT, ManagedCluster
from muster.api.conditions import find
from muster.api.meta import LabelSelector
from muster.api.placement import PlacementSpec, Toleration
from muster.api.release import Targets
from muster.api.times import duration
from muster.errors import MusterError
from muster.kube.selectors import matcher
from muster.manifests.compare import digest
from muster.works.reports import transition_time

UNREACHABLE_TAINTS = UNREACHABLE_TAINT, UNAVAILABLE_TAINT
NAMES_PER_EXPRESSION = 120  # An expression may have 10,000 characters.


def why_unreachable(cluster: ManagedCluster) -> str:
    """Why nothing can be expected of the cluster now. Empty if it is reachable."""
    if not cluster.takes_work:
        return "the hub does not accept it"
    available = find(cluster.status.conditions, AVAILABLE)
    return (available.message or "it is not available") if available and available.status != "True" else ""


def availability_changed(cluster: ManagedCluster) -> float:
    available = find(cluster.status.conditions, AVAILABLE)
    return (available and transition_time(available)) or 0


def targets_hash(targets: Targets) -> str:
    """Equal for targets that mean the same set of clusters, however many of those are selected."""
    return digest(sorted(targets.clusters), targets.selector, targets.placement)[:12]


def check(targets: Targets) -> None:
    if targets.placement and (targets.clusters or targets.selector or targets.count):
        raise MusterError("a placement cannot go with clusters, a selector or a count")
    if targets.spread and not targets.count:
        raise MusterError("spread needs a count of clusters")
    if targets.failover_after and not (targets.count or targets.placement):
        raise MusterError("failover needs a count or a placement, or there is no cluster to move to")


def admits(targets: Targets) -> Callable[[ManagedCluster], bool]:
    """The part of the selection that needs no scheduler, whose decisions can lag behind an edit."""
    named, excluded = set(targets.clusters), set(targets.exclude)
    matches = matcher(targets.selector or LabelSelector())
    return lambda cluster: (
        (not named or cluster.name in named)
        and cluster.name not in excluded
        and matches(cluster.metadata.labels)
    )


def placement_spec(
    targets: Targets, clusters: Iterable[ManagedCluster], holders: Collection[str]
) -> PlacementSpec:
    excluded = set(targets.exclude)
    if targets.count:  # Tolerating an outage is for the clusters that have the release, not for new picks.
        excluded |= {c.name for c in clusters if c.name not in holders and why_unreachable(c)}
    exclusions = [f"!({test})" for test in _name_tests(sorted(excluded))]
    predicates = [
        api.Predicate(api.ClusterSelector(targets.selector, None, api.CelSelector(tests) if tests else None))
        for tests in [[test, *exclusions] for test in _name_tests(sorted(targets.clusters))] or [exclusions]
        if tests or targets.selector
    ]
    if not targets.count:  # With nowhere to move to, no taint is a reason to delete anything.
        return PlacementSpec(
            predicates=predicates,
            tolerations=[Toleration(operator="Exists")],
            prioritizer_policy=api.PrioritizerPolicy("Exact"),
        )
    seconds = round(duration(targets.failover_after)) if targets.failover_after else None
    # Steady outweighs the whole range of Balance, so other placements never make the release move.
    weights = [
        api.Prioritizer(api.ScoreCoordinate(built_in=x), w) for x, w in (("Steady", 3), ("Balance", 1))
    ]
    return PlacementSpec(
        number_of_clusters=targets.count,
        predicates=predicates,
        tolerations=[Toleration(key, "Exists", toleration_seconds=seconds) for key in UNREACHABLE_TAINTS],
        prioritizer_policy=api.PrioritizerPolicy("Exact", weights),
        spread_policy=api.SpreadPolicy(
            [api.SpreadConstraint(targets.spread, "Label")] if targets.spread else []
        ),
    )


def _name_tests(names: Sequence[str]) -> list[str]:
    return [
        f"managedCluster.metadata.name in {json.dumps(names[at : at + NAMES_PER_EXPRESSION])}"
        for at in range(0, len(names), NAMES_PER_EXPRESSION)
    ]
