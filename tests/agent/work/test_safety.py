"""Edits and rejected writes that must not delete an object, or send the agent into a write loop."""

import pytest

from muster.api.builtin import ADMISSION_POLICIES, ADMISSION_POLICY_BINDINGS, CLUSTER_ROLES, NAMESPACES
from muster.api.conditions import find
from muster.api.meta import Document, Resource
from muster.api.reasons import work as reasons
from muster.api.times import timestamp
from muster.api.work import APPLIED_WORKS, DEFAULT_STRATEGY, KEEP_ADOPTED, WORKS
from muster.kube.errors import Invalid
from muster.runtime import metrics
from tests.support.objects import (
    CONFIG_MAPS,
    JOBS,
    SECRETS,
    config,
    config_map,
    custom_kind,
    deployment,
    job,
    read,
)
from tests.support.waiting import eventually, gone, unique

SERVICES = Resource("", "v1", "services", "Service", Document)


async def is_kept(cluster, resource, name, namespace=""):
    found = await cluster.find(resource, name, namespace)
    return found is not None and not found.deleting


async def forbid(cluster, resource, operation, when, probe, subresource=""):
    """Returns once `probe()` is refused."""
    name = unique("policy")
    rule = {"apiGroups": [resource.group], "apiVersions": ["*"], "operations": [operation]}
    rule["resources"] = [resource.plural + subresource]
    spec = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"!({when})", "message": "no"}],
    }
    await cluster.create(ADMISSION_POLICIES, ADMISSION_POLICIES.body(name, spec=spec))
    await cluster.create(
        ADMISSION_POLICY_BINDINGS,
        ADMISSION_POLICY_BINDINGS.body(name, spec={"policyName": name, "validationActions": ["Deny"]}),
    )

    async def refused():
        try:
            await probe()
        except Invalid:
            return True

    await eventually(refused)


def using(config_map_name, namespace, **spec):
    manifest = deployment("web", namespace, **spec)
    manifest["spec"]["template"]["spec"]["volumes"] = [{"name": "c", "configMap": {"name": config_map_name}}]
    return manifest


@pytest.mark.parametrize("mistake", ["namespace", "replacement", "user"])
async def test_an_object_is_kept_while_its_replacement_or_user_fails(
    member, cluster, namespace, name, mistake
):
    await member.deliver(
        name, [config_map("old", namespace), using("old", namespace), SECRETS.body("other", namespace)]
    )
    edits = {
        "namespace": [config_map("old", f"{namespace}-typo")],
        "replacement": [config_map("new", namespace) | {"typo": 1}],
        "user": [config_map("new", namespace), using("new", namespace, replica=7)],
    }
    await member.send(name, edits[mistake])
    work = await member.work_reaches(name, "Pruning")
    assert f"configmaps {namespace}/old: it is kept until" in find(work.status.conditions, "Pruning").message
    assert await is_kept(cluster, CONFIG_MAPS, "old", namespace)
    assert await cluster.find(SECRETS, "other", namespace) is None
    await member.deliver(name, [config_map("new", namespace)])
    assert await cluster.find(CONFIG_MAPS, "old", namespace) is None


@pytest.mark.parametrize("seen", [True, False], ids=["applied", "deleted-at-once"])
async def test_an_object_that_became_read_only_is_kept(member, cluster, namespace, name, seen):
    manifests, configs = (
        [config_map("a", namespace)],
        [config(CONFIG_MAPS, updateStrategy={"type": "ReadOnly"})],
    )
    await member.deliver(name, manifests)
    if seen:
        await member.deliver(name, manifests, manifestConfigs=configs)
        assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.owner_references == []
    await member.stop()
    await member.send(name, manifests, manifestConfigs=configs)
    await member.withdraw(name, wait=False)
    await member.start()
    await gone(member.hub, WORKS, name, member.name)
    assert await is_kept(cluster, CONFIG_MAPS, "a", namespace)


async def test_orphaning_holds_even_if_the_manifest_fails(member, cluster, namespace, name):
    kept, other = config_map("a", namespace), SECRETS.body("b", namespace)
    await member.deliver(name, [kept, other])
    await member.send(name, [kept | {"typo": 1}, other], deleteOption={"propagationPolicy": "Orphan"})
    await member.work_reaches(name, status="False")
    await member.deliver(name, [other])
    assert await is_kept(cluster, CONFIG_MAPS, "a", namespace)


