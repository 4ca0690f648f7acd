"""Renews the control plane's certificates."""

import ssl
import time

from muster.api.kubeadm import API_PORT
from muster.api.kubeadm_steps import StepParameters
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.node.actions import ActionOutputs
from muster.node.kubeadm import cluster_agent, configs, etcd, health
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import ADMIN_KUBECONFIG, KUBERNETES

_SERVING = KUBERNETES / "pki/apiserver.crt"


def certificate_outputs() -> ActionOutputs:
    """For the hub: the earliest expiry, and the admin kubeconfig, which holds one of the certificates."""
    from muster.pki.keys import validity_period

    leaves = [path for path in (KUBERNETES / "pki").rglob("*.crt") if not path.name.endswith("ca.crt")]
    end = min(validity_period(path.read_bytes())[1] for path in leaves)
    return ActionOutputs({"certificatesExpire": timestamp(end)}, {"kubeconfig": ADMIN_KUBECONFIG.read_text()})


async def renew(machine: Machine, step: StepParameters) -> None:
    """Needs no working API server, so it also fixes certificates that have already expired."""
    started_at = time.time()
    await machine.kubeadm(
        "certs", "renew", "all", config=configs.init_configuration(machine.cluster, machine.me)
    )
    if _SERVING.stat().st_mtime < started_at - 1:
        raise MusterError("kubeadm did not renew the API server's certificate; is the CA's key on this node?")


async def reload(machine: Machine, step: StepParameters) -> ActionOutputs:
    """Restarts the components that hold the old certificates."""
    await etcd.stop_pods(machine, *etcd.STATIC_PODS)
    await health.await_api(machine, consecutive=3)
    served = await machine.context.in_thread(
        lambda: ssl.get_server_certificate((machine.me.address, API_PORT), timeout=10)
    )
    if served.strip() not in _SERVING.read_text():
        raise MusterError("the API server still presents its old certificate")
    await cluster_agent.restart(machine)
    return certificate_outputs()
