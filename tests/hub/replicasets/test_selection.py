"""When a Placement's decisions are settled enough for a replica set to delete works."""

import msgspec
import pytest

from muster.api.placement import DISABLE_ANNOTATION, GROUP_INDEX_LABEL, Placement, PlacementDecision
from muster.scheduling.selection import SelectionProblem, read_selection
from tests.hub.replicasets.fleet import conditions


def placement(generation=1, observed=1, misconfigured=False, annotations=None, **status):
    listed = [{"decisionGroupIndex": 0, "decisions": ["p1", "p2"], "clusterCount": 3}]
    reported = conditions(observed, PlacementMisconfigured=misconfigured)
    status = {"numberOfSelectedClusters": 3, "decisionGroups": listed, "conditions": reported} | status
    metadata = {"generation": generation, "annotations": annotations or {}}
    return msgspec.convert({"metadata": metadata, "spec": {}, "status": status}, Placement)


def page(name, clusters, index="0", **metadata):
    status = {"decisions": [{"clusterName": cluster, "reason": ""} for cluster in clusters]}
    metadata |= {"name": name, "labels": {GROUP_INDEX_LABEL: index}}
    return msgspec.convert({"metadata": metadata, "status": status}, PlacementDecision)


PAGES = [page("p1", "ab"), page("p2", "c")]
UNSCHEDULED = {DISABLE_ANNOTATION: "true"}


@pytest.mark.parametrize(
    ("placement", "pages", "doubt"),
    [
        (placement(), PAGES, None),
        (placement(generation=5, observed=0), PAGES, None),
        (None, PAGES, SelectionProblem.MISSING),
        (placement(generation=2), PAGES, SelectionProblem.OUTDATED),
        (placement(misconfigured=True), PAGES, SelectionProblem.MISCONFIGURED),
        (placement(annotations=UNSCHEDULED, generation=2), PAGES, None),
        (placement(annotations=UNSCHEDULED), PAGES[:1], SelectionProblem.UNCONFIRMED),
        (placement(), [], SelectionProblem.INCOMPLETE),
        (placement(), PAGES[:1], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "")], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "b")], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "bc")], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p3", "c")], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "c", "1")], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "c", "x")], SelectionProblem.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "c", deletionTimestamp="now")], SelectionProblem.INCOMPLETE),
        (placement(numberOfSelectedClusters=4), PAGES, SelectionProblem.INCOMPLETE),
        (
            placement(numberOfSelectedClusters=0, decisionGroups=[]),
            [page("p1", "")],
            SelectionProblem.INCOMPLETE,
        ),
        (placement(numberOfSelectedClusters=0, decisionGroups=[]), PAGES, SelectionProblem.INCOMPLETE),
        (placement(decisionGroups=[]), PAGES, SelectionProblem.UNCONFIRMED),
        (
            placement(annotations=UNSCHEDULED, numberOfSelectedClusters=0, decisionGroups=[]),
            PAGES,
            SelectionProblem.UNCONFIRMED,
        ),
    ],
)
def test_only_complete_and_current_decisions_are_settled(placement, pages, doubt):
    selection = read_selection("p", placement, pages)
    assert (selection.doubt, selection.settled) == (doubt, doubt is None)
