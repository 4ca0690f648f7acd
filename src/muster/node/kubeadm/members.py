"""Draining nodes, and taking them out of the cluster. These run on a control-plane node that stays."""

from muster.api.kubeadm_steps import Check, Nodes
from muster.errors import MusterError
from muster.node.kubeadm import etcd, health
from muster.node.kubeadm.machine import Machine

DRAINED = "fleet.muster.dev/drained"  # Tells our cordon from the user's, which an upgrade must leave.


async def drain(machine: Machine, step: Nodes) -> None:
    await health.await_api(machine, 10)
    nodes = [node for node in await machine.objects("nodes") if node["name"] in step.nodes]
    if open_ones := [node["name"] for node in nodes if not node["cordoned"]]:
        await machine.kubectl("annotate", "--overwrite", "nodes", *open_ones, f"{DRAINED}=true")
    if not nodes:
        return
    options = ["--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={step.seconds}s"]
    if step.force:
        options.append("--force")
    if not all(node["ready"] for node in nodes):  # No kubelet is there to confirm that its pods have ended.
        options.append("--skip-wait-for-delete-timeout=30")
    try:
        await machine.kubectl("drain", *(node["name"] for node in nodes), *options)
    except MusterError as error:
        if "declare no controller" in str(error):
            pods = str(error).rpartition("to override): ")[2]
            raise MusterError(
                f"nothing would make these pods again: {pods}; move them, or use --force-drain"
            ) from None
        raise


async def uncordon(machine: Machine, step: Check) -> None:
    await health.check(machine, step)
    nodes = await machine.objects("nodes")
    if ours := [node["name"] for node in nodes if node["name"] in step.nodes and node["drained"]]:
        await machine.kubectl("uncordon", *ours)
        await machine.kubectl("annotate", "nodes", *ours, f"{DRAINED}-")


async def forget(machine: Machine, step: Nodes) -> None:
    """`force` says that some of them may be members of etcd."""
    await health.await_api(machine, 10)
    if step.force:
        urls = {etcd.peer_url(peer.address) for peer in machine.cluster.peers if peer.name in step.nodes}
        for member in await etcd.members(machine):
            if member["name"] != machine.name and (
                member["name"] in step.nodes or urls & {*member["peerURLs"]}
            ):
                await etcd.etcdctl(machine, "member", "remove", f"{member['ID']:x}")
        await health.await_api(machine, steady=3)  # The leader may have been among them.
    await machine.kubectl("delete", "nodes", *step.nodes, "--ignore-not-found")
