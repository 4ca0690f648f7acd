"""The controller alone, with the hub's own rights. The tests say how its operations end."""

import pytest

from muster.admin.clusters import kubeadm
from muster.api.builtin import SECRETS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition
from muster.api.kubeadm import KUBEADM_CLUSTERS, READY
from muster.api.node import CLUSTER_LABEL, FLEET_NODES, NAMESPACE
from muster.api.operation import OPERATIONS
from muster.errors import MusterError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.accounts import connect_hub
from tests.support.waiting import eventually, gone, reaches, unique


class Yard:
    def __init__(self, hub, connection, background):
        self.hub, self._connection, self._background = hub, connection, background
        self.name, self.nodes = unique("k"), []

    def start(self):
        settings = HubSettings(controllers=("kubeadm",), leader_election=False)
        return self._background.start(Hub(self._connection, settings).run())

    async def node(self):
        node = await self.hub.create(FLEET_NODES, FLEET_NODES.body(unique("n")))
        self.nodes.append(node.name)
        ready = condition("Ready", True, "AgentReady", "")
        ready.last_transition_time = node.metadata.creation_timestamp
        status = {"conditions": [ready], "host": {"nodeIP": f"192.0.2.{len(self.nodes)}"}}
        await self.hub.patch(FLEET_NODES, node.name, "", {"status": status}, subresource="status")
        return node.name

    async def operations(self):
        made = [
            each for each in await self.hub.list(OPERATIONS) if each.spec.target == f"cluster/{self.name}"
        ]
        return sorted(made, key=lambda each: each.name)

    async def types(self):
        return [each.spec.type for each in await self.operations()]

    async def end(self, type, phase="Succeeded"):
        async def waiting():
            return [each for each in await self.operations() if not each.ended]

        (operation,) = await eventually(waiting)
        assert operation.spec.type == type
        steps = [{"name": step.name, "phase": phase} for step in operation.spec.steps]
        status = {"phase": phase, "steps": steps, "message": "as told"}
        await self.hub.patch(OPERATIONS, operation.name, "", {"status": status}, subresource="status")
        return operation

    async def create(self, **spec):
        spec = {"version": "1.34.3", "controlPlane": [await self.node()]} | spec
        await kubeadm.create(self.hub, self.name, spec, b"", dry_run=False)

    def edit(self, **spec):
        return self.hub.patch(KUBEADM_CLUSTERS, self.name, "", {"spec": spec})

    def reaches(self, reason):
        return reaches(self.hub, KUBEADM_CLUSTERS, self.name, "", READY, str(reason == "Ready"), reason)

    async def delete(self, manner):
        await kubeadm.delete(self.hub, await self.hub.get(KUBEADM_CLUSTERS, self.name), manner, dry_run=False)

    async def clean_up(self):
        made = [(KUBEADM_CLUSTERS, self.name), (CLUSTERS, self.name)]
        made += [(OPERATIONS, each.name) for each in await self.operations()]
        for resource, name in [*made, *((FLEET_NODES, name) for name in self.nodes)]:
            if found := await self.hub.find(resource, name):
                await self.hub.patch(resource, name, "", {"metadata": {"finalizers": []}})
                await self.hub.delete(resource, found)


@pytest.fixture
async def yard(hub, background):
    yard = Yard(hub, await connect_hub(hub), background)
    yard.running = yard.start()
    yield yard
    await background.stop_all()
    await yard.clean_up()


async def test_one_edit_is_one_operation_even_with_two_hubs_and_edits_wait_their_turn(yard, background):
    yard.start()
    await yard.create()
    await yard.end("Create")
    await yard.reaches("Ready")
    first, second = await yard.node(), await yard.node()

    await yard.edit(workers=[first])
    await yard.reaches("Updating")
    await background.stop(yard.running)
    yard.start()
    await yard.edit(workers=[first, second])
    assert (await yard.end("Update")).spec.steps[0].nodes == [first]
    assert (await yard.end("Update")).spec.steps[0].nodes == [second]
    await yard.end("CatchUp")  # No task has said that it has the new routes.
    await yard.reaches("Ready")
    assert (await yard.types()).count("Update") == 2


async def test_a_failed_change_is_not_tried_again_until_someone_asks(yard):
    await yard.create()
    await yard.end("Create", "Failed")
    assert "as told" in (await yard.reaches("Failed")).status.failure
    assert await yard.types() == ["Create"]
    await kubeadm.edit(yard.hub, yard.name, lambda _: {}, dry_run=False)
    await yard.end("Create")
    await yard.reaches("Ready")
    await yard.edit(version="1.36.0")
    await yard.reaches("Blocked")
    assert await yard.types() == ["Create", "Create"]


async def test_a_deletion_stops_what_runs_and_holds_the_nodes_until_they_are_clean(yard, hub):
    await yard.create(hub={"agentImage": "muster:1"})
    await yard.reaches("Creating")
    assert b'"Klusterlet"' in (await hub.get(SECRETS, f"{yard.name}.bootstrap", NAMESPACE)).data["manifests"]
    await yard.delete("wipe")

    async def cancelled():
        return (await yard.operations())[0].spec.cancel

    await eventually(cancelled)
    await yard.end("Create", "Cancelled")
    await yard.end("Delete", "Failed")
    await yard.reaches("Failed")
    assert (await hub.get(FLEET_NODES, yard.nodes[0])).metadata.labels[CLUSTER_LABEL] == yard.name
    await yard.delete("wipe")
    await yard.end("Delete")
    await gone(hub, KUBEADM_CLUSTERS, yard.name)
    await gone(hub, SECRETS, f"{yard.name}.bootstrap", NAMESPACE)
    assert CLUSTER_LABEL not in (await hub.get(FLEET_NODES, yard.nodes[0])).metadata.labels


async def test_an_orphaned_cluster_is_not_touched(yard, hub):
    await yard.create()
    await yard.end("Create")
    await yard.reaches("Ready")
    await yard.delete("orphan")
    await gone(hub, KUBEADM_CLUSTERS, yard.name)
    assert await yard.types() == ["Create"]


async def test_another_cluster_of_its_name_is_neither_taken_over_nor_removed(yard, hub):
    await hub.create(CLUSTERS, CLUSTERS.body(yard.name, spec={"hubAcceptsClient": True}))
    with pytest.raises(MusterError, match="another cluster named"):
        await yard.create()
    spec = {"version": "1.34.3", "controlPlane": yard.nodes}
    await hub.create(KUBEADM_CLUSTERS, KUBEADM_CLUSTERS.body(yard.name, spec=spec))
    await yard.reaches("Blocked")
    await yard.delete("wipe")
    await gone(hub, KUBEADM_CLUSTERS, yard.name)
    assert not (await hub.get(CLUSTERS, yard.name)).deleting
    assert await yard.types() == []
