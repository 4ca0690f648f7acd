"""Starts the cluster's own agent, and reports its key, by which the hub recognises its request to join."""

import base64

from muster.api.cluster import AGENT_NAMESPACE
from muster.api.kubeadm_steps import AgentParameters
from muster.node import installation
from muster.node.actions import ActionOutputs
from muster.node.kubeadm import configs, health, http_proxy
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import ADMIN_KUBECONFIG
from muster.node.kubeadm.waiting import wait_until_resolved
from muster.node.settings import CLUSTER_AGENT_UNIT


async def start(machine: Machine, step: AgentParameters) -> ActionOutputs:
    if step.manifests:
        await health.await_api(machine, 10)
        await machine.apply(step.manifests)
    else:
        await _start_unit(machine, step)
    return ActionOutputs({"agentKey": await _key_fingerprint(machine)})


async def _start_unit(machine: Machine, step: AgentParameters) -> None:
    bootstrap = machine.folder / "bootstrap.kubeconfig"
    machine.write(bootstrap, step.bootstrap, 0o600)
    command = [*installation.command(), "agent", f"--cluster-name={machine.cluster.name}"]
    command += [f"--kubeconfig={ADMIN_KUBECONFIG}", f"--bootstrap-kubeconfig={bootstrap}"]
    await http_proxy.configure_unit(machine, CLUSTER_AGENT_UNIT)
    await machine.install_unit(
        CLUSTER_AGENT_UNIT, configs.service_unit("Muster's agent for this cluster", command)
    )
    await machine.systemctl("restart", CLUSTER_AGENT_UNIT)


async def restart(machine: Machine) -> None:
    """Restarts the agent's unit, if there is one, since it reads its kubeconfig only at start."""
    if CLUSTER_AGENT_UNIT in machine.ledger.units:
        await machine.systemctl("restart", CLUSTER_AGENT_UNIT)


async def _key_fingerprint(machine: Machine) -> str:
    """The fingerprint of the key in the agent's pending request, or else in its certificate."""
    from muster.pki import keys

    found = ""

    async def problem() -> str:
        nonlocal found
        for secret in ("hub-kubeconfig-pending", "hub-kubeconfig-secret"):
            selector = ["secret", "-n", AGENT_NAMESPACE, secret, "--ignore-not-found"]
            if key := await machine.kubectl("get", *selector, r"-ojsonpath={.data.tls\.key}", quiet=True):
                found = keys.fingerprint(keys.load_key(base64.b64decode(key)).public_key())
                return ""
        log = (
            f"`journalctl -u {CLUSTER_AGENT_UNIT}`"
            if CLUSTER_AGENT_UNIT in machine.ledger.units
            else "its pod, and the operator's"
        )
        return f"the cluster's agent has not asked to join the hub; see {log}"

    await wait_until_resolved(problem, 600, pause=2)
    return found
