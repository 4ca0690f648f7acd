"""The agent process: gets a credential for the hub, then reports on its cluster and applies its work.

Only applying work needs the lease. Reporting is safe from any replica, and has to go on while the cluster's API
server, which holds the lease, is down: that is when there is something to report.
"""

from collections.abc import Callable

from muster import clock
from muster.agent import addons, work
from muster.agent.registration.bootstrap import BootstrapFile
from muster.agent.registration.heartbeat import Heartbeat
from muster.agent.registration.hubs import Hubs
from muster.agent.registration.identity import Identity, IdentityStore
from muster.agent.registration.link import Link
from muster.agent.registration.membership import Membership
from muster.agent.registration.probe import Probe
from muster.agent.registration.rotation import Rotation
from muster.agent.registration.status import StatusReport
from muster.agent.settings import AgentSettings
from muster.api.cluster import CLUSTERS
from muster.install.managed import install_cluster
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.manager import Manager
from muster.runtime.process import as_leader, retry_until_ready
from muster.runtime.tasks import race

LEASE = "muster-agent"


class Agent:
    def __init__(
        self, connection: Connection, settings: AgentSettings, host: Connection | None = None
    ) -> None:
        """A hosted agent keeps its credential and lease on `host`, the cluster that it runs on."""
        self._connection, self._settings, self._host = connection, settings, host
        self._hubs = Hubs(settings)
        self._problems: Callable[[], list[str]] = lambda: ["the cluster's API server has not answered yet"]

    def problems(self) -> list[str]:
        return self._problems()

    async def run(self) -> None:
        async with Client(self._connection) as cluster, Client(self._host or self._connection) as home:
            await retry_until_ready(lambda: install_cluster(cluster, self._settings.namespace, home))
            store = IdentityStore(home if self._host else cluster, self._settings, cluster)
            await race(self._hubs.follow(), self._serve(store))

    async def _serve(self, store: IdentityStore) -> None:
        rejected: Identity | None = None
        while True:
            identity = await retry_until_ready(store.load)
            bootstrap = None if identity == rejected else self._hubs.issuer_of(identity)
            if bootstrap is None:
                await self._hubs.join(store, identity, self._waiting_for, rejected)
                continue
            rejected = await self._work_as(identity, store, bootstrap)
            await clock.sleep(0.1)

    def _waiting_for(self, cause: str) -> None:
        self._problems = lambda: [cause]

    async def _work_as(
        self, identity: Identity, store: IdentityStore, bootstrap: BootstrapFile
    ) -> Identity | None:
        """Runs until the credential has to be replaced. Returns it if the hub no longer takes it."""
        name = self._settings.cluster_name
        async with Client(identity.connection()) as hub_client, Client(identity.connection()) as work_client:
            hub, cluster = Manager(hub_client), Manager(store.cluster)
            home = Manager(store.client) if self._host else cluster
            own = hub.informers.of(CLUSTERS, name=name)
            probe = Probe(store.cluster)
            report = StatusReport(hub, cluster, own, probe, self._settings)
            rotation = Rotation(identity, store, home, [hub_client, work_client], report.certificate_rotated)
            membership = Membership(own, bootstrap, store.cluster, self._settings)
            heartbeat = Heartbeat(own, name, report.heartbeat)
            link = Link(own, heartbeat, name)
            self._problems = lambda: link.problems() + hub.problems() + cluster.problems()
            logs.info("agent is running", cluster=name, hub=hub_client.server)
            await race(
                hub.run([report]),
                *(each.run() for each in {cluster, home}),
                probe.run(),
                heartbeat.run(),
                self._deliver(work_client, identity, link),
                # Each of these ends when the credential is of no more use.
                rotation.run(),
                membership.run(),
                bootstrap.names_another_hub(identity.connection()),
                self._hubs.fail_over(bootstrap, link, store),
            )
            return rotation.identity if membership.rejected else None

    async def _deliver(self, hub: Client, identity: Identity, link: Link) -> None:
        settings = self._settings
        async with Client(self._connection) as cluster, Client(self._host or self._connection) as home:

            async def lead() -> None:
                hub.transport.write_guard = cluster.transport.write_guard = home.transport.write_guard
                link.works = Manager(hub)
                try:
                    await race(
                        work.run(link.works, Manager(cluster), identity.agent_name, settings),
                        addons.run(Manager(hub), Manager(cluster), settings),
                    )
                finally:
                    link.works = None

            await as_leader(lead, home, [LEASE] if settings.leader_election else [], settings.namespace)
