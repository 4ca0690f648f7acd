"""Template add-ons from end to end, with the real agent."""

import pytest

from muster.admin.membership.removal import remove_cluster
from muster.api.addon import ADDONS, DEFAULT_NAMESPACE, GROUP, MANAGEMENT_ADDONS, SKIP_HOOKS
from muster.api.addon_config import TEMPLATES
from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.cluster import CLUSTERS
from muster.api.meta import Document, Resource
from muster.api.times import timestamp
from muster.works.orphaning import HELM_POLICY
from tests.support.addons import annotated, hook, kube_client
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, JOBS, config_map, deployment
from tests.support.waiting import eventually, gone, unique

PODS = Resource("", "v1", "pods", "Pod", Document)


async def set_pod_status(cluster, namespace, **status):
    """Writes the status of the namespace's pods, as a kubelet would."""
    for pod in await eventually(lambda: cluster.list(PODS, namespace)):
        await cluster.patch(PODS, pod.name, namespace, {"status": status}, "status")


async def install(addon, member, *manifests, **template):
    await addon.template(*manifests, **template)
    await addon.define()
    await addon.enable(member.name)
    await addon.wait_for_condition(member.name, "ManifestApplied", "True")


async def wait_for_no_works(addon):
    """The agent removes a work's finalizer only after it has deleted all that it is going to."""

    async def check():
        return not await addon.works()

    await eventually(check)


async def test_another_install_namespace_leaves_the_default_one_untouched(addon, member, cluster, hub):
    install_namespace, name = unique("agents"), addon.name
    await addon.template(deployment(name, DEFAULT_NAMESPACE), registration=[kube_client()])
    await addon.define(config="late")
    await addon.enable(member.name)
    await addon.wait_for_condition(member.name, "Configured", "late does not exist")
    await addon.config("late", namespace=install_namespace)

    await eventually(lambda: cluster.find(SECRETS, f"{name}-hub-kubeconfig", install_namespace))
    await addon.wait_for_condition(member.name, "Available", "False ProbeUnavailable")
    assert (
        await addon.wait_for_condition(member.name, "Progressing", "True Progressing")
    ).status.namespace == install_namespace
    assert await cluster.find(DEPLOYMENTS, name, DEFAULT_NAMESPACE) is None
    assert await cluster.find(SECRETS, f"{name}-hub-kubeconfig", DEFAULT_NAMESPACE) is None

    ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp()}
    await set_pod_status(cluster, install_namespace, phase="Running", conditions=[ready])
    await addon.wait_for_condition(member.name, "Available", "True ProbeAvailable")
    await addon.wait_for_condition(member.name, "Progressing", "False Completed")

    async def labelled():
        labels = (await hub.get(CLUSTERS, member.name)).metadata.labels
        return labels.get(f"feature.open-cluster-management.io/addon-{name}") == "available"

    await eventually(labelled)


async def test_deleting_the_definition_runs_the_hook_and_then_uninstalls(
    addon, member, cluster, hub, namespace
):
    orphaned = annotated(config_map("orphaned", namespace), **{f"{GROUP}/deletion-orphan": ""})
    await install(addon, member, config_map("app", namespace), orphaned, hook("bye", namespace))
    assert await cluster.list(JOBS, namespace) == []

    await hub.delete(TEMPLATES, await hub.get(TEMPLATES, f"{addon.name}-1"))
    await hub.delete(MANAGEMENT_ADDONS, await hub.get(MANAGEMENT_ADDONS, addon.name))
    await addon.wait_for_condition(member.name, "HookManifestCompleted", "Waiting for Job bye")
    assert await cluster.find(CONFIG_MAPS, "app", namespace)

    await set_pod_status(cluster, namespace, phase="Succeeded")
    await gone(hub, ADDONS, addon.name, member.name)
    await gone(cluster, CONFIG_MAPS, "app", namespace)
    await gone(cluster, JOBS, "bye", namespace)
    await wait_for_no_works(addon)
    assert await cluster.find(CONFIG_MAPS, "orphaned", namespace)


