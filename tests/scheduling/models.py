"""Builds clusters, fleets and placements, to schedule without a server."""

from dataclasses import replace

import msgspec

from muster.api.cluster import SET_LABEL, ManagedCluster, ManagedClusterSet, ManagedClusterSetBinding
from muster.api.placement import AddOnPlacementScore, Placement
from muster.api.times import timestamp
from muster.scheduling.facts import facts_for
from muster.scheduling.filters import ClusterFilter
from muster.scheduling.fleet import FleetView, cache_of
from muster.scheduling.groups import ClusterGroup, PlacementChoice
from muster.scheduling.rules import compile_rules
from muster.scheduling.scheduler import schedule
from muster.scheduling.usage import ClusterUsage

NOW = 1_800_000_000


def cluster(name, *, taints=(), claims=None, status=None, metadata=None, **labels):
    claimed = [{"name": key, "value": value} for key, value in (claims or {}).items()]
    body = {
        "metadata": {"name": name, "labels": {SET_LABEL: "main"} | labels, **(metadata or {})},
        "spec": {"taints": list(taints)},
        "status": {"clusterClaims": claimed, **(status or {})},
    }
    return msgspec.convert(body, ManagedCluster)


def score(name, value, until=None):
    status = {"scores": [{"name": "free", "value": value}], "validUntil": until and timestamp(until)}
    return msgspec.convert(
        {"metadata": {"name": "load", "namespace": name}, "status": status}, AddOnPlacementScore
    )


def fleet_of(clusters, scores=(), sets=None, bound=("main",)):
    """`sets` maps a name to its clusterSelector."""
    made = [
        msgspec.convert(
            {"metadata": {"name": name}, "spec": {"clusterSelector": selector}}, ManagedClusterSet
        )
        for name, selector in ({"main": {}} if sets is None else sets).items()
    ]
    bindings = [
        msgspec.convert({"metadata": {"name": name, "namespace": "ns"}}, ManagedClusterSetBinding)
        for name in bound
    ]
    return FleetView(cache_of(clusters), cache_of(made), cache_of(bindings), cache_of(scores))


def placement_of(spec, accepted=True):
    checked = {"type": "PlacementMisconfigured", "status": "False", "reason": "Ok", "message": ""}
    status = {"conditions": [checked | {"observedGeneration": 2 if accepted else 1}]}
    metadata = {"name": "p", "namespace": "ns", "generation": 2}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Placement)


def facts_of(fleet, previous="", usage=None, now=NOW, accepted=True, **spec):
    if not isinstance(fleet, FleetView):
        fleet = fleet_of(fleet)
    if not isinstance(previous, PlacementChoice):
        previous = PlacementChoice((ClusterGroup("", tuple(previous)),), dict.fromkeys(previous))
    facts = facts_for(placement_of(spec, accepted), fleet, ClusterUsage(cache_of([])), now, previous)
    return replace(facts, usage=usage or {})


def run(facts):
    return schedule(ClusterFilter(compile_rules(facts.placement.spec)), facts)


def scheduled(fleet, **options):
    return run(facts_of(fleet, **options))


def chosen(fleet, **options):
    return "".join(sorted(scheduled(fleet, **options).choice.scores))
