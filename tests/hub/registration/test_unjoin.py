"""`muster unjoin` asks first, and leaves data unless it is told to delete that."""

import asyncio
import io

import pytest

from muster.admin.membership.removal import remove_cluster
from muster.api.cluster import ACCEPTED, CLUSTERS
from muster.api.conditions import find
from muster.api.kept import DELETE_DATA, KEPT
from muster.api.work import WORKS
from muster.errors import MusterError, UsageError
from muster.works.orphaning import Rule, rules_in
from tests.hub.releases.shipping import App
from tests.hub.replicasets.fleet import Fleet
from tests.support.claims import claim, remaining_claims
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.waiting import eventually, gone, reaches, unique


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def unjoin(hub, hub_plane, member, tmp_path):
    app = App(hub, hub_plane.kubeconfig, tmp_path)
    return lambda *flags: app.muster("unjoin", member.name, f"--dir={tmp_path}", *flags)


async def test_it_asks_first_and_data_stays(unjoin, member, hub, cluster, namespace, monkeypatch):
    await member.deliver("shop", [claim("data", namespace), config_map("app", namespace)])
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    for flags in [], ["--force"], ["--delete-data"]:
        with pytest.raises(UsageError, match="pass --yes, or --keep-objects"):
            await unjoin(*flags)
    monkeypatch.setattr("sys.stdin", Terminal("n\ny\n"))
    with pytest.raises(MusterError, match="nothing was done"):
        await unjoin()
    # As an interrupted `--delete-data` leaves it.
    left = await hub.patch(CLUSTERS, member.name, "", {"metadata": {"annotations": {DELETE_DATA: "true"}}})
    assert not left.deleting

    printed = await unjoin()
    assert f"1 work (shop) from {member.name}. Volumes and their data stay." in printed
    assert f"PersistentVolumeClaim {namespace}/data" in printed
    assert await remaining_claims(cluster, namespace) == ["data"]
    assert await cluster.find(CONFIG_MAPS, "app", namespace) is None
    assert await hub.list(KEPT, member.name) == []


async def test_delete_data_also_deletes_what_was_kept_earlier(unjoin, member, hub, cluster, namespace):
    await member.deliver("old", [claim("earlier", namespace)])
    await member.withdraw("old")
    await member.deliver("shop", [claim("data", namespace)])
    assert await remaining_claims(cluster, namespace) == ["data", "earlier"]
    assert "stay" not in await unjoin("--delete-data", "--yes")
    assert await remaining_claims(cluster, namespace) == []


async def test_a_later_cluster_does_not_inherit_the_list_of_kept_objects(running_hub, hub):
    name = unique("c")

    async def join():
        await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
        return await reaches(hub, CLUSTERS, name, "", ACCEPTED)

    first = await join()
    await hub.create(KEPT, KEPT.body("shop", name, spec={}))
    await hub.delete(CLUSTERS, first)
    await gone(hub, CLUSTERS, name)
    assert await hub.find(KEPT, "shop", name)
    await join()
    assert await hub.list(KEPT, name) == []


@pytest.mark.parametrize("force", [False, True])
async def test_an_agent_that_knows_no_data_must_apply_orphaning_rules_first(running_hub, hub, force):
    """The test plays OCM's agent."""
    name, agent = unique("c"), Fleet(hub, None, "", None)
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
    await reaches(hub, CLUSTERS, name, "", ACCEPTED)
    sent = await hub.create(WORKS, work("shop", name, [claim("data", "ns")]))
    await agent.hold(sent)
    meta = {"ordinal": 0, "resource": "persistentvolumeclaims", "kind": "PersistentVolumeClaim"}
    manifests = [{"resourceMeta": meta | {"namespace": "ns", "name": "data"}, "conditions": []}]
    await agent.report(sent, {"Applied": True}, resourceStatus={"manifests": manifests})
    removal = asyncio.create_task(remove_cluster(hub, name))

    waiting = await reaches(hub, CLUSTERS, name, "", "Deleting", "False")
    assert "which objects of these works stay: shop" in find(waiting.status.conditions, "Deleting").message
    prepared = await hub.get(WORKS, "shop", name)
    assert rules_in(prepared.spec.delete_option) == [Rule("", "persistentvolumeclaims", "ns", "data")]
    assert not prepared.deleting
    if force:
        await remove_cluster(hub, name, force=True)
    else:
        await agent.report(prepared, {"Applied": True})

        async def is_deleting():
            return (await hub.get(WORKS, "shop", name)).deleting

        await eventually(is_deleting)
        await agent.hold(prepared, False)
    (line,) = await removal
    assert "PersistentVolumeClaim ns/data" in line
    assert await hub.list(WORKS, name) == []
