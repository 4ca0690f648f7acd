"""Repairing drift, ignoring fields, and conflicts with other controllers."""

import pytest

from muster.agent.work.drift_backoff import IMMEDIATE_REPAIRS
from muster.agent.work.tracker import POLL_SECONDS
from muster.api.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, RBAC
from muster.api.conditions import find
from muster.api.meta import Document, Resource
from muster.kube.client import Client
from tests.support.fleet import Member
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    SERVER_SIDE_APPLY,
    config,
    config_map,
    deployment,
    read,
)
from tests.support.waiting import eventually, unique

SERVICES = Resource("", "v1", "services", "Service", Document)
both_strategies = pytest.mark.parametrize(
    "strategy", [{"type": "Update"}, SERVER_SIDE_APPLY], ids=["update", "apply"]
)


async def becomes(cluster, resource, name, namespace, pick, value):
    async def check():
        assert pick(await read(cluster, resource, name, namespace)) == value
        return True

    await eventually(check)


def data(obj):
    return obj.get("data")


def replicas_and_image(obj):
    return obj["spec"]["replicas"], obj["spec"]["template"]["spec"]["containers"][0]["image"]


def ignoring(**entry):
    settings = {"force": True, "ignoreFields": [entry]}
    return [config(DEPLOYMENTS, updateStrategy={"type": "ServerSideApply", "serverSideApply": settings})]


@both_strategies
async def test_changes_removals_and_deletions_are_undone(member, cluster, namespace, name, strategy):
    await member.deliver(
        name, [config_map("a", namespace)], manifestConfigs=[config(CONFIG_MAPS, updateStrategy=strategy)]
    )
    for patch in ({"data": {"key": "changed"}}, {"data": None}):
        await cluster.patch(CONFIG_MAPS, "a", namespace, patch)
        await becomes(cluster, CONFIG_MAPS, "a", namespace, data, {"key": "value"})
    await cluster.patch(CONFIG_MAPS, "a", namespace, {"metadata": {"ownerReferences": None}})
    await becomes(
        cluster, CONFIG_MAPS, "a", namespace, lambda obj: "ownerReferences" in obj["metadata"], True
    )
    await cluster.delete(CONFIG_MAPS, await cluster.get(CONFIG_MAPS, "a", namespace))
    await becomes(cluster, CONFIG_MAPS, "a", namespace, data, {"key": "value"})


@both_strategies
async def test_additions_to_an_atomic_value_are_undone(member, cluster, namespace, name, strategy):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    service = SERVICES.body("s", namespace, spec={"selector": {"app": "a"}, "ports": [{"port": 80}]})
    configs = [config(resource, updateStrategy=strategy) for resource in (CLUSTER_ROLES, SERVICES)]
    await member.deliver(name, [CLUSTER_ROLES.body(name, rules=[rule]), service], manifestConfigs=configs)
    await cluster.patch(CLUSTER_ROLES, name, "", {"rules": [rule, rule | {"resources": ["secrets"]}]})
    await cluster.patch(SERVICES, "s", namespace, {"spec": {"selector": {"extra": "b"}}})
    await becomes(cluster, CLUSTER_ROLES, name, "", lambda obj: obj["rules"], [rule])
    await becomes(cluster, SERVICES, "s", namespace, lambda obj: obj["spec"]["selector"], {"app": "a"})


@pytest.mark.parametrize(
    "selector",
    [
        {"jsonPaths": [".spec.replicas"]},
        {"jsonPointers": ["/spec/replicas"]},
        {"jqPathExpressions": [".spec.replicas"]},
    ],
    ids=["jsonpath", "pointer", "jq"],
)
async def test_an_ignored_field_exempts_only_itself(member, cluster, namespace, name, selector):
    configs = ignoring(condition="OnSpokePresent", **selector)
    await member.deliver(name, [deployment("web", namespace, replicas=2)], manifestConfigs=configs)
    await member.deliver(name, [deployment("web", namespace, "app:2", replicas=3)], manifestConfigs=configs)
    assert replicas_and_image(await read(cluster, DEPLOYMENTS, "web", namespace)) == (2, "app:2")
    drift = {"replicas": 5, "template": {"spec": {"containers": [{"name": "app", "image": "drifted"}]}}}
    await cluster.patch(DEPLOYMENTS, "web", namespace, {"spec": drift}, fieldManager="someone")
    await becomes(cluster, DEPLOYMENTS, "web", namespace, replicas_and_image, (5, "app:2"))


