"""The hub process: runs the selected controller groups on shared caches, while it holds their leases."""

from collections.abc import Callable, Mapping
from typing import Any

from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Resource
from muster.api.work import WORKS
from muster.errors import UsageError
from muster.hub import (
    addons,
    backups,
    kubeadm,
    nodes,
    notifications,
    placement,
    profiles,
    registration,
    releases,
    replicasets,
    sources,
    teams,
)
from muster.hub.addons.webhook import ConversionWebhook
from muster.hub.settings import HubSettings
from muster.hub.sources.receiver import Receiver
from muster.install.hub_setup import require_hub
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.process import as_leader, retry_until_ready
from muster.runtime.tasks import race

LEASE_PREFIX = "muster-hub-"  # Followed by the name of a controller group.
GROUPS: dict[str, Callable[[Manager, HubSettings], list[Controller]]] = {
    "registration": registration.controllers,
    "placement": placement.controllers,
    "profiles": profiles.controllers,
    "replicasets": replicasets.controllers,
    "releases": releases.controllers,
    "sources": sources.controllers,
    "notifications": notifications.controllers,
    "teams": teams.controllers,
    "addons": addons.controllers,
    "nodes": nodes.controllers,
    "kubeadm": kubeadm.controllers,
    "backups": backups.controllers,
}


class Hub:
    def __init__(self, connection: Connection, settings: HubSettings | None = None) -> None:
        self._connection, self._settings = connection, settings or HubSettings()
        chosen = set(self._settings.controllers or GROUPS.keys() - {"profiles"}) - set(self._settings.skipped)
        self._groups = sorted(chosen | {"profiles"} if self._settings.cluster_profiles else chosen)
        self._manager: Manager | None = None
        self._connected = False
        # Kept from one leadership term to the next: every outage ends a term, and listing works is expensive.
        self._cached_works: dict[Resource[Any], Mapping[str, Any]] = {}
        self._webhook = ConversionWebhook(connection, self._settings)
        if unknown := [name for name in (*self._groups, *self._settings.skipped) if name not in GROUPS]:
            raise UsageError(
                f"there are no controllers named {unknown[0]!r}; choose from {', '.join(GROUPS)}"
            )

    def problems(self) -> list[str]:
        """Why the hub is not ready. A standby replica that waits for the leases counts as ready."""
        if not self._connected:
            return ["the API server has not answered yet"]
        return self._manager.problems() if self._manager else []

    async def run(self) -> None:
        async with Client(self._connection) as client:
            await retry_until_ready(lambda: require_hub(client))
            self._connected = True
            # With one lease per group, no group runs twice, whichever subsets the processes were given.
            leases = (
                [LEASE_PREFIX + group for group in self._groups] if self._settings.leader_election else []
            )
            leading = as_leader(lambda: self._run_controllers(client), client, leases, HUB_NAMESPACE)
            address = self._settings.receiver_address
            await race(self._webhook.run(), leading, *([Receiver(client).serve(*address)] if address else []))

    async def _run_controllers(self, client: Client) -> None:
        manager = self._manager = Manager(client, quick_lists=True)
        controllers = [
            controller for group in self._groups for controller in GROUPS[group](manager, self._settings)
        ]
        works = [
            informer for informer in manager.informers.all() if informer.resource.full_name == WORKS.full_name
        ]
        for informer in works:
            informer.list_in_parts(self._cached_works.pop(informer.resource, {}))
        logs.info("hub is running", server=client.server, controllers=self._groups)
        try:
            await manager.run(controllers)
        finally:
            self._manager, self._cached_works = (
                None,
                {informer.resource: informer.known() for informer in works},
            )
