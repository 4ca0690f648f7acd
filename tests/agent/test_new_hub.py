"""An agent whose hub is rebuilt, or replaced by another."""

import pytest

from muster.admin.membership import acceptance
from muster.api.cluster import CLUSTERS
from muster.api.work import APPLIED_WORKS
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.planes import stop_plane
from tests.support.waiting import eventually, gone, unique

SETTINGS = HubSettings(leader_election=False)


@pytest.mark.parametrize("same_authority", [True, False], ids=["same-ca", "new-ca"])
@pytest.mark.slow
async def test_objects_keep_their_uids_when_the_hub_is_rebuilt(
    new_plane, cluster, namespace, background, tmp_path, clock, same_authority
):
    plane, name = await new_plane(install_hub, hub=True), unique("w")
    manifests = [config_map("a", namespace)]
    controllers = background.start(Hub(plane.connection, SETTINGS).run())
    async with Client(plane.connection) as hub:
        member = await Member(hub, cluster, background, tmp_path).join()
        await member.deliver(name, manifests)
        uid = (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid
        await background.stop(controllers)
        stop_plane(plane)

        if same_authority:
            plane.api_server.command.append(f"--etcd-prefix=/{unique('empty')}")
            plane.api_server.start()
            await plane.wait_until_ready()
            await install_hub(hub)
            plane.controllers.start()
        else:
            plane = await new_plane(install_hub, hub=True, port=int(hub.server.rpartition(":")[2]))
            hub.transport.use(plane.connection)
        background.start(Hub(plane.connection, SETTINGS).run())
        await member.write_bootstrap()
        await clock.advance_until(lambda: hub.find(CLUSTERS, member.name), step=2)
        await acceptance.accept(hub, member.name)
        await member.reaches("ManagedClusterConditionAvailable")
        await member.catch_up()  # The agent has now seen a hub without the work.
        await member.deliver(name, manifests)
        assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid == uid
        await member.withdraw(name)
        assert await cluster.find(CONFIG_MAPS, "a", namespace) is None
        await background.stop_all()


@pytest.mark.slow
async def test_the_same_work_on_another_hub_adopts_the_objects(
    member, new_plane, cluster, namespace, background
):
    moved, left = unique("w"), unique("w")
    await member.deliver(moved, [config_map("moved", namespace)])
    await member.deliver(left, [config_map("left", namespace)])
    uid, old_record = (
        (await cluster.get(CONFIG_MAPS, "moved", namespace)).metadata.uid,
        member.record_name(moved),
    )
    plane = await new_plane(install_hub, hub=True)
    background.start(Hub(plane.connection, SETTINGS).run())
    async with Client(plane.connection) as member.hub:
        await member.write_bootstrap()
        await eventually(lambda: member.hub.find(CLUSTERS, member.name))
        await acceptance.accept(member.hub, member.name)
        await member.deliver(moved, [config_map("moved", namespace)])
        await gone(cluster, APPLIED_WORKS, old_record)
        assert (await cluster.get(CONFIG_MAPS, "moved", namespace)).metadata.uid == uid
        await member.withdraw(moved)
        assert await cluster.find(CONFIG_MAPS, "moved", namespace) is None
        assert await cluster.find(CONFIG_MAPS, "left", namespace)
        await background.stop_all()
