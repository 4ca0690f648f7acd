"""A hub is lost and restored, while its agent keeps running."""

import asyncio

import msgspec
import pytest

from muster.admin.backup import hold
from muster.admin.backup.restore import restore
from muster.admin.membership import acceptance
from muster.api import builtin
from muster.api.addon import ADDONS
from muster.api.cluster import AVAILABLE, CLUSTERS, SET_BINDINGS, SETS
from muster.api.meta import Document
from muster.api.placement import DECISIONS, PLACEMENTS
from muster.api.release import READY, RELEASE_NAMESPACE, RELEASES
from muster.api.replicaset import REPLICA_SETS, ROLLED_OUT
from muster.api.work import WORKS
from muster.backups import archive, collect
from muster.backups.kinds import hub_definitions, stored_resource
from muster.errors import MusterError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.hub_setup import install_hub, joinable_sets_of
from muster.kube.client import Client
from tests.support.addons import AddOn
from tests.support.commands import muster
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, custom_kind, deployment, read
from tests.support.planes import stop_plane
from tests.support.waiting import eventually, gone, reaches, unique

TEAM = "team"
SETTINGS = HubSettings(leader_election=False)


async def populate(hub, member, namespace, run):
    """A work, a replica set, a release and an add-on, each past its first generation. Returns the add-on."""
    await hub.create(builtin.NAMESPACES, builtin.NAMESPACES.body(TEAM))
    await hub.create(SET_BINDINGS, SET_BINDINGS.body("global", TEAM, spec={"clusterSet": "global"}))
    await hub.create(PLACEMENTS, PLACEMENTS.body("all", TEAM, spec={}))
    await hub.patch(SETS, "default", "", {"metadata": {"labels": {"edited": "yes"}}})
    addon = AddOn(hub, TEAM)
    for version in "12":
        await member.deliver("plain", [config_map("plain", namespace, version=version)])
        workload = {"manifests": [deployment("app", namespace, f"app:{version}", replicas=0)]}
        spec = {"placementRefs": [{"name": "all"}], "manifestWorkTemplate": {"workload": workload}}
        await hub.apply(REPLICA_SETS, REPLICA_SETS.body("app", TEAM, spec=spec), fieldManager="gitops")
        await reaches(hub, REPLICA_SETS, "app", TEAM, ROLLED_OUT)
        file = member.bootstrap.with_name("shop.json")
        file.write_bytes(msgspec.json.encode(config_map("shop", namespace, version=version)))
        await run("apply", "shop", "-f", file, "--no-wait")
        await reaches(hub, RELEASES, "shop", RELEASE_NAMESPACE, READY)
        await addon.template(config_map("addon", namespace, version=version))
        await addon.define("all")
        await addon.wait_for_values("version", {member.name: version})
    await addon.wait_for_condition(member.name, "Progressing", "False")
    return addon


async def workloads(cluster, namespace):
    found = [*await cluster.list(CONFIG_MAPS, namespace), *await cluster.list(DEPLOYMENTS, namespace)]
    return {
        (obj.name, obj.metadata.uid, obj.metadata.generation, str(obj.json().get("data"))) for obj in found
    }


