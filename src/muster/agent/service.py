"""The agent process: gets a credential for the hub, then reports on its cluster and applies its work.

Only applying work needs the lease. Reporting is safe from any replica, and must continue while the cluster's API
server, which holds the lease, is down: that is when there is something to report.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from muster import clock
from muster.agent import addons, gateway, hooks, queries, work
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.registration.failover import HubSelector
from muster.agent.registration.heartbeat import Heartbeat
from muster.agent.registration.hub_status import HubStatus
from muster.agent.registration.identity_store import IdentityStore
from muster.agent.registration.probe import ApiServerProbe
from muster.agent.registration.rejoin import RejoinMonitor
from muster.agent.registration.rotation import CertificateRotation
from muster.agent.registration.status import ClusterStatusController
from muster.agent.sealing_keys import SealingKeys
from muster.agent.settings import AgentSettings
from muster.agent.work import offline
from muster.agent.work.saved_works import Copies, SavedWorksController
from muster.agent.work.work_cache import WorkCache
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.pki.identity import Identity
from muster.runtime import logs
from muster.runtime.informer import Informer
from muster.runtime.manager import Manager
from muster.runtime.process import as_leader, retry_until_ready
from muster.runtime.tasks import race
from muster.works import piece_reader
from muster.works.sealing import key_ids_in

LEADER_LEASE = "muster-agent"


def _own_cluster_cache(hub: Client, identity: Identity) -> Informer[ManagedCluster]:
    if identity.driver == "csr":
        return Informer(hub, CLUSTERS, name=identity.cluster_name)
    from muster.agent.registration.mirrored_cluster import MirroredCluster

    return MirroredCluster(hub, identity.cluster_name)


class Agent:
    def __init__(
        self, connection: Connection, settings: AgentSettings, host: Connection | None = None
    ) -> None:
        """A hosted agent keeps its credential and lease on `host`, the cluster that it runs on."""
        self._connection, self._settings, self._host_connection = connection, settings, host
        self._hubs = HubSelector(settings)
        self._removed_at = -math.inf
        self._problems: Callable[[], list[str]] = lambda: ["the cluster's API server has not answered yet"]

    def problems(self) -> list[str]:
        return self._problems()

    async def run(self) -> None:
        async with (
            Client(self._connection) as cluster,
            Client(self._host_connection or self._connection) as host,
        ):
            await retry_until_ready(lambda: install_cluster(cluster, self._settings.namespace, host))
            store = IdentityStore(host if self._host_connection else cluster, self._settings, cluster)
            await race(self._hubs.watch_kubeconfigs(), self._join_and_run(store))

    async def _join_and_run(self, store: IdentityStore) -> None:
        rejected: Identity | None = None
        while True:
            identity = await retry_until_ready(store.load)
            bootstrap = None if identity == rejected else self._hubs.issuer_of(identity)
            if bootstrap is None:
                await self._hubs.join(store, identity, self._on_waiting, rejected)
                continue
            rejected = await self._run_with_identity(identity, store, bootstrap)
            await clock.sleep(0.1)

    def _on_waiting(self, cause: str) -> None:
        self._problems = lambda: [cause]

    async def _run_with_identity(
        self, identity: Identity, store: IdentityStore, bootstrap: BootstrapKubeconfig
    ) -> Identity | None:
        """Runs until the credential has to be replaced. Returns the credential if the hub has rejected it."""
        name = self._settings.cluster_name
        async with Client(identity.connection()) as hub_client, Client(identity.connection()) as work_client:
            hub, cluster = Manager(hub_client), Manager(store.cluster)
            host = Manager(store.client) if self._host_connection else cluster
            clusters = _own_cluster_cache(hub_client, identity)
            probe = ApiServerProbe(store.cluster)
            keys = SealingKeys(host, self._settings.namespace)
            status = ClusterStatusController(hub, cluster, clusters, probe, keys, self._settings)
            rotation = CertificateRotation(
                identity, store, host, [hub_client, work_client], status.on_certificate_rotation
            )
            rejoin = RejoinMonitor(
                clusters, bootstrap, store, lambda: rotation.identity, removed_at=self._removed_at
            )
            heartbeat = Heartbeat(clusters, name, status.on_heartbeat)
            hub_status = HubStatus(clusters, heartbeat, name)
            self._problems = lambda: [
                *filter(None, [rejoin.problem]),
                *hub_status.problems(),
                *cluster.problems(),
            ]
            logs.info("agent is running", cluster=name, hub=hub_client.server)
            await race(
                hub.run([status]),
                clusters.run(),
                *(manager.run() for manager in {cluster, host}),
                keys.run(),
                probe.run(),
                heartbeat.run(),
                self._apply_works_as_leader(work_client, identity, keys, hub_status, status, rejoin.admitted),
                # Each of these returns when the credential has to be replaced.
                rotation.run(),
                rejoin.run(),
                bootstrap.wait_until_hub_changed(identity.connection()),
                self._hubs.fail_over(bootstrap, hub_status, store),
            )
            self._removed_at = rejoin.removed_at
            return rotation.identity if rejoin.rejected else None

    async def _apply_works_as_leader(
        self,
        hub: Client,
        identity: Identity,
        keys: SealingKeys,
        hub_status: HubStatus,
        status: ClusterStatusController,
        admitted: asyncio.Event,
    ) -> None:
        settings = self._settings
        if identity.driver == "token":  # Such a hub would not sign an add-on's certificate either.
            settings = replace(settings, addon_driver="token")
        async with (
            Client(self._connection) as cluster,
            Client(self._host_connection or self._connection) as host,
        ):

            async def lead() -> None:
                hub.transport.write_guard = cluster.transport.write_guard = host.transport.write_guard
                copies = Copies(host, settings.namespace)
                await keys.wait_until_synced()
                await race(
                    admitted.wait(),
                    offline.run(hub, cluster, copies, identity.agent_name, keys.private, hub_status.is_away),
                )
                work_hub = hub_status.work_manager = Manager(hub)
                work_cluster, work_host = Manager(cluster), Manager(host)
                works = WorkCache(hub, settings.cluster_name, copies.piece, partial(piece_reader.fetch, hub))
                work_hub.informers.use(works, settings.cluster_name)
                shared = work_hub, work_cluster, identity.agent_name, keys.private, settings
                keys.in_use = lambda: key_ids_in(works) if works.unbroken_since is not None else None
                try:
                    await race(
                        work.run(works, *shared),
                        work_host.run([SavedWorksController(work_host, settings.namespace, works)]),
                        queries.run(*shared),
                        hooks.run(*shared),
                        addons.run(Manager(hub), Manager(cluster), settings),
                        gateway.run(hub, self._connection, settings, status.on_tunnel),
                    )
                finally:
                    hub_status.work_manager, keys.in_use = None, lambda: None
                    status.knows_tunnel = False

            await as_leader(
                lead, host, [LEADER_LEASE] if settings.leader_election else [], settings.namespace
            )
