"""Finds and removes FleetNodes."""

from collections.abc import Sequence

from muster import clock
from muster.admin.nodes.nats import node_link, require_authority
from muster.api.node import CLUSTER_LABEL, FLEET_NODES, FleetNode
from muster.api.operation import TASKS
from muster.bus import subjects
from muster.bus.link import NoReply
from muster.errors import MusterError
from muster.kube.client import Client


async def get_node(hub: Client, name: str) -> FleetNode:
    node = await hub.find(FLEET_NODES, name)
    if node is None:
        await require_authority(hub)
        raise MusterError(f"there is no node {name}; see `muster node list`")
    return node


async def is_connected(hub: Client, node: FleetNode) -> bool:
    """Asks its agent, since a node stays Ready for minutes after its machine has died."""
    async with node_link(hub, subjects.LOG) as link:
        try:  # Every version of the agent answers this, if only with a refusal.
            await link.request(subjects.to_node(node.spec.public_key, subjects.LOG), b"{}")
        except NoReply:
            return False
    return True


async def removable_nodes(hub: Client, names: Sequence[str], *, force: bool) -> list[FleetNode]:
    nodes = [await get_node(hub, name) for name in names]
    busy = (
        {}
        if force
        else {task.spec.node_uid: task for task in await hub.list(TASKS) if task.phase == "Running"}
    )
    for node in () if force else nodes:
        if cluster := node.metadata.labels.get(CLUSTER_LABEL):
            raise MusterError(
                f"{node.name} is part of the cluster {cluster}; take it out with `muster cluster scale`, "
                "or pass --force if the machine is gone"
            )
        if task := busy.get(node.metadata.uid):
            raise MusterError(
                f"{node.name} is running the operation {task.spec.operation}; wait or cancel that, "
                "or pass --force if the machine is gone"
            )
    return nodes


async def remove_nodes(hub: Client, names: Sequence[str], *, force: bool, timeout: float) -> None:
    """Deletes nodes, after checking all of them. Returns once their credentials are revoked."""
    nodes = await removable_nodes(hub, names, force=force)
    for node in nodes:
        await hub.delete(FLEET_NODES, node)
    deadline = clock.monotonic() + timeout
    for node in nodes:
        while (found := await hub.find(FLEET_NODES, node.name)) and found.metadata.uid == node.metadata.uid:
            if clock.monotonic() > deadline:
                raise MusterError(
                    f"{node.name} is marked for removal, which continues once `muster hub` is running"
                )
            await clock.sleep(0.1)
