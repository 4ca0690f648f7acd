"""Drains, uncordons and removes nodes. These actions run on a control-plane node that stays."""

from muster.api.kubeadm_steps import CheckParameters, NodesParameters
from muster.errors import MusterError
from muster.node.context import CommandFailed
from muster.node.kubeadm import etcd, health
from muster.node.kubeadm.machine import Machine

DRAINED = "fleet.muster.dev/drained"  # Distinguishes our cordon from the user's, which an upgrade must keep.


async def drain(machine: Machine, step: NodesParameters) -> None:
    await health.await_api(machine, 10)
    nodes = [node for node in await machine.objects("nodes") if node["name"] in step.nodes]
    if uncordoned := [node["name"] for node in nodes if not node["cordoned"]]:
        await machine.kubectl("annotate", "--overwrite", "nodes", *uncordoned, f"{DRAINED}=true")
    if not nodes:
        return
    options = ["--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={step.seconds}s"]
    if step.force:
        options.append("--force")
    if not all(node["ready"] for node in nodes):  # No kubelet is there to confirm that its pods have ended.
        options.append("--skip-wait-for-delete-timeout=30")
    try:
        await machine.kubectl("drain", *(node["name"] for node in nodes), *options)
    except CommandFailed as error:
        if "declare no controller" in error.output:
            pods = error.output.rpartition("to override): ")[2]
            raise MusterError(
                f"these pods have no controller to recreate them: {pods}; move them, or use --force-drain"
            ) from None
        raise


async def uncordon(machine: Machine, step: CheckParameters) -> None:
    await health.check(machine, step)
    nodes = await machine.objects("nodes")
    if cordoned_by_us := [node["name"] for node in nodes if node["name"] in step.nodes and node["drained"]]:
        await machine.kubectl("uncordon", *cordoned_by_us)
        await machine.kubectl("annotate", "nodes", *cordoned_by_us, f"{DRAINED}-")


async def remove_nodes(machine: Machine, step: NodesParameters) -> None:
    """Removes the nodes from Kubernetes, and with `force` from etcd too."""
    await health.await_api(machine, 10)
    if step.force:
        urls = {etcd.peer_url(peer.address) for peer in machine.cluster.peers if peer.name in step.nodes}
        for member in await etcd.members(machine):
            if member["name"] != machine.name and (
                member["name"] in step.nodes or urls & {*member["peerURLs"]}
            ):
                await etcd.etcdctl(machine, "member", "remove", f"{member['ID']:x}")
        await health.await_api(machine, consecutive=3)  # The leader may have been among them.
    await machine.kubectl("delete", "nodes", *step.nodes, "--ignore-not-found")
