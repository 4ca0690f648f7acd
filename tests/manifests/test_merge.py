"""Field sets, the merge on the client, and what a rollback keeps."""

from hypothesis import given
from hypothesis import strategies as st

from muster.manifests.autoscaling import autoscalers_among, replicas_location
from muster.manifests.field_sets import as_tree, field_path, fields_of
from muster.manifests.merge import merged
from muster.manifests.one_way import for_rollback
from muster.manifests.ownership import ownership_of


def widget(entries=(), **spec):
    metadata = {"name": "x"} | ({"managedFields": list(entries)} if entries else {})
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec}


def entry(manager, *paths, **more):
    tree = as_tree(("f:spec", *path) for path in paths)
    return {"manager": manager, "operation": "Update", "fieldsV1": tree, **more}


def item(name):
    return "f:items", f'k:{{"name":"{name}"}}'


def taken_over(live, manifest):
    return merged(live, manifest, ownership_of(live, manifest, "work-agent", take_over=True))["spec"]


@given(st.sets(st.text("abc", min_size=1, max_size=4).map(lambda keys: field_path(*keys))))
def test_a_field_set_survives_the_servers_format(paths):
    assert fields_of([{"fieldsV1": as_tree(paths)}]) == paths


def test_items_of_others_keep_their_places():
    entries = [entry("helm", item("a"), item("c"), item("d")), entry("injector", item("b"))]
    live = widget(entries, items=[{"name": name} for name in "abcd"])
    manifest = widget(items=[{"name": name} for name in "ace"])
    assert [found["name"] for found in taken_over(live, manifest)["items"]] == list("abce")


def test_an_atomic_value_is_replaced_whole_and_an_unowned_one_stays():
    live = widget([entry("helm", ("f:selector",))], selector={"a": "1"}, allocated=7)
    assert taken_over(live, widget(selector={"b": "2"})) == {"selector": {"b": "2"}, "allocated": 7}


def test_a_null_removes_a_persons_value_and_not_a_controllers():
    live = widget([entry("kubectl-edit", ("f:a",)), entry("operator", ("f:b",))], a=1, b=2)
    assert taken_over(live, widget(a=None, b=None)) == {"b": 2}


def test_a_custom_resource_shows_where_its_replicas_are():
    live = widget([entry("scaler", ("f:pool", "f:size"), subresource="scale")])
    assert replicas_location(live) == ("spec", "pool", "size")


def test_a_scaled_object_targets_a_deployment_by_default_and_scales_to_zero():
    scaled = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": "s", "namespace": "n"},
    }
    found = autoscalers_among([scaled | {"spec": {"scaleTargetRef": {"name": "web"}}}, scaled | {"spec": 1}])
    assert found["apps", "Deployment", "n", "web"].controls(current=0, wanted=2)


def test_a_stored_version_keeps_its_conversion_webhook():
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {}}
    spec = {
        "versions": [{"name": "v1"}, {"name": "v2", "storage": True}],
        "conversion": {"strategy": "Webhook"},
    }
    live = crd | {"spec": spec, "status": {"storedVersions": ["v1", "v2"]}}
    body, notes = for_rollback(crd | {"spec": {"versions": [{"name": "v1", "storage": True}]}}, live)
    assert body["spec"]["conversion"] == {"strategy": "Webhook"}
    assert "conversion webhook" in notes[1]