async def hub_objects(hub):
    kinds = [stored_resource(crd.json()) for crd in await hub_definitions(hub)]
    return {(kind.kind, obj.key): obj for kind in kinds for obj in await hub.list(kind)}


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_a_hub_is_restored_in_place_and_then_elsewhere(
    new_plane, cluster, namespace, background, tmp_path
):
    plane, elsewhere = await asyncio.gather(
        new_plane(lambda client: install_hub(client, ["edge"]), hub=True), new_plane(hub=True)
    )
    controllers, path = background.start(Hub(plane.connection, SETTINGS).run()), tmp_path / "hub.backup"
    async with Client(plane.connection) as hub:
        member = await Member(hub, cluster, background, tmp_path, leader_election=False).join()

        def run(*arguments, **options):
            return muster(*arguments, "--kubeconfig", plane.kubeconfig, **options)

        addon = await populate(hub, member, namespace, run)
        history = (await hub.get(RELEASES, "shop", RELEASE_NAMESPACE)).status.history
        running, before = await workloads(cluster, namespace), await hub_objects(hub)
        assert "ManifestWork" in await run("backup", path)
        assert "is in use" in await run("restore", path, status=1)

        await background.stop(controllers)
        stop_plane(plane)
        plane.api_server.command.append(f"--etcd-prefix=/{unique('empty')}")
        plane.api_server.start()
        await plane.wait_until_ready()
        assert "Nothing was changed" in await run("restore", path, "--dry-run")
        assert not await hub.list(builtin.CRDS)
        await install_hub(hub)
        plane.controllers.start()  # Its garbage collector knows every kind from the start.
        assert "reconnect by themselves" in await run("restore", path)

        restored = await hub_objects(hub)
        assert restored.keys() == before.keys()
        uids = {obj.metadata.uid for obj in restored.values()}
        for key, obj in restored.items():
            owners = obj.metadata.owner_references
            assert len(owners) == len(before[key].metadata.owner_references)
            assert {owner.uid for owner in owners} <= uids
            assert obj.json().get("spec") == before[key].json().get("spec")
            assert bool(obj.json().get("status")) == bool(before[key].json().get("status"))
        assert await joinable_sets_of(hub) == ["default", "edge"]
        assert (await hub.list(DECISIONS, TEAM))[0].status.decisions[0].cluster_name == member.name
        await reaches(hub, WORKS, "plain", member.name, "Applied", timeout=0)
        managers = (await read(hub, REPLICA_SETS, "app", TEAM))["metadata"]["managedFields"]
        assert ("gitops", "Apply") in {(entry["manager"], entry["operation"]) for entry in managers}

        controllers = background.start(Hub(plane.connection, SETTINGS).run())
        await reaches(hub, CLUSTERS, member.name, "", AVAILABLE)
        await member.catch_up()
        release = await reaches(hub, RELEASES, "shop", RELEASE_NAMESPACE, READY)
        assert (len(history), release.status.history) == (2, history)
        assert not await hub.list(builtin.SIGNING_REQUESTS)
        for key, obj in (await hub_objects(hub)).items():
            if key[0] in (WORKS.kind, ADDONS.kind):
                assert (obj.metadata.uid, obj.metadata.generation) == (restored[key].metadata.uid, 1)
        assert await workloads(cluster, namespace) == running
        await background.stop(controllers)

    async with Client(elsewhere.connection) as member.hub:
        await install_hub(member.hub)
        await member.write_bootstrap()
        # The agent asks to join before the backup is restored.
        await eventually(lambda: member.hub.find(CLUSTERS, member.name))
        assert "CA differs" in await muster("restore", path, "--kubeconfig", elsewhere.kubeconfig)
        background.start(Hub(elsewhere.connection, SETTINGS).run())
        await acceptance.accept(member.hub, member.name)
        await member.catch_up()
        for work in await member.hub.list(WORKS, member.name):
            await eventually(lambda name=work.name: member.record(name))
        assert await workloads(cluster, namespace) == running
        addon.hub = member.hub
        await addon.template(config_map("addon", namespace, version="3"))

        async def follows_the_new_hub():
            return (await read(cluster, CONFIG_MAPS, "addon", namespace))["data"] == {"version": "3"}

        await eventually(follows_the_new_hub)
        await muster("rollback", "shop", "--no-wait", "--kubeconfig", elsewhere.kubeconfig)
        await reaches(member.hub, RELEASES, "shop", RELEASE_NAMESPACE, READY)
        assert (await read(cluster, CONFIG_MAPS, "shop", namespace))["data"] == {"version": "1"}
        await background.stop_all()