async def test_helms_keep_annotation_outlasts_an_upgrade_and_the_uninstall(addon, member, cluster, namespace):
    dropped, kept = (
        annotated(config_map(name, namespace), **{HELM_POLICY: "keep"}) for name in ("dropped", "kept")
    )
    await install(addon, member, dropped, kept, config_map("old", namespace))

    await addon.template(kept, config_map("new", namespace), version="2")
    await addon.define(version="2")
    await eventually(lambda: cluster.find(CONFIG_MAPS, "new", namespace))
    await gone(cluster, CONFIG_MAPS, "old", namespace)

    await addon.disable(member.name)
    await wait_for_no_works(addon)
    assert await cluster.find(CONFIG_MAPS, "new", namespace) is None
    for name in "dropped", "kept":
        metadata = (await cluster.get(CONFIG_MAPS, name, namespace)).metadata
        assert metadata.owner_references == []  # So the garbage collector will not delete it either.


async def test_a_failed_hook_shows_and_can_be_skipped_or_time_out(
    addon, new_addon, member, cluster, hub, namespace
):
    failing = hook("bye", namespace)
    failing["spec"]["backoffLimit"] = 0
    await install(addon, member, config_map("app", namespace), failing)
    await addon.disable(member.name)
    await set_pod_status(cluster, namespace, phase="Failed")
    await addon.wait_for_condition(
        member.name, "HookManifestCompleted", "The hook Job bye has failed. To skip the hooks"
    )
    await addon.wait_for_condition(member.name, "HookFailed", "True HookRunFailed")
    assert await cluster.find(CONFIG_MAPS, "app", namespace)

    await hub.patch(ADDONS, addon.name, member.name, {"metadata": {"annotations": {SKIP_HOOKS: "true"}}})
    await gone(cluster, CONFIG_MAPS, "app", namespace)

    with_timeout = new_addon()
    await install(
        with_timeout, member, hook("slow", namespace, **{"fleet.muster.dev/pre-delete-timeout": "1s"})
    )
    await with_timeout.disable(member.name)
    await gone(hub, ADDONS, with_timeout.name, member.name)


async def test_a_cluster_that_is_being_removed_still_runs_the_hook(addon, member, cluster, hub, namespace):
    await install(addon, member, config_map("app", namespace), hook("bye", namespace))
    await hub.delete(CLUSTERS, await hub.get(CLUSTERS, member.name))
    await set_pod_status(cluster, namespace, phase="Succeeded")
    await gone(hub, CLUSTERS, member.name)
    assert await cluster.find(CONFIG_MAPS, "app", namespace) is None


@pytest.mark.slow
async def test_removal_that_keeps_objects_or_has_no_agent_runs_no_hook(
    addon, member, new_member, cluster, hub, namespace
):
    unreachable = await new_member().join()
    await install(addon, member, config_map("{{CLUSTER_NAME}}", namespace), hook("bye", namespace))
    await addon.enable(unreachable.name)
    await addon.wait_for_condition(unreachable.name, "ManifestApplied", "True")
    await unreachable.stop()

    await remove_cluster(hub, member.name, keep_objects=True)
    await remove_cluster(hub, unreachable.name, force=True)
    assert await addon.uids() == {}
    assert await cluster.find(CONFIG_MAPS, member.name, namespace)
    assert await cluster.list(JOBS, namespace) == []


async def test_an_unknown_kind_is_reported_and_a_renamed_namespace_is_kept(
    addon, new_addon, member, cluster, namespace
):
    unknown_kind = new_addon()
    await unknown_kind.template({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "g"}})
    await unknown_kind.define()
    await unknown_kind.enable(member.name)
    await addon.template(NAMESPACES.body("own"), config_map("app", "own"))
    await addon.config(namespace=namespace)
    await addon.define(config="config")
    await addon.enable(member.name)

    await unknown_kind.wait_for_condition(member.name, "ManifestApplied", "Gadget g: ")
    await unknown_kind.wait_for_condition(member.name, "Progressing", "False Failed")
    await addon.wait_for_condition(member.name, "Progressing", "False Completed")

    await addon.disable(member.name)
    await wait_for_no_works(addon)
    assert await cluster.find(CONFIG_MAPS, "app", namespace) is None
    assert not (await cluster.get(NAMESPACES, namespace)).deleting
