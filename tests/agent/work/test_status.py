"""Feedback, condition rules, health, finished Jobs and executors, on a cluster where tests write the status."""

import asyncio
from functools import partial

import pytest

from muster.api.builtin import RBAC, ROLE_BINDINGS
from muster.api.cluster import AGENT_NAMESPACE, CLAIMS, NODELESS_CLAIM
from muster.api.conditions import find
from muster.api.meta import Document, Resource
from muster.api.reasons import work as reasons
from muster.api.times import timestamp
from muster.api.work import WORKS
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    JOBS,
    SECRETS,
    config,
    config_map,
    deployment,
    job,
    read,
)
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import eventually, gone, unique

ROLES = Resource(RBAC, "v1", "roles", "Role", Document)
COMPLETE = [config(JOBS, conditionRules=[{"type": "WellKnownConditions", "condition": "Complete"}])]


@pytest.fixture(scope="module")
def cluster_plane(etcd):
    """Without a controller manager, which would overwrite the status that these tests write."""
    plane = asyncio.run(
        start_plane(etcd, unique("still"), partial(install_cluster, namespace=AGENT_NAMESPACE))
    )
    plane.controllers.kill()
    yield plane
    stop_plane(plane)


async def set_status(cluster: Client, resource, name, namespace, **status):
    await cluster.patch(resource, name, namespace, {"status": status}, "status")


async def make_ready(cluster, name, namespace, count=1):
    generation = (await cluster.get(DEPLOYMENTS, name, namespace)).metadata.generation
    counts = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], count)
    await set_status(cluster, DEPLOYMENTS, name, namespace, observedGeneration=generation, **counts)


async def finish(cluster, name, namespace):
    now = timestamp()
    conditions = [{"type": type, "status": "True"} for type in ("SuccessCriteriaMet", "Complete")]
    await set_status(
        cluster, JOBS, name, namespace, conditions=conditions, startTime=now, completionTime=now, succeeded=1
    )


def feedback(work, index=0):
    values = work.status.resource_status.manifests[index].status_feedback.values
    return {
        value.name: value.field_value.integer or value.field_value.string or value.field_value.json_raw
        for value in values
    }


async def test_feedback_follows_the_object(member, cluster, namespace, name):
    paths = [
        {"name": "image", "path": ".spec.template.spec.containers[0].image"},
        {"name": "raw", "path": ".spec.selector"},
    ]
    rules = [{"type": "WellKnownStatus"}, {"type": "JSONPaths", "jsonPaths": paths}]
    work = await member.deliver(
        name, [deployment("web", namespace)], manifestConfigs=[config(DEPLOYMENTS, feedbackRules=rules)]
    )
    assert feedback(work) == {"image": "app:1", "raw": '{"matchLabels":{"app":"web"}}'}
    await make_ready(cluster, "web", namespace, 3)

    async def reported():
        return feedback(await member.work_reaches(name)).get("ReadyReplicas") == 3

    await eventually(reported)


async def test_health_is_checked_without_rules_at_the_current_generation(member, cluster, namespace, name):
    await member.deliver(name, [deployment("web", namespace), deployment("db", namespace)])
    await member.work_reaches(name, "Progressing")
    await make_ready(cluster, "web", namespace)
    await make_ready(cluster, "db", namespace)
    await member.work_reaches(name, "Progressing", "False")

    work = await member.deliver(name, [deployment("web", namespace, "app:2"), deployment("db", namespace)])
    assert [find(work.status.conditions, type).status for type in ("Progressing", "Degraded")] == [
        "True",
        "False",
    ]
    stuck = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}
    await set_status(cluster, DEPLOYMENTS, "web", namespace, observedGeneration=2, conditions=[stuck])
    work = await member.work_reaches(name, "Degraded")
    assert find(work.status.conditions, "Progressing").status == "True"
    assert f"Deployment {namespace}/web" in find(work.status.conditions, "Degraded").message


