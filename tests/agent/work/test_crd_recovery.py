"""The CRD of AppliedManifestWork is deleted."""

import pytest

from muster.agent.work.handover import HANDOVER_LABEL
from muster.api.builtin import ADMISSION_POLICY_BINDINGS, CRDS, SECRETS
from muster.api.cluster import AGENT_NAMESPACE
from muster.api.conditions import find
from muster.api.work import APPLIED_WORKS, KEEP_ADOPTED, WORKS
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from tests.agent.work.test_deletion import config_map_uids, lose_work
from tests.agent.work.test_safety import forbid
from tests.support.fleet import Member, connect_agent
from tests.support.objects import CONFIG_MAPS, config_map, custom_kind
from tests.support.waiting import eventually, gone, unique


@pytest.mark.slow
async def test_the_agent_recovers_and_still_owns_its_objects(
    running_hub, hub, new_plane, background, tmp_path
):
    plane = await new_plane(lambda client: install_cluster(client, AGENT_NAMESPACE))
    live, deleted, lost = (unique("w") for _ in range(3))
    async with Client(plane.connection) as cluster:
        member = await Member(hub, cluster, background, tmp_path, await connect_agent(plane)).join()
        await cluster.create(CONFIG_MAPS, config_map("theirs", "default"))
        manifests = [config_map(key, "default") for key in ("theirs", "ours", "dropped")]
        await member.deliver(live, manifests, {KEEP_ADOPTED: "true"})
        for name in (deleted, lost):
            await member.deliver(name, [config_map(name, "default")], {KEEP_ADOPTED: "true"})
        await lose_work(member, lost)
        await member.start()
        before, old = await config_map_uids(cluster, "default"), await member.record(live)

        async def recovered():
            records = await cluster.list(APPLIED_WORKS)
            assert len(records) == 3
            assert old.metadata.uid not in {record.metadata.uid for record in records}
            assert not any(record.deleting for record in records)
            return not await cluster.list(SECRETS, labels=HANDOVER_LABEL)

        await cluster.delete(CRDS, await cluster.get(CRDS, APPLIED_WORKS.full_name))
        await eventually(recovered)
        await member.work_reaches(live)
        assert await config_map_uids(cluster, "default") == before

        # This time it may not install the CRD, and it is restarted while its works change.
        await forbid(
            cluster, CRDS, "CREATE", "true", lambda: cluster.create(CRDS, custom_kind()[0], dryRun="All")
        )
        await cluster.delete(CRDS, await cluster.get(CRDS, APPLIED_WORKS.full_name))

        async def reported():
            applied = find((await hub.get(WORKS, live, member.name)).status.conditions, "Applied")
            return applied.status == "False" and "cannot be installed again" in applied.message

        await eventually(reported)
        await member.stop()
        await member.send(live, manifests[:2])
        await member.withdraw(deleted, wait=False)
        await cluster.delete(ADMISSION_POLICY_BINDINGS, (await cluster.list(ADMISSION_POLICY_BINDINGS))[0])
        await member.start()
        await member.work_reaches(live)
        await gone(hub, WORKS, deleted, member.name)
        assert await config_map_uids(cluster, "default") == {
            key: before[key] for key in ("theirs", "ours", lost)
        }
        await member.withdraw(live)
        await cluster.delete(APPLIED_WORKS, await eventually(lambda: member.record(lost)))
        await gone(cluster, APPLIED_WORKS, member.record_name(lost))
        assert (await config_map_uids(cluster, "default")).keys() == {"theirs"}
        await background.stop_all()
