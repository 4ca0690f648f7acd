"""Gives the node's HTTP proxy to the units that reach outside. kubeadm would copy it into static pods, so gets none."""

import shlex
from collections.abc import Callable

from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import UNITS


async def configure_unit(
    machine: Machine, unit: str, before_change: Callable[[], None] = lambda: None
) -> None:
    """It takes effect when the unit restarts. The values are in a private file, since they may hold a password."""
    cluster, network = machine.cluster, machine.cluster.network
    direct = [network.pod_cidr, network.service_cidr, network.dns_domain, cluster.endpoint.partition(":")[0]]
    variables = machine.context.config.proxy_environment(*direct)
    wanted = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    values, drop_in = machine.folder / f"{unit}.env", UNITS / f"{unit}.d/muster-proxy.conf"
    if (values.read_text() if values.exists() else "") != wanted:
        before_change()
    if wanted:
        machine.write(drop_in, f"[Service]\nEnvironmentFile=-{values}\n")
        machine.write(values, wanted, 0o600)
    elif str(values) in machine.ledger.files:
        machine.undo_write(drop_in)
        machine.undo_write(values)
    else:
        return
    await machine.systemctl("daemon-reload")