async def test_a_nodeless_cluster_skips_health_checks(member, cluster, namespace, name):
    await member.deliver(name, [deployment("web", namespace)])
    claim = await cluster.create(CLAIMS, CLAIMS.body(NODELESS_CLAIM, spec={"value": "true"}))
    try:
        await member.work_reaches(name, "Progressing", "False", "NodelessCluster")
    finally:
        await cluster.delete(CLAIMS, claim)
    await member.work_reaches(name, "Progressing")


async def test_a_users_rule_overrides_built_in_health_until_it_is_removed(member, namespace, name):
    rules = [
        {"type": "CEL", "condition": "Progressing", "celExpressions": ["object.spec.replicas > 5"]},
        {
            "type": "CEL",
            "condition": "Small",
            "celExpressions": ["object.spec.replicas < 5"],
            "message": "tiny",
        },
    ]
    manifests = [deployment("web", namespace)]
    await member.deliver(name, manifests, manifestConfigs=[config(DEPLOYMENTS, conditionRules=rules)])
    work = await member.work_reaches(name, "Progressing", "False", "ConditionRulesAggregated")
    assert find(work.status.conditions, "Small").message == "tiny"
    work = await member.deliver(name, manifests)
    assert find(work.status.conditions, "Small") is None
    assert find(work.status.conditions, "Progressing").status == "True"


@pytest.mark.parametrize(
    ("expression", "cause"),
    [("object.data.(", "yntax"), ("true && " * 5000 + "true", "limit")],
    ids=["bad", "huge"],
)
async def test_bad_cel_is_named_in_its_condition_and_harms_nothing_else(
    member, namespace, name, expression, cause
):
    rules = [{"type": "CEL", "condition": "Checked", "celExpressions": [expression]}]
    work = await member.deliver(
        name, [config_map("a", namespace)], manifestConfigs=[config(CONFIG_MAPS, conditionRules=rules)]
    )
    checked = find(work.status.resource_status.manifests[0].conditions, "Checked")
    assert (checked.status, checked.reason) == ("False", "ConditionRuleExpressionError")
    assert cause in checked.message


@pytest.mark.parametrize("watched", [True, False], ids=["seen", "while-the-agent-is-down"])
async def test_a_job_that_finishes_and_vanishes_runs_again_only_for_a_new_manifest(
    member, cluster, namespace, name, watched
):
    once = job("once", namespace, ttlSecondsAfterFinished=0)
    await member.deliver(name, [once], manifestConfigs=COMPLETE)
    await member.catch_up()
    if not watched:
        await member.stop()
    await finish(cluster, "once", namespace)
    await cluster.delete(JOBS, await cluster.get(JOBS, "once", namespace))
    if not watched:
        await member.start()
    await member.work_reaches(name, "Complete")
    await member.stop()
    await member.start()

    work = await member.deliver(name, [once, config_map("unrelated", namespace)], manifestConfigs=COMPLETE)
    assert await cluster.find(CONFIG_MAPS, "unrelated", namespace)
    assert await cluster.find(JOBS, "once", namespace) is None
    states = {found.type: found.status for found in work.status.conditions}
    assert states == {
        "Applied": "True",
        "Available": "True",
        "Complete": "True",
        "Progressing": "False",
        "Degraded": "False",
    }

    work = await member.deliver(
        name, [job("once", namespace, "app:2", ttlSecondsAfterFinished=0)], manifestConfigs=COMPLETE
    )
    assert await cluster.find(JOBS, "once", namespace)
    assert find(work.status.conditions, "Complete").status == "False"


async def test_a_job_that_is_deleted_before_it_finishes_is_recreated(member, cluster, namespace, name):
    await member.deliver(name, [job("once", namespace, ttlSecondsAfterFinished=0)])
    await member.catch_up()
    first = await cluster.get(JOBS, "once", namespace)
    await cluster.delete(JOBS, first)
    second = await eventually(lambda: cluster.find(JOBS, "once", namespace))
    assert second.metadata.uid != first.metadata.uid


