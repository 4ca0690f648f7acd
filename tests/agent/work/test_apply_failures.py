"""The condition ApplyFailed, for the errors that a real API server gives."""

import pytest

from muster.agent.work.failures import failure_reason
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.conditions import find
from muster.api.meta import Document, Resource
from muster.api.reasons import work as reasons
from muster.api.release import REPLACE
from muster.api.work import APPLIED, APPLY_FAILED, KEEP_ADOPTED, WORKS
from muster.kube.errors import ApiError
from muster.works.reports import apply_failures
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    JOBS,
    SECRETS,
    SERVER_SIDE_APPLY,
    config,
    config_map,
    custom_kind,
    deployment,
    job,
    read,
)
from tests.support.waiting import eventually, unique
from tests.support.webhooks import denied_writes, failing_writes

PODS = Resource("", "v1", "pods", "Pod", Document)
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Document)
HELD = {"finalizers": ["example.com/hold"]}


def volume_claim(name, namespace, storage="1Gi", mode="ReadWriteOnce"):
    return CLAIMS.body(
        name, namespace, spec={"accessModes": [mode], "resources": {"requests": {"storage": storage}}}
    )


def server_side(*resources):
    return [config(resource, updateStrategy=SERVER_SIDE_APPLY) for resource in resources]


async def fails_with(member, name, expected):
    """Waits until the hub reads these reasons, by object name, and returns the work."""

    async def check():
        work = await member.work_reaches(name, APPLY_FAILED)
        failures = apply_failures(work, work.status.resource_status.manifests)
        assert {failure.manifest.name: failure.reason for failure in failures} == expected, failures
        return work

    return await eventually(check)


def has_apply_failed(work):
    """For the work and then each manifest, whether it has ApplyFailed."""
    parts = [work.status, *work.status.resource_status.manifests]
    return [find(part.conditions, APPLY_FAILED) is not None for part in parts]


@pytest.mark.parametrize("strategy", [{"type": "Update"}, SERVER_SIDE_APPLY], ids=["update", "apply"])
async def test_an_invalid_manifest_is_rejected_whatever_its_fields_and_values_say(
    member, namespace, name, strategy
):
    configs = [config(resource, updateStrategy=strategy) for resource in (DEPLOYMENTS, CLAIMS)]
    invalid = [
        deployment("unknown-field", namespace, connectTimeout=5),
        deployment("wrong-type", namespace, replicas="etcdserver: request timed out"),
        deployment("wrong-value", namespace, strategy={"type": "field is immutable"}),
        volume_claim("wrong-quantity", namespace, "plenty"),
    ]
    await member.send(name, [*invalid, config_map("valid", namespace)], manifestConfigs=configs)
    work = await fails_with(
        member, name, {manifest["metadata"]["name"]: reasons.REJECTED for manifest in invalid}
    )
    assert has_apply_failed(work) == [True, True, True, True, True, False]
    failed = find(work.status.conditions, APPLY_FAILED)
    assert (failed.reason, failed.observed_generation) == (reasons.REJECTED, work.metadata.generation)
    assert "connectTimeout" in failed.message
    assert find(work.status.conditions, APPLIED).reason == "AppliedManifestWorkFailed"
    assert (
        find(work.status.resource_status.manifests[0].conditions, APPLIED).reason == "AppliedManifestFailed"
    )

    work = await member.deliver(name, [deployment("unknown-field", namespace)], manifestConfigs=configs)
    assert has_apply_failed(work) == [False, False]


async def test_a_missing_dependency_or_permission_has_its_own_reason(member, cluster, namespace, name):
    crd, widgets = custom_kind()
    # The agent's role covers widgets only.
    crd["metadata"]["name"], crd["spec"]["names"]["plural"] = f"gadgets.{widgets.group}", "gadgets"
    await cluster.create(CRDS, crd)
    pod = {"serviceAccountName": "absent", "containers": [{"name": "app", "image": "app:1"}]}
    manifests = [
        PODS.body("no-account", namespace, spec=pod),
        widgets.body("no-permission", namespace),
        config_map("no-namespace", "absent"),
        config_map("no-kind", namespace) | {"apiVersion": "nowhere.example/v1"},
    ]
    await member.send(name, manifests)
    expected = {
        "no-account": reasons.SERVICE_ACCOUNT_MISSING,
        "no-permission": reasons.ACCESS_DENIED,
        "no-namespace": reasons.NAMESPACE_MISSING,
        "no-kind": reasons.KIND_NOT_SERVED,
    }
    work = await fails_with(member, name, expected)
    assert find(work.status.conditions, APPLY_FAILED).reason == reasons.NAMESPACE_MISSING
    await member.stop()
    await cluster.delete(CRDS, await cluster.get(CRDS, crd["metadata"]["name"]))


