import msgspec
import pytest

from muster.api import cluster as names
from muster.api.addon import AddOnSpec, ManagedClusterAddOn
from muster.api.cluster import CLEANUP_PRIORITY, ManagedCluster, ManagedClusterSet
from muster.api.meta import Object, ObjectMeta
from muster.hub.registration import desired_state
from muster.hub.registration.removal import first_wave

NOW, EARLIER = "2026-01-02T00:00:00Z", "2026-01-01T00:00:00Z"
UNREACHABLE, UNAVAILABLE = names.UNREACHABLE_TAINT, names.UNAVAILABLE_TAINT


def cluster(available=None, taints=(), labels=None, **status):
    conditions = (
        [{"type": names.AVAILABLE, "status": available, "reason": "R", "message": ""}] if available else []
    )
    body = {
        "metadata": {"name": "c", "labels": labels or {}},
        "spec": {"taints": [{"effect": "NoSelect", "timeAdded": EARLIER} | taint for taint in taints]},
        "status": {"conditions": conditions, **status},
    }
    return msgspec.convert(body, ManagedCluster)


@pytest.mark.parametrize(
    ("available", "before", "after"),
    [
        (None, [], [(UNREACHABLE, NOW)]),
        ("Unknown", [{"key": UNREACHABLE}], [(UNREACHABLE, EARLIER)]),
        ("False", [{"key": UNREACHABLE}], [(UNAVAILABLE, NOW)]),
        ("True", [{"key": UNAVAILABLE}, {"key": "own"}], [("own", EARLIER)]),
        ("True", [{"key": UNREACHABLE, "value": "by-hand"}], [(UNREACHABLE, EARLIER)]),
        ("True", [{"key": "own", "timeAdded": None}], [("own", NOW)]),
    ],
)
def test_taints_follow_availability(available, before, after):
    assert [
        (taint.key, taint.time_added) for taint in desired_state.taints(cluster(available, before), NOW)
    ] == after


def test_stale_addon_labels_are_removed_and_an_overlong_name_gets_none():
    addons = [ManagedClusterAddOn(ObjectMeta(name), AddOnSpec()) for name in ("new", "x" * 58)]
    labels = desired_state.labels(
        cluster("True", labels={f"{desired_state.ADDON_LABEL_PREFIX}old": "available", "env": "a"}), addons
    )
    assert labels == {
        "env": "a",
        names.SET_LABEL: "default",
        f"{desired_state.ADDON_LABEL_PREFIX}new": "unreachable",
    }


def test_a_set_with_a_mistyped_selector_keeps_the_namespaces_that_it_had():
    selector = {
        "selectorType": "LabelSelector",
        "labelSelector": {"matchExpressions": [{"key": "a", "operator": "?"}]},
    }
    spec = {"clusterSelector": selector, "managedNamespaces": [{"name": "new"}]}
    broken = msgspec.convert({"metadata": {"name": "s"}, "spec": spec}, ManagedClusterSet)
    member = cluster(
        managedNamespaces=[{"clusterSet": "s", "name": "old"}, {"clusterSet": "gone", "name": "x"}]
    )
    assert [entry.name for entry in desired_state.managed_namespaces(member, [broken])] == ["old"]


def test_an_invalid_cleanup_priority_counts_as_zero():
    texts = ["", "0", "5", "100", "101", "-1", "high", "²"]
    objects = [Object(ObjectMeta(text, annotations={CLEANUP_PRIORITY: text})) for text in texts]
    assert [obj.name for obj in first_wave(objects)] == ["", "0", "101", "-1", "high", "²"]
    assert [obj.name for obj in first_wave(objects[2:4])] == ["5"]