@pytest.mark.parametrize("hub_groups", [("registration", "replicasets")], ids=["with-ttl"])
async def test_a_finished_work_is_deleted_after_its_ttl(member, cluster, namespace, name):
    await member.deliver(
        name, [job("once", namespace)], manifestConfigs=COMPLETE, deleteOption={"ttlSecondsAfterFinished": 0}
    )
    await finish(cluster, "once", namespace)
    await gone(member.hub, WORKS, name, member.name)
    assert await cluster.find(JOBS, "once", namespace) is None


@pytest.fixture
async def executor(cluster, namespace):
    """May manage ConfigMaps and Roles in the namespace, and nothing else."""
    rules = [
        {
            "apiGroups": ["", RBAC],
            "resources": ["configmaps", "roles"],
            "verbs": ["create", "update", "patch", "get", "delete"],
        }
    ]
    await cluster.create(ROLES, ROLES.body("deployer", namespace, rules=rules))
    account = {"name": "deployer", "namespace": namespace}
    role = {"apiGroup": RBAC, "kind": "Role", "name": "deployer"}
    binding = ROLE_BINDINGS.body(
        "deployer", namespace, roleRef=role, subjects=[{"kind": "ServiceAccount", **account}]
    )
    await cluster.create(ROLE_BINDINGS, binding)
    return {"subject": {"type": "ServiceAccount", "serviceAccount": account}}


async def test_a_denied_executor_writes_nothing_and_reads_nothing(member, cluster, namespace, name, executor):
    await cluster.create(SECRETS, SECRETS.body("s", namespace, data={"password": "aHVudGVyMg=="}))
    reads_secret = config(
        SECRETS,
        updateStrategy={"type": "ReadOnly"},
        feedbackRules=[{"type": "JSONPaths", "jsonPaths": [{"name": "p", "path": ".data.password"}]}],
        conditionRules=[
            {
                "type": "CEL",
                "condition": "Told",
                "celExpressions": ["true"],
                "messageExpression": "object.data.password",
            }
        ],
    )
    escalating = ROLES.body(
        "more", namespace, rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
    )
    manifests = [
        config_map("a", namespace),
        SECRETS.body("s", namespace),
        deployment("web", namespace),
        escalating,
    ]
    await member.send(name, manifests, executor=executor, manifestConfigs=[reads_secret])

    async def applied_conditions():
        work = await member.work_reaches(name, "Applied", "False")
        found = [find(entry.conditions, "Applied") for entry in work.status.resource_status.manifests]
        return [applied.status for applied in found] == ["True", "False", "False", "False"] and found

    found = await eventually(applied_conditions)
    assert "is not allowed to create secrets" in found[1].message
    assert "may not grant this" in found[3].message
    entries = (await member.work_reaches(name, "ApplyFailed")).status.resource_status.manifests
    assert {find(entry.conditions, "ApplyFailed").reason for entry in entries[1:]} == {reasons.ACCESS_DENIED}
    assert "aHVudGVyMg" not in str((await read(member.hub, WORKS, name, member.name))["status"])
    assert await cluster.find(DEPLOYMENTS, "web", namespace) is None
    assert await cluster.find(ROLES, "more", namespace) is None


async def test_an_executor_cannot_prune_what_it_may_not_delete(member, cluster, namespace, name, executor):
    await member.deliver(name, [config_map("a", namespace), deployment("web", namespace)])
    await member.send(name, [config_map("a", namespace)], executor=executor)
    work = await member.work_reaches(name, "Pruning")
    assert "is not allowed to delete deployments" in find(work.status.conditions, "Pruning").message
    assert find(work.status.conditions, "DeletionBlocked").reason == reasons.DELETION_WAITING
    assert await cluster.find(DEPLOYMENTS, "web", namespace)
    work = await member.deliver(name, [config_map("a", namespace)])
    assert find(work.status.conditions, "Pruning") is None
    assert find(work.status.conditions, "DeletionBlocked") is None
    assert await cluster.find(DEPLOYMENTS, "web", namespace) is None
