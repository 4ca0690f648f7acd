"""Comparing and normalizing manifests, and the Update strategy."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.manifests.compare import first_difference, format_location, overlay
from muster.manifests.managed_fields import managers_of, transferred_to_applier
from muster.manifests.manifest import ManifestError
from muster.manifests.prepare import normalized
from muster.manifests.update_strategy import update_body

RBAC, ADMISSION = "rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
maps = st.recursive(
    st.integers(0, 2), lambda inner: st.dictionaries(st.sampled_from("abc"), inner), max_leaves=8
)


def obj(kind, api_version="v1", metadata=None, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", **(metadata or {})}, **fields}


@pytest.mark.parametrize(
    ("desired", "live", "where"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, None),
        ({"a": [], "b": "", "c": None}, {"c": 1}, None),
        ({"a": [{"b": 1}]}, {"a": [{"b": 2}]}, ".a[0].b"),
        ({"a": [1]}, {"a": [1, 2]}, ".a"),
        ({"a": 0}, {"a": 3}, ".a"),
    ],
)
def test_first_difference(desired, live, where):
    found = first_difference(desired, live)
    assert (found and format_location(found)) == where


@given(maps, maps)
def test_an_overlay_contains_the_desired_value_and_is_stable(live, desired):
    result = overlay(live, desired)
    assert first_difference(desired, result) is None
    assert overlay(result, desired) == result


def test_an_exported_manifest_loses_what_only_a_server_sets():
    exported = obj(
        "Pod", metadata={"uid": "u", "resourceVersion": "1"}, spec={"t": {"creationTimestamp": None}}
    )
    assert normalized(exported) == obj("Pod", spec={"t": {}})


def test_string_data_is_folded_in_unless_it_contradicts():
    assert normalized(obj("Secret", stringData={"a": "b"}, data={"c": "ZA=="}))["data"] == {
        "a": "Yg==",
        "c": "ZA==",
    }
    with pytest.raises(ManifestError, match=r"data\.a and stringData\.a differ"):
        normalized(obj("Secret", stringData={"a": "b"}, data={"a": "ZA=="}))
    with pytest.raises(ManifestError, match="quotes"):
        normalized(obj("Secret", stringData={"port": 80}))


@pytest.mark.parametrize(
    ("manifest", "live", "expected"),
    [
        (
            obj("ConfigMap", data={"a": "1"}),
            obj("ConfigMap", data={"b": "2"}),
            obj("ConfigMap", data={"a": "1"}),
        ),
        (obj("ServiceAccount"), obj("ServiceAccount", secrets=[{"name": "s"}]), "live"),
        (
            obj("PersistentVolumeClaim", spec={"resources": {"size": 2}}),
            obj("PersistentVolumeClaim", spec={"resources": {"size": 1}, "volumeName": "pv"}),
            obj("PersistentVolumeClaim", spec={"resources": {"size": 2}, "volumeName": "pv"}),
        ),
        (
            obj("Secret", type="kubernetes.io/service-account-token", data={"a": "MQ=="}),
            obj("Secret", type="kubernetes.io/service-account-token", data={"a": "MQ==", "token": "dA=="}),
            "live",
        ),
        (
            obj("ClusterRole", RBAC, aggregationRule={"s": 1}, rules=[]),
            obj("ClusterRole", RBAC, aggregationRule={"s": 1}, rules=[{"verbs": ["get"]}]),
            "live",
        ),
        (
            obj("Hooks", ADMISSION, webhooks=[{"name": name, "clientConfig": {}} for name in "ba"]),
            obj(
                "Hooks",
                ADMISSION,
                webhooks=[{"name": name, "clientConfig": {"caBundle": name}} for name in "ab"],
            ),
            obj(
                "Hooks",
                ADMISSION,
                webhooks=[{"name": name, "clientConfig": {"caBundle": name}} for name in "ba"],
            ),
        ),
        (
            obj("StorageClass", "storage.k8s.io/v1", {"annotations": {DEFAULT_CLASS: "true"}}),
            obj("StorageClass", "storage.k8s.io/v1", {"annotations": {DEFAULT_CLASS: "false"}}),
            "live",
        ),
    ],
)
def test_what_an_update_keeps(manifest, live, expected):
    assert update_body(manifest, live, "work-agent") == (live if expected == "live" else expected)


def entry(manager, operation, fields, **more):
    return {"manager": manager, "operation": operation, "fieldsV1": fields, **more}


def test_managers_are_found_inside_lists_and_whole_values():
    entries = [
        entry("a", "Apply", {"f:items": {'k:{"name":"two"}': {"f:image": {}}}}),
        entry("b", "Update", {"f:selector": {}}),
    ]
    items = [{"name": "one", "image": "i"}, {"name": "two", "image": "i"}]
    live = obj("K", metadata={"managedFields": entries}, items=items, selector={"app": "x"})
    places = [("items", 0, "image"), ("items", 1, "image"), ("selector", "app"), ("absent",)]
    assert [managers_of(live, place) for place in places] == [[], ["a"], ["b"], []]


def test_only_our_own_updates_are_transferred():
    others = [entry("other", "Update", {"f:c": {}}), entry("us", "Update", {"f:s": {}}, subresource="status")]
    ours = [entry("us", "Update", {"f:a": {}}), entry("applier", "Apply", {"f:b": {}})]
    live = obj("K", metadata={"managedFields": ours + others})
    assert transferred_to_applier(live, "us", "applier") == [
        entry("applier", "Apply", {"f:a": {}, "f:b": {}}),
        *others,
    ]
    assert transferred_to_applier(obj("K", metadata={"managedFields": others}), "us", "applier") is None
