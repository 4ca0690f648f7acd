"""Deleting a namespace or a CRD on the hub is refused, or changes nothing on clusters and machines."""

import pytest

from muster.admin.doctor import run_checks
from muster.admin.membership.removal import remove_cluster
from muster.api import node
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS
from muster.api.addon_config import DEPLOYMENT_CONFIGS, TEMPLATES
from muster.api.builtin import CRDS, NAMESPACES, SECRETS
from muster.api.cluster import ALLOW_DELETION, CLUSTER_LABEL, CLUSTERS, SET_BINDINGS, SETS
from muster.api.kubeadm import KUBEADM_CLUSTERS
from muster.api.meta import Object
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES
from muster.api.release import RELEASE_NAMESPACE, RELEASES
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import WORKS
from muster.hub.decisions import SelectionReader
from muster.hub.nodes.bus import REVOCATIONS_SECRET
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.accounts import connect_hub
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.runtime.manager import Manager
from tests.admin.backup.test_restore import TEAM, populate, workloads
from tests.hub.kubeadm.test_controller import ClusterUnderTest
from tests.hub.releases.shipping import App
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import eventually, gone, unique

NODE_KEY = "U" + "A" * 55
PROTECTED_KINDS = (
    WORKS,
    CLUSTERS,
    SETS,
    SET_BINDINGS,
    PLACEMENTS,
    DECISIONS,
    SCORES,
    ADDONS,
    MANAGEMENT_ADDONS,
)


async def delete(hub, resource, name):
    await hub.request("DELETE", resource.path(name))
    await gone(hub, resource, name)


def allow(hub, resource, name):
    return hub.patch(resource, name, "", {"metadata": {"annotations": {ALLOW_DELETION: "true"}}})


async def test_a_clusters_namespace_can_be_deleted_only_while_the_cluster_has_left(member, hub, namespace):
    def try_deletion():
        return hub.request("DELETE", NAMESPACES.path(member.name), params={"dryRun": "All"})

    await member.deliver("w", [config_map("a", namespace)])
    with pytest.raises(Forbidden, match=f"run `muster unjoin {member.name}` first.*{ALLOW_DELETION}=true"):
        await try_deletion()
    await remove_cluster(hub, member.name)
    await member.stop()
    await try_deletion()
    await member.join()
    with pytest.raises(Forbidden):
        await try_deletion()
    await allow(hub, NAMESPACES, member.name)
    await try_deletion()


async def test_a_crd_that_workloads_depend_on_cannot_be_deleted(member, hub):
    for kind in PROTECTED_KINDS:
        with pytest.raises(Forbidden, match=f"`muster unjoin`.*{ALLOW_DELETION}=true"):
            await hub.request("DELETE", CRDS.path(kind.full_name), params={"dryRun": "All"})


async def test_the_namespace_of_a_cluster_that_left_while_no_hub_ran_can_be_deleted(running_hub, hub):
    name = unique("c")
    await hub.create(NAMESPACES, NAMESPACES.body(name, "", {"labels": {CLUSTER_LABEL: name}}))
    await eventually(lambda: hub.request("DELETE", NAMESPACES.path(name)))


async def test_a_selection_in_a_terminating_namespace_is_no_reason_to_delete(running_hub, hub, hub_namespace):
    held = {"finalizers": ["example.com/hold"]}
    binding = SET_BINDINGS.body("global", hub_namespace, held, spec={"clusterSet": "global"})
    await hub.create(SET_BINDINGS, binding)
    await hub.create(PLACEMENTS, PLACEMENTS.body("p", hub_namespace, spec={"numberOfClusters": 0}))
    reader = SelectionReader(Manager(hub))

    async def is_settled():
        return (await reader.confirm("p", hub_namespace)).settled

    await eventually(is_settled)
    # The namespace controller waits a few seconds before it deletes anything, so the Placement is still whole.
    await hub.request("DELETE", NAMESPACES.path(hub_namespace))
    assert not await is_settled()
    await hub.patch(SET_BINDINGS, "global", hub_namespace, {"metadata": {"finalizers": []}})


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_no_namespace_or_crd_takes_a_workload_or_a_machine_along(
    new_plane, cluster, namespace, background, tmp_path
):
    plane = await new_plane(install_hub, hub=True)
    async with Client(plane.connection) as hub:
        connection = await connect_hub(hub)
        background.start(Hub(connection, HubSettings(leader_election=False, addon_grace_seconds=0)).run())
        member = await Member(hub, cluster, background, tmp_path, leader_election=False).join()
        await populate(hub, member, namespace, App(hub, plane.kubeconfig, tmp_path).muster)
        machines = ClusterUnderTest(hub, connection, background)
        await machines.create()
        await machines.end("Create")
        await machines.reaches("Ready")
        await hub.patch(node.FLEET_NODES, machines.nodes[0], "", {"spec": {"publicKey": NODE_KEY}})

        async def holds_node():
            return (await hub.get(node.FLEET_NODES, machines.nodes[0])).metadata.finalizers

        await eventually(holds_node)
        await hub.create(SET_BINDINGS, SET_BINDINGS.body("global", "default", spec={"clusterSet": "global"}))
        await hub.create(PLACEMENTS, PLACEMENTS.body("all", "default", spec={}))
        template = {"workload": {"manifests": [config_map("second", namespace)]}}
        spec = {"placementRefs": [{"name": "all"}], "manifestWorkTemplate": template}
        await hub.create(REPLICA_SETS, REPLICA_SETS.body("second", "default", spec=spec))
        await eventually(lambda: cluster.find(CONFIG_MAPS, "second", namespace))

        async def state():
            works = await hub.list(WORKS.seen_as(Object), member.name)
            return {(work.name, work.metadata.uid, work.deleting) for work in works}, await workloads(
                cluster, namespace
            )

        before = await state()
        assert len(before[0]) == 5
        for kind in PROTECTED_KINDS:
            with pytest.raises(Forbidden, match=f"`muster unjoin`.*{ALLOW_DELETION}=true"):
                await delete(hub, CRDS, kind.full_name)

        for kind in node.FLEET_NODES, KUBEADM_CLUSTERS:
            await delete(hub, CRDS, kind.full_name)
        assert await machines.types() in (["Create"], [])  # The garbage collector may have taken it.
        assert await hub.find(SECRETS, REVOCATIONS_SECRET, node.NAMESPACE) is None

        for name in TEAM, RELEASE_NAMESPACE, node.NAMESPACE:
            await hub.request("DELETE", NAMESPACES.path(name))
        for name in TEAM, RELEASE_NAMESPACE, node.NAMESPACE:
            await gone(hub, NAMESPACES, name)
        (finding,) = [found for found in (await run_checks(hub)).findings if found.check == "works"]
        assert "is gone" in finding.problem
        assert finding.problem.count(f"{member.name}/") == 2
        for kind in REPLICA_SETS, RELEASES, TEMPLATES, DEPLOYMENT_CONFIGS:
            await delete(hub, CRDS, kind.full_name)
        await member.catch_up()
        assert await state() == before

        await allow(hub, CRDS, CLUSTERS.full_name)
        await delete(hub, CRDS, CLUSTERS.full_name)
        assert await state() == before
        with pytest.raises(Forbidden):
            await delete(hub, NAMESPACES, member.name)
