"""The kubeadm controller alone, with the hub's own RBAC. The tests decide how its operations end."""

import re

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
from muster.runtime.tasks import gather_all
from tests.support.commands import muster
from tests.support.waiting import eventually, gone, reaches, unique


class ClusterUnderTest:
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
        created = [
            operation
            for operation in await self.hub.list(OPERATIONS)
            if operation.spec.target == f"cluster/{self.name}"
        ]
        return sorted(created, key=lambda operation: operation.name)

    async def types(self):
        return [operation.spec.type for operation in await self.operations()]

    async def end(self, type, phase="Succeeded"):
        async def waiting():
            return [operation for operation in await self.operations() if not operation.ended]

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

    async def delete(self, mode):
        await kubeadm.delete(self.hub, await self.hub.get(KUBEADM_CLUSTERS, self.name), mode, dry_run=False)

    async def clean_up(self):
        created = [(KUBEADM_CLUSTERS, self.name), (CLUSTERS, self.name)]
        created += [(OPERATIONS, operation.name) for operation in await self.operations()]
        for resource, name in [*created, *((FLEET_NODES, name) for name in self.nodes)]:
            if found := await self.hub.find(resource, name):
                await self.hub.patch(resource, name, "", {"metadata": {"finalizers": []}})
                await self.hub.delete(resource, found)


@pytest.fixture
async def subject(hub, background):
    subject = ClusterUnderTest(hub, await connect_hub(hub), background)
    subject.running = subject.start()
    yield subject
    await background.stop_all()
    await subject.clean_up()


async def test_each_edit_gets_one_operation_in_order_even_with_two_hubs(subject, background):
    subject.start()
    await subject.create()
    await subject.end("Create")
    await subject.reaches("Ready")
    first, second = await subject.node(), await subject.node()

    await subject.edit(workers=[first])
    await subject.reaches("Updating")
    await background.stop(subject.running)
    subject.start()
    await subject.edit(workers=[first, second])
    assert (await subject.end("Update")).spec.steps[0].nodes == [first]
    assert (await subject.end("Update")).spec.steps[0].nodes == [second]
    await subject.end("CatchUp")  # No task has said that it has the new routes.
    await subject.reaches("Ready")
    assert (await subject.types()).count("Update") == 2


async def test_a_failed_change_is_retried_only_on_request(subject):
    await subject.create()
    await subject.end("Create", "Failed")
    assert "as told" in (await subject.reaches("Failed")).status.failure
    assert await subject.types() == ["Create"]
    await kubeadm.edit(subject.hub, subject.name, lambda _: {}, dry_run=False)
    await subject.end("Create")
    await subject.reaches("Ready")
    await subject.edit(version="1.36.0")
    await subject.reaches("Blocked")
    assert await subject.types() == ["Create", "Create"]


async def test_a_deletion_cancels_the_running_operation_and_keeps_the_nodes_until_they_are_reset(
    subject, hub
):
    await subject.create(hub={"agentImage": "muster:1"})
    await subject.reaches("Creating")
    assert (
        b'"Klusterlet"' in (await hub.get(SECRETS, f"{subject.name}.bootstrap", NAMESPACE)).data["manifests"]
    )
    await subject.delete("wipe")

    async def cancelled():
        return (await subject.operations())[0].spec.cancel

    await eventually(cancelled)
    await subject.end("Create", "Cancelled")
    await subject.end("Delete", "Failed")
    await subject.reaches("Failed")
    assert (await hub.get(FLEET_NODES, subject.nodes[0])).metadata.labels[CLUSTER_LABEL] == subject.name
    await subject.delete("wipe")
    await subject.end("Delete")
    await gone(hub, KUBEADM_CLUSTERS, subject.name)
    await gone(hub, SECRETS, f"{subject.name}.bootstrap", NAMESPACE)
    assert CLUSTER_LABEL not in (await hub.get(FLEET_NODES, subject.nodes[0])).metadata.labels


async def test_an_orphaned_cluster_is_not_touched(subject, hub):
    await subject.create()
    await subject.end("Create")
    await subject.reaches("Ready")
    await subject.delete("orphan")
    await gone(hub, KUBEADM_CLUSTERS, subject.name)
    assert await subject.types() == ["Create"]


async def test_another_cluster_of_its_name_is_neither_taken_over_nor_removed(subject, hub):
    await hub.create(CLUSTERS, CLUSTERS.body(subject.name, spec={"hubAcceptsClient": True}))
    with pytest.raises(MusterError, match="another cluster named"):
        await subject.create()
    spec = {"version": "1.34.3", "controlPlane": subject.nodes}
    await hub.create(KUBEADM_CLUSTERS, KUBEADM_CLUSTERS.body(subject.name, spec=spec))
    await subject.reaches("Blocked")
    await subject.delete("wipe")
    await gone(hub, KUBEADM_CLUSTERS, subject.name)
    assert not (await hub.get(CLUSTERS, subject.name)).deleting
    assert await subject.types() == []


@pytest.mark.slow
async def test_the_cluster_commands_write_the_spec_and_follow_operations(subject, hub, hub_plane):
    def run(verb, *arguments, status=0):
        return muster(
            "cluster", verb, subject.name, *arguments, "--kubeconfig", hub_plane.kubeconfig, status=status
        )

    server, worker, spare = [await subject.node() for _ in range(3)]
    create = [f"--control-plane={server}", f"--workers={worker}", "--version=v1.33.4", "--label=tier=edge"]
    create += ["--pod-cidr=10.1.0.0/16", "--bundle=/old.tar", "--hub-server=https://hub.test"]
    assert "It is requested" in await run("create", *create, "--no-wait")
    spec = (await hub.get(KUBEADM_CLUSTERS, subject.name)).spec
    assert (spec.version, spec.control_plane, spec.workers) == ("1.33.4", [server], [worker])
    assert (spec.network.pod_cidr, spec.packages.bundle) == ("10.1.0.0/16", "/old.tar")
    assert (spec.hub.server, spec.hub.labels) == ("https://hub.test", {"tier": "edge"})
    await subject.end("Create")
    await subject.reaches("Ready")

    assert re.search(f"^join +{spare}$", await run("scale", "--add", spare, "--dry-run"), re.MULTILINE)
    assert "with --bundle" in await run("upgrade", "--version=1.34.3", status=2)
    assert "drain-2" in await run("upgrade", "--version=1.34.3", "--bundle=/new.tar", "--dry-run")
    assert "pass --yes" in await run("restore", "absent", status=2)
    assert "there is no backup 'absent'" in await run("restore", "absent", "--yes", status=1)
    assert "runs Kubernetes 1.33.4 on 2 nodes" in await run("backup", "--every=never", "--keep=3")
    assert (await hub.get(KUBEADM_CLUSTERS, subject.name)).spec.backup.keep == 3
    listed = await muster("cluster", "list", "--kubeconfig", hub_plane.kubeconfig)
    assert re.search(f"^{subject.name} +Ready +1.33.4 +2/2 ", listed, re.MULTILINE)

    output, _ = await gather_all(run("backup", "--name=first"), subject.end("Backup"))
    assert output.endswith("backup: done\nThe backup first is taken.\n")
    assert "pass --yes" in await run("delete", status=2)
    assert not (await hub.get(KUBEADM_CLUSTERS, subject.name)).deleting
    output, _ = await gather_all(run("delete", "--yes"), subject.end("Delete"))
    assert output.endswith(f"{subject.name} is deleted.\n")
    assert await hub.find(KUBEADM_CLUSTERS, subject.name) is None
