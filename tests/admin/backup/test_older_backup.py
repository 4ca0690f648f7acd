"""A backup that is older than what the clusters have takes none of them back."""

import pytest

from muster.admin.doctor import run_checks
from muster.admin.membership.removal import remove_cluster
from muster.api.reasons.release import OLDER_THAN_CLUSTER
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import APPLY_FAILED, RESTORED, WORKS
from muster.hub.service import Hub
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from tests.admin.backup.test_restore import SETTINGS, TEAM, populate, workloads
from tests.hub.releases.shipping import App
from tests.support.claims import claim, remaining_claims
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, deployment, read
from tests.support.planes import stop_plane
from tests.support.waiting import eventually, reaches, unique


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_nothing_changes_on_a_cluster_until_it_is_applied_again(
    new_plane, cluster, namespace, background, tmp_path
):
    plane, path = await new_plane(install_hub, hub=True), tmp_path / "hub.backup"
    controllers = background.start(Hub(plane.connection, SETTINGS).run())
    async with Client(plane.connection) as hub:
        member = await Member(hub, cluster, background, tmp_path, leader_election=False).join()
        app = App(hub, plane.kubeconfig, tmp_path)
        addon = await populate(hub, member, namespace, app.muster)

        async def edit_templates(version):
            workload = {"manifests": [deployment("app", namespace, f"app:{version}", replicas=0)]}
            await hub.patch(
                REPLICA_SETS, "app", TEAM, {"spec": {"manifestWorkTemplate": {"workload": workload}}}
            )
            await addon.template(config_map("addon", namespace, version=version))

        async def roll_out(version):
            await edit_templates(version)
            await member.send("plain", [config_map("plain", namespace, version=version)])
            shop = app.file([config_map("shop", namespace, version=version), claim("data", namespace)])
            await app.muster("apply", "shop", "-f", shop, "--no-wait")

            async def has_arrived():
                for name in "plain", "shop", "addon":
                    assert (await read(cluster, CONFIG_MAPS, name, namespace))["data"] == {"version": version}
                assert f"app:{version}" in str((await read(cluster, DEPLOYMENTS, "app", namespace))["spec"])
                works = await hub.list(WORKS, member.name)
                for work in works:
                    await reaches(hub, WORKS, work.name, member.name, "Applied", timeout=0)
                return await remaining_claims(cluster, namespace) == ["data"]

            await eventually(has_arrived)

        # The backup catches a replica set and an add-on whose rollouts have not started.
        await background.stop(controllers)
        await edit_templates("3")
        await app.muster("backup", path)
        controllers = background.start(Hub(plane.connection, SETTINGS).run())
        await roll_out("4")
        running = await workloads(cluster, namespace)

        await background.stop(controllers)
        stop_plane(plane)
        plane.api_server.command.append(f"--etcd-prefix=/{unique('empty')}")
        plane.api_server.start()
        await plane.wait_until_ready()
        await install_hub(hub)
        plane.controllers.start()
        assert "`muster doctor` names those" in await app.muster("restore", path)
        background.start(Hub(plane.connection, SETTINGS).run())

        async def all_are_held():
            works = await hub.list(WORKS, member.name)
            assert sorted(work.metadata.generation for work in works) == [1, 1, 2, 2]
            for work in works:
                await reaches(hub, WORKS, work.name, member.name, APPLY_FAILED, "True", OLDER_THAN_CLUSTER, 0)
            return works

        held = await eventually(all_are_held)
        await member.catch_up()
        assert await workloads(cluster, namespace) == running
        assert await remaining_claims(cluster, namespace) == ["data"]
        (finding,) = [found for found in (await run_checks(hub)).findings if found.check == "works"]
        assert all(work.key in finding.problem for work in held)

        await roll_out("5")
        assert not [found for found in (await run_checks(hub)).findings if found.check == "works"]

        # Leaving edits each work's deleteOption, which must not end a hold.
        running, plain = await workloads(cluster, namespace), await hub.get(WORKS, "plain", member.name)
        older = {
            "metadata": {"annotations": {RESTORED: str(plain.metadata.generation + 1)}},
            "spec": {"workload": {"manifests": [config_map("plain", namespace, version="2")]}},
        }
        await hub.patch(WORKS, "plain", member.name, older)
        await member.work_reaches("plain", APPLY_FAILED, "True", OLDER_THAN_CLUSTER)
        await remove_cluster(hub, member.name, keep_objects=True)
        assert await workloads(cluster, namespace) == running
