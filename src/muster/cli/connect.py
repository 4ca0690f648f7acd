"""Finds the API server that a command means."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from muster.cli.common_flags import HubOptions, ServerOptions
from muster.errors import MusterError, UsageError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.discovery import UnknownKind
from muster.kube.errors import KubeError, NotFound
from muster.kube.kubeconfig import Connection

if TYPE_CHECKING:
    from muster.local.folder import FleetFolder


def find_hub(options: HubOptions, *, in_cluster: bool = False) -> Connection:
    """A fleet that was named but is not running is an error: the next choice could be production."""
    from muster.local.folder import FleetFolder

    if options.dir and not options.kubeconfig:
        if options.context:
            raise UsageError("--context is for a kubeconfig, and cannot go with --dir")
        return _running(FleetFolder(options.dir))
    if not options.kubeconfig and not options.context and not kubeconfig.environment_paths():
        folder = FleetFolder()
        if folder.supervisor_pid() or os.environ.get("MUSTER_DIR"):
            return _running(folder)
    return find_server(options, in_cluster=in_cluster)


def find_server(options: ServerOptions, *, in_cluster: bool = False) -> Connection:
    paths = [options.kubeconfig] if options.kubeconfig else kubeconfig.environment_paths()
    if not paths and in_cluster and not options.context and (pod := kubeconfig.in_cluster()):
        return pod
    default = Path.home() / ".kube" / "config"
    if not paths and not default.exists():
        raise MusterError("no cluster to talk to; start a local fleet with `muster up`, or pass --kubeconfig")
    return kubeconfig.load(paths or [default], options.context)


@asynccontextmanager
async def hub_client(options: HubOptions, namespace: str | None = None) -> AsyncIterator[Client]:
    """A failure on a server that is no hub is reported as that.

    A member of the team of `namespace`, or else of the context's namespace, gets that team's view of the hub.
    """
    from muster.cli.synced import NotingClient

    async with AsyncExitStack() as stack:
        connection = find_hub(options)
        client = await stack.enter_async_context(NotingClient(connection))
        if candidates := options.team_candidates(namespace, connection.namespace):
            from muster.admin.teams.lookup import own_team

            if team := await own_team(client, candidates):
                from muster.admin.teams.transport import TeamTransport

                options.act_as(team)
                client = await stack.enter_async_context(NotingClient.over(TeamTransport(client, team)))
        try:
            yield client
        except MusterError as error:
            if isinstance(error, NotFound | UnknownKind) or type(error) is MusterError:
                from muster.install.hub_setup import require_hub  # An agent never needs the hub's CRDs.

                with suppress(KubeError):
                    await require_hub(client)
            raise


def local_fleet(options: HubOptions) -> "FleetFolder | None":
    """The fleet's folder, if the command's hub is that of a local fleet."""
    from muster.local.folder import FleetFolder

    folder = FleetFolder(options.dir)
    return folder if folder.supervisor_pid() and _running(folder).server == find_hub(options).server else None


def local_receiver(options: HubOptions) -> str:
    """Where the command's hub takes webhooks, if it is a local fleet's."""
    folder = local_fleet(options)
    return f"http://{address}" if folder and (address := folder.read().receiver_address) else ""


def server_for_nodes(options: HubOptions, hub: Client) -> str:
    """The hub's address as other machines see it, as far as can be told."""
    folder = local_fleet(options)
    return (folder.read().advertised_url() if folder else "") or hub.server


def _running(folder: "FleetFolder") -> Connection:
    if folder.supervisor_pid() is None:
        raise MusterError(f"no fleet is running in {folder.path}; start it with `muster up`")
    return kubeconfig.load([folder.hub_kubeconfig])
