"""A hub and agents that run inside the test's process, against the real API servers."""

from dataclasses import replace

from muster.admin.membership import acceptance, tokens
from muster.agent.service import Agent
from muster.agent.settings import AgentSettings
from muster.api.builtin import LEASES
from muster.api.cluster import AGENT_NAMESPACE, CLUSTERS, LEASE_NAME
from muster.api.query import answered_questions
from muster.api.work import APPLIED_WORKS, WORKS, hub_hash
from muster.install import accounts, process_rbac
from muster.install.cluster_rbac import rule
from muster.install.objects import apply_all
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.local.files import write_private
from muster.runtime import metrics
from tests.support.objects import config_map, work
from tests.support.waiting import eventually, gone, reaches, unique


class Member:
    """One cluster's agent. Several can share a managed cluster, since each keeps its state in its own namespace."""

    def __init__(self, hub, cluster, background, folder, connection=None, **settings):
        """The agent reaches its cluster by `connection`, or else as `cluster` does."""
        self._connection = connection
        self.hub, self.cluster, self._background = hub, cluster, background
        self.name = settings.pop("name", None) or unique("c")
        self.driver = settings.pop("driver", None)
        self.bootstrap = folder / f"{unique('bootstrap')}.kubeconfig"
        self.settings = AgentSettings(
            cluster_name=self.name, bootstrap_kubeconfig=self.bootstrap, namespace=unique("agent"), **settings
        )
        self.agent = self._task = None

    async def write_bootstrap(self):
        write_private(
            self.bootstrap, (await tokens.bootstrap_kubeconfig(self.hub, 3600, driver=self.driver))[0]
        )

    async def start(self, **settings):
        if not self.bootstrap.exists():
            await self.write_bootstrap()
        self.settings = replace(self.settings, **settings)
        self.agent = Agent(self._connection or self.cluster.transport.connection, self.settings)
        self._task = self._background.start(self.agent.run())
        return self

    async def stop(self):
        await self._background.stop(self._task)

    async def join(self):
        await self.start()
        await acceptance.get_cluster(self.hub, self.name, 60)

        async def accepted():  # The command does not wait long for a request.
            return acceptance.is_ready(await acceptance.accept(self.hub, self.name))

        async def has_sent_heartbeat():  # It says what the agent can do, and may come after Available.
            return answered_questions(await self.hub.get(LEASES, LEASE_NAME, self.name))

        await eventually(accepted)
        await eventually(has_sent_heartbeat)
        return self

    def reaches(self, type, status="True", reason=None, timeout=60):
        return reaches(self.hub, CLUSTERS, self.name, "", type, status, reason, timeout)

    async def send(self, name, manifests, annotations=None, **spec):
        """Creates the work, or replaces its spec."""
        body = work(name, self.name, manifests, **spec)
        body["metadata"]["annotations"] = annotations or {}
        if await self.hub.find(WORKS, name, self.name) is None:
            return await self.hub.create(WORKS, body)
        cleared = dict.fromkeys(["manifestConfigs", "deleteOption", "executor"])
        return await self.hub.patch(WORKS, name, self.name, {"spec": cleared | body["spec"]})

    def work_reaches(self, name, type="Applied", status="True", reason=None):
        return reaches(self.hub, WORKS, name, self.name, type, status, reason)

    async def deliver(self, name, manifests, annotations=None, **spec):
        await self.send(name, manifests, annotations, **spec)
        return await self.work_reaches(name)

    async def withdraw(self, name, wait=True):
        await self.hub.delete(WORKS, await self.hub.get(WORKS, name, self.name))
        if wait:
            await gone(self.hub, WORKS, name, self.name)

    def record_name(self, work_name):
        return f"{hub_hash(self.hub.server)}-{work_name}"

    def record(self, work_name):
        return self.cluster.find(APPLIED_WORKS, self.record_name(work_name))

    async def catch_up(self):
        """Takes another work there and back, so that the agent has had its chance to do what it must not."""
        name = unique("marker")
        await self.deliver(name, [config_map(name, "default")])
        await self.withdraw(name)


async def connect_hub(plane):
    """A connection with the rights that the operator gives a hub."""
    async with Client(plane.connection) as admin:
        return await accounts.connect_hub(admin)


async def connect_agent(plane):
    """The same for an agent. As on a real cluster, other kinds need a role: `custom_kind`, and Events."""
    account = process_rbac.agent_account(accounts.NAME, AGENT_NAMESPACE)
    async with Client(plane.connection) as admin:
        await apply_all(admin, account.grant("widgets", [rule("*", "widgets events", process_rbac.WRITE)]))
        # Without a controller manager, the role `admin` stays empty.
        return await accounts.connect_agent(admin, any_kind=not plane.controllers.alive)


def write_kubeconfig(path, connection):
    """For a process that is to use a connection from either of those."""
    return write_private(path, kubeconfig.render(connection, {"token": connection.token}))


def requests_to(client, *methods):
    """How many such requests the controllers in this process have sent to the client's server."""
    return sum(
        sample.value
        for sample in metrics.API_REQUESTS.collect()[0].samples
        if sample.name.endswith("_total")
        and sample.labels["server"] == client.server
        and sample.labels["method"] in methods
    )