async def test_an_object_waits_for_the_mistyped_manifest_that_it_moved_to(member, cluster, namespace, name):
    moved, other = config_map("a", namespace), unique("w")
    await member.deliver(name, [moved, config_map("b", namespace)])
    uid = (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid
    await member.send(other, [moved | {"apiVersion": "v2"}])
    await member.withdraw(name, wait=False)
    work = await member.work_reaches(name, "Deleting")
    assert f"waiting for the work {other}" in find(work.status.conditions, "Deleting").message
    assert find(work.status.conditions, "DeletionBlocked").reason == reasons.DELETION_WAITING
    await member.deliver(other, [moved])
    await gone(member.hub, WORKS, name, member.name)
    assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid == uid


@pytest.mark.parametrize("holder", ["same-work", "other-work", "orphan"])
async def test_a_namespace_is_kept_while_it_contains_kept_objects(member, cluster, name, holder):
    namespace = unique("ns")
    inside = config_map("a", namespace)
    if holder == "same-work":
        await member.deliver(name, [NAMESPACES.body(namespace), inside])
        await member.deliver(name, [inside])
    elif holder == "other-work":
        await member.deliver(name, [NAMESPACES.body(namespace)])
        await member.deliver(unique("w"), [inside])
        await member.withdraw(name)
    else:
        rules = {"orphaningRules": [{"resource": "configmaps", "namespace": namespace, "name": "a"}]}
        option = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": rules}
        await member.deliver(name, [NAMESPACES.body(namespace), inside], deleteOption=option)
        await member.withdraw(name)

    async def orphaned():
        return not (await cluster.get(NAMESPACES, namespace)).metadata.owner_references

    await eventually(orphaned)
    assert await is_kept(cluster, NAMESPACES, namespace)


async def test_a_crd_is_kept_while_one_of_its_objects_cannot_be_deleted(member, cluster, namespace, name):
    crd, widgets = custom_kind()
    await member.deliver(name, [crd, widgets.body("db", namespace)])
    path = widgets.path("db", namespace)
    await forbid(
        cluster, widgets, "DELETE", "true", lambda: cluster.request("DELETE", path, {"dryRun": ["All"]})
    )
    await member.withdraw(name, wait=False)
    work = await member.work_reaches(name, "Deleting")
    assert "waiting for its contents to be deleted" in find(work.status.conditions, "Deleting").message
    assert await is_kept(cluster, widgets, "db", namespace)


async def test_an_object_that_two_groups_serve_survives_a_change_of_group(member, cluster, namespace, name):
    old, new = (Resource(group, "v1", "events", "Event", Document) for group in ("", "events.k8s.io"))
    fields = {
        "reason": "R",
        "type": "Normal",
        "action": "A",
        "eventTime": timestamp(micro=True),
        "reportingInstance": "i",
    }
    about = {"kind": "Pod", "name": "p", "namespace": namespace}
    await member.deliver(
        name, [old.body("e", namespace, involvedObject=about, reportingComponent="a.b/c", **fields)]
    )
    uid = (await cluster.get(old, "e", namespace)).metadata.uid
    await member.deliver(
        name, [new.body("e", namespace, regarding=about, reportingController="a.b/c", **fields)]
    )
    assert (await cluster.get(old, "e", namespace)).metadata.uid == uid


async def test_a_new_applied_work_inherits_ownership_and_job_runs(member, cluster, namespace, name):
    once = job("once", namespace, ttlSecondsAfterFinished=0, managedBy="example.com/test")
    await member.deliver(name, [config_map("a", namespace), once], {KEEP_ADOPTED: "true"})
    await member.stop()
    await cluster.delete(JOBS, await cluster.get(JOBS, "once", namespace))
    record = await member.record(name)
    await cluster.delete(APPLIED_WORKS, record)
    await member.start()

    async def replaced():
        found = await member.record(name)
        return found and found.metadata.uid != record.metadata.uid and found.status.applied_resources

    await eventually(replaced)
    assert await cluster.find(JOBS, "once", namespace) is None
    await member.withdraw(name)
    assert await cluster.find(CONFIG_MAPS, "a", namespace) is None


async def test_an_applied_work_that_the_cluster_rejects_is_reported_once(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace)])
    record = member.record_name(name)

    def probe():
        return cluster.patch(APPLIED_WORKS, record, "", {"status": {}}, "status", dryRun="All")

    await forbid(cluster, APPLIED_WORKS, "UPDATE", f"object.metadata.name == '{record}'", probe, "/status")
    await cluster.delete(CONFIG_MAPS, await cluster.get(CONFIG_MAPS, "a", namespace))
    reported = await member.work_reaches(name, status="False")
    assert find(reported.status.conditions, "ApplyFailed").reason == reasons.REJECTED
    failures = metrics.RECONCILES.labels("works", "error")._value
    before = failures.get()
    await eventually(lambda: failures.get() >= before + 2)
    assert await member.hub.get(WORKS, name, member.name) == reported


async def test_a_manifest_of_an_impossible_shape_fails_alone(member, cluster, namespace, name):
    await member.deliver(name, [SECRETS.body("s", namespace)])
    await member.send(name, [SECRETS.body("s", namespace, data=[{"a": "YQ=="}]), config_map("b", namespace)])
    await member.work_reaches(name, status="False")
    assert await is_kept(cluster, CONFIG_MAPS, "b", namespace)


async def test_fields_that_built_in_controllers_manage_are_not_overwritten(member, cluster, namespace, name):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    await cluster.create(
        CLUSTER_ROLES, CLUSTER_ROLES.body(f"{name}-part", "", {"labels": {name: "y"}}, rules=[rule])
    )
    role = CLUSTER_ROLES.body(
        name, aggregationRule={"clusterRoleSelectors": [{"matchLabels": {name: "y"}}]}, rules=[]
    )
    await member.deliver(name, [role], {DEFAULT_STRATEGY: "ServerSideApply"})

    async def aggregated():
        live = await cluster.get(CLUSTER_ROLES, name)
        return live if live.rules == [rule] else None

    settled = await eventually(aggregated)
    await member.deliver(name, [role, config_map("marker", namespace)])
    assert await cluster.get(CLUSTER_ROLES, name) == settled


async def test_update_leaves_the_service_fields_that_others_set(member, cluster, namespace, name):
    def service(port):
        return SERVICES.body("s", namespace, spec={"type": "LoadBalancer", "ports": [{"port": port}]})

    await member.deliver(name, [service(80)])
    await cluster.patch(SERVICES, "s", namespace, {"spec": {"loadBalancerIP": "192.0.2.1"}})
    await member.deliver(name, [service(81)])
    spec = (await read(cluster, SERVICES, "s", namespace))["spec"]
    assert (spec["loadBalancerIP"], spec["ports"][0]["port"]) == ("192.0.2.1", 81)
