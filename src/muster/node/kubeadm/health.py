"""Checks that the cluster works, so that no operation succeeds on an exit code alone."""

from collections.abc import Iterator, Sequence

from muster.api.kubeadm import API_PORT
from muster.api.kubeadm_steps import CheckParameters, StepParameters
from muster.api.meta import Json
from muster.node.kubeadm import etcd
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import CA
from muster.node.kubeadm.proxy import is_ready
from muster.node.kubeadm.waiting import wait_until_resolved
from muster.text import listed


async def confirm_membership(machine: Machine, step: StepParameters) -> None:
    """Shows that the machine is up and a member, before anything is done that needs every one."""
    machine.context.log(f"{machine.name} is a node of {machine.cluster.name}.")


async def await_api(machine: Machine, seconds: float = 300, *, consecutive: int = 1) -> None:
    """Waits until this node's API server has been ready that many times in a row, a second apart."""
    successes = 0

    async def problem() -> str:
        nonlocal successes
        successes = successes + 1 if await is_ready(f"{machine.me.address}:{API_PORT}", CA) else 0
        return "" if successes >= consecutive else f"the API server of {machine.name} is not ready"

    await wait_until_resolved(problem, seconds)


async def check(machine: Machine, step: CheckParameters) -> None:
    await await_api(machine, step.seconds if step.check_components else 10)
    renewals: dict[str, set[str]] = {}

    async def problem() -> str:
        if found := list(node_problems(step, await machine.objects("nodes"))):
            return listed(found)
        if step.require_heartbeat:
            for lease in await machine.objects("leases", "-n", "kube-node-lease"):
                renewals.setdefault(lease["name"], set()).add(lease["renewed"])
            if silent := [name for name in step.nodes if len(renewals.get(name, ())) < 2]:
                return listed([f"the kubelet of {name} has not reported" for name in silent])
        return await _cluster_problem(machine, step) if step.check_components else ""

    await wait_until_resolved(problem, step.seconds, pause=2)
    if step.token:
        name = f"bootstrap-token-{step.token.partition('.')[0]}"
        await machine.kubectl("delete", "secret", "-n", "kube-system", name, "--ignore-not-found")


def node_problems(step: CheckParameters, nodes: Sequence[Json]) -> Iterator[str]:
    by_name = {node["name"]: node for node in nodes}
    for name in step.nodes:
        if name not in by_name:
            yield f"node {name} has not registered"
        elif not by_name[name]["ready"]:
            yield f"node {name} is not Ready"
        elif step.version and by_name[name]["version"] != f"v{step.version}":
            yield f"node {name} runs {by_name[name]['version']}"


async def _cluster_problem(machine: Machine, step: CheckParameters) -> str:
    servers = [peer for peer in machine.cluster.peers if peer.control_plane and peer.name in step.nodes]
    for peer in servers:
        if not await is_ready(f"{peer.address}:{API_PORT}", CA):
            return f"the API server of {peer.name} is not ready"
    # A user may have replaced either with something else, so only those that exist are checked.
    present = {
        workload["name"] for workload in await machine.objects("deployments,daemonsets", "-n", "kube-system")
    }
    for name, label in (("kube-proxy", "kube-proxy"), ("coredns", "kube-dns")):
        pods = await machine.objects("pods", "-n", "kube-system", "-l", f"k8s-app={label}")
        serving = {pod["node"] for pod in pods if pod["ready"] and not pod["deleted"]}
        unserved = [node for node in step.nodes if node not in serving]
        if name in present and unserved and (name == "kube-proxy" or not serving):
            return f"{name} is not ready on {listed(unserved)}"
    voting = {member["name"] for member in await etcd.members(machine) if not member.get("isLearner")}
    if absent := [peer.name for peer in servers if peer.name not in voting]:
        return f"{absent[0]} is not a member of etcd"
    return ""
