"""Starts the cluster's own agent, and tells the hub by which key to know its request."""

import base64
import sys

from muster.api.cluster import AGENT_NAMESPACE
from muster.api.kubeadm_steps import Agent
from muster.node.actions import Outputs
from muster.node.kubeadm import configs, health
from muster.node.kubeadm.machine import ADMIN, Machine, until

UNIT = "muster-agent.service"


async def start(machine: Machine, step: Agent) -> Outputs:
    if step.manifests:
        await health.await_api(machine, 10)
        await machine.apply(step.manifests)
    else:
        await _start_unit(machine, step)
    return Outputs({"agentKey": await _key(machine)})


async def _start_unit(machine: Machine, step: Agent) -> None:
    bootstrap = machine.folder / "bootstrap.kubeconfig"
    machine.write(bootstrap, step.bootstrap, 0o600)
    command = [sys.executable, "-m", "muster", "agent", f"--cluster-name={machine.cluster.name}"]
    command += [f"--kubeconfig={ADMIN}", f"--bootstrap-kubeconfig={bootstrap}"]
    await machine.install_unit(UNIT, configs.service("Muster's agent for this cluster", command))
    await machine.systemctl("restart", UNIT)


async def restart(machine: Machine) -> None:
    """It reads its kubeconfig as it starts."""
    if UNIT in machine.ledger.units:
        await machine.systemctl("restart", UNIT)


async def _key(machine: Machine) -> str:
    """The fingerprint of the key that the agent asks with, or else of the one that it has a certificate for."""
    from muster.pki import keys

    found = ""

    async def problem() -> str:
        nonlocal found
        for secret in ("hub-kubeconfig-pending", "hub-kubeconfig-secret"):
            which = ["secret", "-n", AGENT_NAMESPACE, secret, "--ignore-not-found"]
            if key := await machine.kubectl("get", *which, r"-ojsonpath={.data.tls\.key}", quiet=True):
                found = keys.fingerprint(keys.load_key(base64.b64decode(key)).public_key())
                return ""
        log = f"`journalctl -u {UNIT}`" if UNIT in machine.ledger.units else "its pod, and the operator's"
        return f"the cluster's agent has not asked to join the hub; see {log}"

    await until(problem, 600, pause=2)
    return found
