"""What the `muster node` commands do on a machine: join a hub, run the agent, and reset the machine."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from muster.api.meta import Json
from muster.api.node import name_problem
from muster.bus.tokens import NodeToken
from muster.errors import MusterError, UsageError
from muster.node import config_file, joining, systemd
from muster.node.agent import NodeAgent
from muster.node.settings import NodeConfig
from muster.node.tasks import RestartNeeded
from muster.runtime import logs
from muster.runtime.tasks import race


async def join(
    token: NodeToken, file: Path, overrides: Json, *, timeout: float, force: bool, install_unit: bool
) -> NodeConfig:
    """Enrols this machine and writes its config. Without an agentID, the node gets the host's name."""
    if "agentID" not in overrides and not (file.exists() and config_file.read_values(file).get("agentID")):
        overrides = {"agentID": socket.gethostname().partition(".")[0].lower(), **overrides}
    if overrides.get("agentID") and (problem := name_problem(overrides["agentID"])):
        raise UsageError(f"--name: {problem}")
    if install_unit:
        systemd.require_systemd()
    config = await joining.join(token, file, overrides, timeout=timeout, force=force)
    if install_unit:
        systemd.install_service(file, config)
    return config


def check_settings(settings: Json, source: str) -> NodeConfig:
    """Validates keys that are meant for the config of a machine elsewhere."""
    if fixed := [key for key in ("agentID", "stateDir", "format") if key in settings]:
        raise UsageError(f"{source}: {fixed[0]} cannot be set here")
    return config_file.parse({"agentID": "node", "servers": ["hub"]} | settings, source)


def run_agent(file: Path, proxy_server: str | None = None) -> None:
    """Runs until SIGTERM, SIGINT or SIGHUP. It avoids `runtime.process`, which would load the HTTP client."""
    values = config_file.read_values(file)
    config = config_file.parse(values, str(file))
    if proxy_server is not None:
        config = config_file.parse(values | {"proxyServer": proxy_server}, "--proxy-server")

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with suppress(RestartNeeded):
            await race(NodeAgent(config).run(), stop.wait())
        logs.info("stopped")

    asyncio.run(main())


async def reset(file: Path, cluster: str, confirm: Callable[[], None]) -> bool:
    """Removes the cluster from this machine, unless `confirm` raises. Returns False if there is none."""
    # Imported here to keep an idle agent small.
    from muster.api.kubeadm_steps import StepParameters
    from muster.node.context import ActionContext
    from muster.node.kubeadm.ledger import read_ledger
    from muster.node.kubeadm.reset import reset as reset_machine

    if os.geteuid() != 0:
        raise MusterError("resetting a node needs root")
    context = ActionContext(config_file.parse(config_file.read_values(file), str(file)), lambda *_: None)
    ledger = read_ledger(context)
    if ledger is None:
        return False
    if ledger.description.name != cluster:
        raise MusterError(f"this machine is a node of {ledger.description.name}, not of {cluster}")
    confirm()
    await reset_machine(context, StepParameters(cluster=ledger.cluster))
    return True