@pytest.mark.slow
async def test_a_restore_that_is_refused_keeps_the_hub_paused_and_can_be_repeated(
    hub, hub_plane, hub_namespace, background, tmp_path, clock
):
    def skip_pause(_message):
        """The restore reports its progress just before it waits for the hub to stop."""
        asyncio.get_running_loop().call_soon(clock.advance, hold.SETTLE_SECONDS)

    crd, _ = custom_kind()
    crd["spec"]["group"] = group = f"{unique('g')}.open-cluster-management.io"
    crd["metadata"]["name"] = f"widgets.{group}"
    await hub.create(builtin.CRDS, crd)
    widgets = stored_resource(crd)
    body = widgets.body("mine", hub_namespace, spec={"size": 1}, status={"seen": True})
    widget = await eventually(lambda: hub.create(widgets, body))
    node = {"apiVersion": "v1", "kind": "Node", "name": "absent", "uid": "0"}
    owner = {"apiVersion": widgets.api_version, "kind": "Widget", "name": "mine", "uid": widget.metadata.uid}
    await hub.create(CONFIG_MAPS, CONFIG_MAPS.body("owned", hub_namespace, {"ownerReferences": [owner]}))
    await hub.create(CONFIG_MAPS, config_map("unrelated", hub_namespace))
    await hub.create(PLACEMENTS, PLACEMENTS.body("edited", hub_namespace, spec={"numberOfClusters": 1}))
    await collect.backup(hub, path := tmp_path / "backup")
    header, everything = archive.read(path)
    objects = [
        saved
        for saved in everything
        if saved.object.metadata.namespace == hub_namespace or group in saved.object.name
    ]
    assert sorted(saved.object.name for saved in objects) == ["edited", "mine", "owned", f"widgets.{group}"]

    def extra(resource, name, metadata, **fields):
        whole = resource.seen_as(Document)
        text = msgspec.json.encode(whole.body(name, hub_namespace, {"uid": name} | metadata, **fields))
        return archive.SavedObject(whole, whole.decode(text))

    objects.append(extra(CONFIG_MAPS, "orphan", {"ownerReferences": [node]}))
    empty = extra(WORKS, "empty", {}, spec={})
    await hub.delete(CONFIG_MAPS, await hub.get(CONFIG_MAPS, "owned", hub_namespace))
    await hub.delete(builtin.CRDS, await hub.get(builtin.CRDS, f"widgets.{group}"))
    await gone(hub, builtin.CRDS, f"widgets.{group}")
    await hub.patch(PLACEMENTS, "edited", hub_namespace, {"spec": {"numberOfClusters": 2}})
    service = Hub(hub_plane.connection)
    background.start(service.run())
    await eventually(lambda: service._manager)

    result = await restore(hub, header, [*objects, empty], merge=True, progress=skip_pause)
    assert [refusal.partition(":")[0] for refusal in result.refused] == [
        f"ManifestWork {hub_namespace}/empty"
    ]
    assert result.notes == [
        f"ConfigMap {hub_namespace}/orphan is restored without its owner, Node absent, which does not exist here"
    ]
    await eventually(lambda: service._manager is None)
    with pytest.raises(MusterError, match="half restored"):
        await collect.backup(hub, tmp_path / "another")
    with pytest.raises(MusterError, match="another restore"):
        await restore(hub, header, objects)

    result = await restore(hub, header, [*objects, empty], merge=True, progress=skip_pause, partial=True)
    await eventually(lambda: service._manager)
    widget = await hub.get(widgets, "mine", hub_namespace)
    assert widget.json()["status"] == {"seen": True}
    owned = await hub.get(CONFIG_MAPS, "owned", hub_namespace)
    assert owned.metadata.owner_references[0].uid == widget.metadata.uid
    assert (await hub.get(CONFIG_MAPS, "orphan", hub_namespace)).metadata.owner_references == []
    assert (await hub.get(PLACEMENTS, "edited", hub_namespace)).spec.number_of_clusters == 2
    await hub.delete(builtin.CRDS, await hub.get(builtin.CRDS, f"widgets.{group}"))
    await hub.delete(PLACEMENTS, await hub.get(PLACEMENTS, "edited", hub_namespace))
