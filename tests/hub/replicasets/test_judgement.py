"""The pure decisions: a work's health, a selection's doubts, overlapping placements and orphaning."""

import msgspec
import pytest

from muster.api.placement import DISABLE_ANNOTATION, GROUP_INDEX_LABEL, Placement, PlacementDecision
from muster.api.replicaset import PLACEMENT_NAME_LABEL, PlacementRef
from muster.api.work import DeleteOption, WorkSpec, WorkSummary
from muster.hub.replicasets.plan import Target, make_plan
from muster.rollout.engine import Group, Progress, State
from muster.scheduling.selection import Doubt, Selection, read_selection
from muster.works.orphaning import widened
from muster.works.template import Template
from tests.hub.replicasets.fleet import conditions, progressive


def test_a_hash_ignores_spelling():
    def hash_of(text):
        return Template.of(msgspec.json.decode(text, type=WorkSpec)).hash

    plain = hash_of('{"workload":{"manifests":[{"a":1,"b":"<"}]}}')
    assert plain == hash_of('{"manifestConfigs":[],"workload":{"manifests":[{"b":"\\u003c", "a":1}]}}')
    assert plain != hash_of('{"workload":{"manifests":[{"a":2,"b":"<"}]}}')


def placement(generation=1, observed=1, misconfigured=False, annotations=None, **status):
    listed = [{"decisionGroupIndex": 0, "decisions": ["p1", "p2"], "clusterCount": 3}]
    reported = conditions(observed, PlacementMisconfigured=misconfigured)
    status = {"numberOfSelectedClusters": 3, "decisionGroups": listed, "conditions": reported} | status
    metadata = {"generation": generation, "annotations": annotations or {}}
    return msgspec.convert({"metadata": metadata, "spec": {}, "status": status}, Placement)


def page(name, clusters, index="0", **metadata):
    status = {"decisions": [{"clusterName": each, "reason": ""} for each in clusters]}
    metadata |= {"name": name, "labels": {GROUP_INDEX_LABEL: index}}
    return msgspec.convert({"metadata": metadata, "status": status}, PlacementDecision)


PAGES = [page("p1", "ab"), page("p2", "c")]
BY_HAND = {DISABLE_ANNOTATION: "true"}


@pytest.mark.parametrize(
    ("placement", "pages", "doubt"),
    [
        (placement(), PAGES, None),
        (placement(generation=5, observed=0), PAGES, None),
        (None, PAGES, Doubt.MISSING),
        (placement(generation=2), PAGES, Doubt.OUTDATED),
        (placement(misconfigured=True), PAGES, Doubt.MISCONFIGURED),
        (placement(annotations=BY_HAND, generation=2), PAGES, None),
        (placement(annotations=BY_HAND), PAGES[:1], Doubt.UNCONFIRMED),
        (placement(), [], Doubt.INCOMPLETE),
        (placement(), PAGES[:1], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "")], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "b")], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "bc")], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p3", "c")], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "c", "1")], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "c", "x")], Doubt.INCOMPLETE),
        (placement(), [PAGES[0], page("p2", "c", deletionTimestamp="now")], Doubt.INCOMPLETE),
        (placement(numberOfSelectedClusters=4), PAGES, Doubt.INCOMPLETE),
        (placement(numberOfSelectedClusters=0, decisionGroups=[]), [page("p1", "")], Doubt.INCOMPLETE),
        (placement(numberOfSelectedClusters=0, decisionGroups=[]), PAGES, Doubt.INCOMPLETE),
        (placement(decisionGroups=[]), PAGES, Doubt.UNCONFIRMED),
        (
            placement(annotations=BY_HAND, numberOfSelectedClusters=0, decisionGroups=[]),
            PAGES,
            Doubt.UNCONFIRMED,
        ),
    ],
)
def test_doubts(placement, pages, doubt):
    selection = read_selection("p", placement, pages)
    assert (selection.doubt, selection.settled) == (doubt, doubt is None)


def starts(first, **targets):
    """With a staged placement first, and then one that takes a, b and c at once."""
    refs = msgspec.convert([progressive("first", maxConcurrency=1), {"name": "rest"}], list[PlacementRef])
    targets = {name: Target(Progress(State.NEW)) for name in "abc"} | targets
    return make_plan(refs, [first, Selection("rest", [Group(0, "", "abc")])], targets, 0).start


def test_a_later_placement_cannot_hurry_a_cluster_of_an_earlier_one():
    assert starts(Selection("first", [Group(0, "", "ab")])) == ["a", "c"]


def test_nor_can_it_while_the_earlier_one_is_missing():
    old = msgspec.convert({"metadata": {"labels": {PLACEMENT_NAME_LABEL: "first"}}}, WorkSummary)
    assert starts(Selection("first", doubt=Doubt.MISSING), a=Target(Progress(State.NEW), old)) == ["b", "c"]


def option(policy, names=""):
    rules = {"orphaningRules": [{"resource": "secrets", "name": name} for name in names]} if names else None
    return msgspec.convert({"propagationPolicy": policy, "selectivelyOrphans": rules}, DeleteOption)


@pytest.mark.parametrize(
    ("own", "wanted", "result"),
    [
        (None, None, None),
        (None, option("Orphan"), option("Orphan")),
        (option("Orphan"), option("Foreground"), option("Orphan")),
        (option("Orphan"), option("SelectivelyOrphan", "a"), option("Orphan")),
        (option("Foreground", "z"), option("SelectivelyOrphan", "a"), option("SelectivelyOrphan", "a")),
        (
            option("SelectivelyOrphan", "a"),
            option("SelectivelyOrphan", "ab"),
            option("SelectivelyOrphan", "ab"),
        ),
        (
            option("SelectivelyOrphan", "a"),
            option("SelectivelyOrphan", "b"),
            option("SelectivelyOrphan", "ab"),
        ),
    ],
)
def test_orphaning_only_widens(own, wanted, result):
    assert widened(own, wanted) == result
    assert widened(result, wanted) == result
