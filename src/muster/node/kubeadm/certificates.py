"""The control plane's certificates."""

import ssl
import time

from muster.api.kubeadm import API_PORT
from muster.api.kubeadm_steps import InCluster
from muster.api.times import timestamp
from muster.errors import MusterError
from muster.node.actions import Outputs
from muster.node.kubeadm import agent, configs, etcd, health
from muster.node.kubeadm.machine import ADMIN, KUBERNETES, Machine

_SERVING = KUBERNETES / "pki/apiserver.crt"


def report() -> Outputs:
    """For the hub: when the first certificate ends, and the administrator's kubeconfig, which is one of them."""
    from muster.pki.keys import lifetime

    leaves = [path for path in (KUBERNETES / "pki").rglob("*.crt") if not path.name.endswith("ca.crt")]
    end = min(lifetime(path.read_bytes())[1] for path in leaves)
    return Outputs({"certificatesExpire": timestamp(end)}, {"kubeconfig": ADMIN.read_text()})


async def renew(machine: Machine, step: InCluster) -> None:
    """It needs no working API server, so it also cures certificates that have expired."""
    began = time.time()
    await machine.kubeadm(
        "certs", "renew", "all", config=configs.init_configuration(machine.cluster, machine.me)
    )
    if _SERVING.stat().st_mtime < began - 1:
        raise MusterError("kubeadm did not renew the API server's certificate; is the CA's key on this node?")


async def reload(machine: Machine, step: InCluster) -> Outputs:
    """Restarts what holds the old certificates."""
    await etcd.stop_pods(machine, *etcd.STATIC_PODS)
    await health.await_api(machine, steady=3)
    served = await machine.context.in_thread(
        lambda: ssl.get_server_certificate((machine.me.address, API_PORT), timeout=10)
    )
    if served.strip() not in _SERVING.read_text():
        raise MusterError("the API server still presents its old certificate")
    await agent.restart(machine)
    return report()
