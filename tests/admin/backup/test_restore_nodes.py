"""A hub with nodes is restored on another API server, while NATS and the node's agent keep running."""

import asyncio

import pytest

from muster.admin.backup.restore import restore
from muster.api.kubeadm import ID_LABEL, INTENT, KUBEADM_CLUSTERS, READY, REQUEST_PREFIX
from muster.api.operation import OPERATIONS, new_operation
from muster.backups import archive, collect
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.local.nats import Nats
from muster.local.ports import free_port
from tests.support.nats import require_nats
from tests.support.nodes import Gate, NodeTestbed, noop, shell
from tests.support.waiting import reaches

pytestmark = pytest.mark.slow


async def being_built(site, node, gate):
    """A cluster at its second generation, whose operation has been made but is not in its status yet."""
    hub, spec = site.hub, {"version": "1.33.0", "controlPlane": [node.name]}
    asked = {"annotations": {REQUEST_PREFIX + "restore": "nightly/1"}}
    await hub.create(KUBEADM_CLUSTERS, KUBEADM_CLUSTERS.body("prod", "", asked, spec=spec))
    cluster = await hub.patch(KUBEADM_CLUSTERS, "prod", "", {"spec": {"version": "1.34.0"}})
    await hub.patch(KUBEADM_CLUSTERS, "prod", "", {"status": {"id": cluster.id}}, "status")
    intent = '{"format":1,"type":"Create","generation":2,"version":""}'
    metadata = {"labels": {ID_LABEL: cluster.id}, "annotations": {INTENT: intent}}
    steps = [shell("first", [node], gate.script), noop("second", [node])]
    body = new_operation(f"prod-{cluster.id[:5]}-1", "cluster/prod", steps, metadata, type="Create")
    operation = await hub.create(OPERATIONS, body)
    await gate.reached()
    return cluster, operation


async def test_a_node_reconnects_and_no_step_runs_twice(new_plane, background, tmp_path):
    require_nats()
    lost, new = await asyncio.gather(new_plane(install_hub, hub=True), new_plane(hub=True))
    nats, gate, path = Nats(tmp_path, free_port()), Gate(tmp_path), tmp_path / "hub.backup"
    async with Client(lost.connection) as old, Client(new.connection) as hub:
        site = NodeTestbed(old, lost, background, tmp_path)
        try:
            await nats.start(old)
            await site.start_hub()
            await site.admits_nodes()
            node = await site.node()
            finished = await site.run(noop("only", [node]))
            cluster, unfinished = await being_built(site, node, gate)
            await collect.backup(old, path)
            gate.open()
            await site.ends(unfinished)
            await site.stop_hub()

            result = await restore(hub, *archive.read(path))
            assert result.refused == []
            assert sorted(result.notes) == [
                "KubeadmCluster prod had an open request, restore; ask again if it is still needed",
                f"Operation {unfinished.name} had not finished, and is cancelled; check its nodes before retrying it",
            ]
            site.hub = hub
            background.start(Hub(new.connection, HubSettings(controllers=("nodes", "kubeadm"))).run())
            await site.ends(unfinished, "Cancelled")
            restored = await reaches(hub, KUBEADM_CLUSTERS, "prod", "", READY, "False", "Failed")
            assert (restored.id, restored.status.answers) == (cluster.id, {})

            later = await site.run(noop("only", [node]))
            assert len(gate.visitors) == 1
            operations = {operation.name: operation for operation in await hub.list(OPERATIONS)}
            assert operations.keys() == {finished.name, unfinished.name, later.name}
            assert await site.attempts(operations[finished.name]) == [("only", node.name, "Succeeded")]
        finally:
            gate.open()
            await background.stop_all()
            nats.child.kill()