async def test_a_field_ignored_on_change_yields_to_a_new_manifest(member, cluster, namespace, name):
    configs, manifest = (
        ignoring(condition="OnSpokeChange", jsonPaths=[".spec.replicas"]),
        deployment("web", namespace, replicas=2),
    )
    await member.deliver(name, [manifest], manifestConfigs=configs)
    await cluster.patch(DEPLOYMENTS, "web", namespace, {"spec": {"replicas": 5}}, fieldManager="scaler")
    await member.stop()
    await member.start()
    await member.deliver(name, [manifest, config_map("unrelated", namespace)], manifestConfigs=configs)
    assert replicas_and_image(await read(cluster, DEPLOYMENTS, "web", namespace)) == (5, "app:1")
    await member.deliver(name, [deployment("web", namespace, replicas=3)], manifestConfigs=configs)
    assert replicas_and_image(await read(cluster, DEPLOYMENTS, "web", namespace)) == (3, "app:1")


async def test_a_broken_selector_fails_its_manifest(member, namespace, name):
    configs = ignoring(condition="OnSpokePresent", jqPathExpressions=[".spec["])
    await member.send(name, [deployment("web", namespace)], manifestConfigs=configs)
    (manifest,) = (await member.work_reaches(name, "Applied", "False")).status.resource_status.manifests
    assert find(manifest.conditions, "Applied").reason == "AppliedManifestSSAIgnoreFieldError"


@both_strategies
async def test_repeated_drift_is_backed_off_and_reported_with_its_field_and_manager(
    member, cluster, namespace, name, strategy
):
    await member.deliver(
        name, [config_map("a", namespace)], manifestConfigs=[config(CONFIG_MAPS, updateStrategy=strategy)]
    )
    for _ in range(IMMEDIATE_REPAIRS + 1):  # The last is repaired too, after a delay.
        await cluster.patch(CONFIG_MAPS, "a", namespace, {"data": {"key": "mine"}}, fieldManager="rival")
        await becomes(cluster, CONFIG_MAPS, "a", namespace, data, {"key": "value"})
    work = await member.work_reaches(name, "Contested")
    assert ".data.key keeps being changed by rival" in find(work.status.conditions, "Contested").message


async def test_a_kind_that_cannot_be_watched_is_polled_and_reported_as_such(
    running_hub, hub, cluster, cluster_plane, background, tmp_path, namespace, name, clock
):
    user = unique("agent")
    groups = ["apiextensions.k8s.io", "coordination.k8s.io", "about.k8s.io"]
    groups += ["work.open-cluster-management.io", "cluster.open-cluster-management.io"]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["namespaces", "secrets", "nodes"], "verbs": ["*"]},
        {
            "apiGroups": [""],
            "resources": ["persistentvolumeclaims"],
            "verbs": ["list"],
        },  # Before any deletion.
        {
            "apiGroups": [""],
            "resources": ["configmaps"],
            "verbs": ["get", "create", "update", "patch", "delete"],
        },
    ]
    await cluster.create(CLUSTER_ROLES, CLUSTER_ROLES.body(user, rules=rules))
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": user}
    binding = CLUSTER_ROLE_BINDINGS.body(user, roleRef=role, subjects=[{"kind": "User", "name": user}])
    await cluster.create(CLUSTER_ROLE_BINDINGS, binding)
    async with Client(cluster_plane.connection_as(user)) as limited:
        member = await Member(hub, limited, background, tmp_path, leader_election=False).join()
        await member.deliver(name, [config_map("a", namespace)])

        async def is_reported_as_polled():
            (manifest,) = (await member.work_reaches(name)).status.resource_status.manifests
            return "it is polled" in find(manifest.conditions, "Available").message

        await eventually(is_reported_as_polled)
        await cluster.patch(CONFIG_MAPS, "a", namespace, {"data": {"key": "changed"}})

        async def repaired():
            return data(await read(cluster, CONFIG_MAPS, "a", namespace)) == {"key": "value"}

        await clock.advance_until(repaired, POLL_SECONDS)
        await member.withdraw(name)