async def test_a_terminating_object_namespace_or_crd_is_waited_for(member, cluster, name):
    namespace, (crd, widgets) = unique("ns"), custom_kind()
    containers = [(NAMESPACES, await cluster.create(NAMESPACES, NAMESPACES.body(namespace)))]
    containers.append((CRDS, await cluster.create(CRDS, crd)))
    held = await cluster.create(CONFIG_MAPS, CONFIG_MAPS.body("held", namespace, HELD))
    await eventually(lambda: cluster.create(widgets, widgets.body("held", namespace, HELD)))
    for resource, obj in [(CONFIG_MAPS, held), *containers]:
        await cluster.delete(resource, obj)

    async def creates_are_refused():
        for resource, where in (CONFIG_MAPS, namespace), (widgets, "default"):
            try:
                await cluster.create(resource, resource.body("probe", where), dryRun="All")
            except ApiError:
                continue
            return False
        return True

    await eventually(creates_are_refused)
    await member.send(
        name, [config_map("held", namespace), config_map("new", namespace), widgets.body("w", "default")]
    )
    await fails_with(member, name, dict.fromkeys(["held", "new", "w"], reasons.TERMINATING))
    for resource in CONFIG_MAPS, widgets:
        await cluster.patch(resource, "held", namespace, {"metadata": {"finalizers": []}})


async def test_a_failing_webhook_is_an_outage_and_a_policy_denial_is_not(member, cluster, namespace, name):
    manifests = [config_map("hooked", namespace), SECRETS.body("denied", namespace)]
    async with (
        failing_writes(cluster, CONFIG_MAPS, manifests[0]),
        denied_writes(cluster, SECRETS, manifests[1]),
    ):
        await member.send(name, manifests, manifestConfigs=server_side(CONFIG_MAPS))
        work = await fails_with(
            member, name, {"hooked": reasons.SERVER_UNAVAILABLE, "denied": reasons.REJECTED}
        )
        assert find(work.status.conditions, APPLY_FAILED).reason == reasons.REJECTED
    assert has_apply_failed(await member.work_reaches(name)) == [False, False, False]


async def test_immutable_field_is_the_reason_only_where_replacing_would_work(
    member, cluster, namespace, name
):
    def manifests(image, mode, **mistake):
        jobs = [job(job_name, namespace, image) for job_name in ("owned", "adopted")]
        return [
            *jobs,
            job("invalid", namespace, image, **mistake),
            volume_claim("data", namespace, mode=mode),
        ]

    configs = server_side(JOBS, CLAIMS)
    await cluster.create(JOBS, job("adopted", namespace))
    await member.deliver(
        name, manifests("app:1", "ReadWriteOnce"), {KEEP_ADOPTED: "true"}, manifestConfigs=configs
    )
    await member.send(name, manifests("app:2", "ReadWriteMany", backoffLimit=-1), manifestConfigs=configs)
    rejected = dict.fromkeys(["adopted", "invalid", "data"], reasons.REJECTED)
    await fails_with(member, name, {"owned": reasons.IMMUTABLE_FIELD} | rejected)

    await member.hub.patch(WORKS, name, member.name, {"metadata": {"annotations": {REPLACE: "true"}}})
    await fails_with(member, name, rejected)
    images = {
        job_name: (await read(cluster, JOBS, job_name, namespace))["spec"]["template"]["spec"]["containers"][
            0
        ]["image"]
        for job_name in ("owned", "adopted", "invalid")
    }
    assert images == {"owned": "app:2", "adopted": "app:1", "invalid": "app:1"}


async def test_errors_that_a_work_cannot_provoke_on_demand(cluster, namespace):
    async def reason_of(request):
        with pytest.raises(ApiError) as caught:
            await request
        return failure_reason(caught.value)

    await cluster.create(CONFIG_MAPS, config_map("a", namespace))
    stale = await read(cluster, CONFIG_MAPS, "a", namespace)
    await cluster.patch(CONFIG_MAPS, "a", namespace, {"data": {"key": "newer"}})
    assert await reason_of(cluster.replace(CONFIG_MAPS, stale)) == reasons.WRITE_CONFLICT

    crd, widgets = custom_kind()
    assert await reason_of(cluster.create(widgets, widgets.body("w", namespace))) == reasons.KIND_NOT_SERVED
    await cluster.create(CRDS, crd)
    await eventually(lambda: cluster.create(widgets, widgets.body("w", namespace)))
    for size in 1_800_000, 2_500_000:  # Over etcd's limit, and over that of the API server's client for etcd.
        too_big = widgets.body("big", namespace, text="x" * size)
        assert await reason_of(cluster.create(widgets, too_big)) == reasons.REJECTED
