"""Which clusters start when Placements overlap."""

import msgspec

from muster.api.replicaset import PLACEMENT_NAME_LABEL, PlacementRef
from muster.api.work import WorkSummary
from muster.hub.replicasets.plan import TargetCluster, make_plan
from muster.rollout.engine import ClusterRolloutState, RolloutGroup, RolloutState
from muster.scheduling.selection import PlacementSelection, SelectionProblem
from tests.hub.replicasets.fleet import progressive


def starts(first, **targets):
    """With a staged placement first, and then one that takes a, b and c at once."""
    refs = msgspec.convert([progressive("first", maxConcurrency=1), {"name": "rest"}], list[PlacementRef])
    targets = {name: TargetCluster(ClusterRolloutState(RolloutState.NEW)) for name in "abc"} | targets
    return make_plan(
        refs, [first, PlacementSelection("rest", [RolloutGroup(0, "", "abc")])], targets, 0
    ).start


def test_a_later_placement_does_not_start_a_cluster_of_an_earlier_one():
    assert starts(PlacementSelection("first", [RolloutGroup(0, "", "ab")])) == ["a", "c"]


def test_a_later_placement_does_not_start_a_cluster_of_a_missing_earlier_one():
    old = msgspec.convert({"metadata": {"labels": {PLACEMENT_NAME_LABEL: "first"}}}, WorkSummary)
    assert starts(
        PlacementSelection("first", doubt=SelectionProblem.MISSING),
        a=TargetCluster(ClusterRolloutState(RolloutState.NEW), old),
    ) == [
        "b",
        "c",
    ]
