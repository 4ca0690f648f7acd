"""Has the local fleet's supervisor start or stop an agent for an external cluster."""

import asyncio
import time
from pathlib import Path

from muster.admin.membership.acceptance import pending_requests
from muster.admin.membership.tokens import check_same_hub
from muster.api.builtin import SECRETS
from muster.api.cluster import AGENT_NAMESPACE, CLUSTERS, check_cluster_name
from muster.errors import MusterError
from muster.formats import yaml
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.local.children import last_line
from muster.local.files import write_private
from muster.local.folder import AgentConfig, FleetFolder
from muster.local.lifecycle import wait_for_revision
from muster.pki.identity import PENDING_SECRET, SECRET, Identity, stored_identity

JOIN_REQUEST_SECONDS = 60


async def join(
    folder: FleetFolder,
    name: str,
    config: Path,
    context: str | None,
    bootstrap: bytes | None,
    *,
    switch_hub: bool = False,
    tunnel: bool | None = None,
) -> None:
    """Starts the agent, and returns once it has asked to join. Without `bootstrap`, it joins the fleet's hub."""
    check_cluster_name(name)
    connection = kubeconfig.load([config], context)
    # Pinned, because a later `kubectl config use-context` must not point the agent at another cluster.
    context = context or str(yaml.load(config.read_bytes(), str(config))["current-context"])
    if folder.supervisor_pid() is None:
        raise MusterError(
            f"no fleet is running in {folder.path} to run the agent; use `muster up` or `muster agent`"
        )
    bootstrap_connection = (
        kubeconfig.parse(bootstrap, "the token")
        if bootstrap
        else kubeconfig.load([folder.bootstrap_kubeconfig])
    )
    async with Client(connection) as cluster, Client(bootstrap_connection) as hub:
        await _check_name_matches_cluster(folder, cluster, name)
        if not switch_hub:
            check_same_hub(await _stored_identity(cluster), bootstrap_connection, cluster.server)
        # Reveals an expired token or a wrong address before anything is changed.
        await hub.find(CLUSTERS, name)
        bootstrap_file = folder.bootstrap_kubeconfig
        if bootstrap:
            bootstrap_file = write_private(_bootstrap_copy(folder, name), bootstrap)
        with folder.edit() as fleet:
            paths = [_relative_to_folder(folder, path) for path in (config.absolute(), bootstrap_file)]
            if tunnel is None:
                tunnel = name not in fleet.agents or fleet.agents[name].tunnel
            fleet.agents[name] = AgentConfig(paths[0], paths[1], context, fleet.revision, tunnel)
        await asyncio.to_thread(wait_for_revision, folder, fleet.revision)
        deadline = time.monotonic() + JOIN_REQUEST_SECONDS
        while not await _has_requested_to_join(hub, cluster, name):
            if time.monotonic() > deadline:
                log = folder.log(f"{name}-agent")
                raise MusterError(
                    f"the agent has not reached the hub, and keeps trying: {last_line(log)}\nSee {log}"
                )
            await asyncio.sleep(0.1)


async def leave(folder: FleetFolder, name: str) -> None:
    """Stops the cluster's agent, and removes its credential from the cluster."""
    with folder.edit() as fleet:
        agent = fleet.agents.pop(name)
    await asyncio.to_thread(wait_for_revision, folder, fleet.revision)
    _bootstrap_copy(folder, name).unlink(missing_ok=True)
    async with Client(kubeconfig.load([folder.path / agent.kubeconfig], agent.context or None)) as cluster:
        for secret_name in (SECRET, PENDING_SECRET):
            secret = await cluster.find(SECRETS, secret_name, AGENT_NAMESPACE)
            if secret and secret.data.get("cluster-name") == name.encode():
                await cluster.delete(SECRETS, secret)


def runs_agent(folder: FleetFolder, name: str, hub_server: str) -> bool:
    """Whether the running fleet has an agent of this name for that hub."""
    agent = folder.read().agents.get(name) if folder.supervisor_pid() else None
    if agent is None:
        return False
    own_hub = kubeconfig.load([folder.hub_kubeconfig]).server == hub_server
    server = kubeconfig.load([folder.path / agent.bootstrap_kubeconfig]).server
    return server == hub_server or (own_hub and server == folder.read().advertised_url())


async def _check_name_matches_cluster(folder: FleetFolder, cluster: Client, name: str) -> None:
    stored = (await _stored_identity(cluster)).cluster_name
    if stored and stored != name:
        raise MusterError(
            f"{cluster.server} has joined as {stored} already; run `muster unjoin {stored}`,"
            f" or delete its Secret {AGENT_NAMESPACE}/{SECRET} if that agent is gone"
        )
    agent = folder.read().agents.get(name)
    if agent and not stored:
        server = kubeconfig.load([folder.path / agent.kubeconfig], agent.context or None).server
        if server != cluster.server:
            raise MusterError(
                f"the name {name} belongs to {server}; choose another, or run `muster unjoin {name}`"
            )


async def _has_requested_to_join(hub: Client, cluster: Client, name: str) -> bool:
    if await hub.find(CLUSTERS, name) is None:
        return False
    identity = await _stored_identity(cluster)
    return identity.satisfies(hub.transport.connection) or bool(await pending_requests(hub, name))


async def _stored_identity(cluster: Client) -> Identity:
    return stored_identity(await cluster.find(SECRETS, SECRET, AGENT_NAMESPACE))


def _bootstrap_copy(folder: FleetFolder, name: str) -> Path:
    return folder.path / "agents" / f"{name}.kubeconfig"


def _relative_to_folder(folder: FleetFolder, path: Path) -> str:
    return str(path.relative_to(folder.path) if path.is_relative_to(folder.path) else path)
