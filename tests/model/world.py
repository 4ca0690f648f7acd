"""A hub and three separate clusters on real API servers. The hub's controllers and the agents run in this process."""

from contextlib import AsyncExitStack, asynccontextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from unittest.mock import patch

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.cluster import AGENT_NAMESPACE
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.cluster_setup import install_cluster
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.runtime.tasks import gather_all
from muster.works import stored_content
from tests.cli.support import PARSER
from tests.model.versions import CLUSTERS, WIDGET_CRD
from tests.support.fleet import Member, connect_agent, connect_hub
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import Background, unique

HUB = "hub"
PART_BYTES = 4096  # Small objects then need several works, of which most have stored content.
# A jump of the clock is no missed heartbeat.
SETTINGS = HubSettings(
    controllers=("registration", "placement", "releases"), leader_election=False, missed_heartbeats=1e6
)
CLUSTER_CONTROLLERS = "deployment-controller,persistentvolumeclaim-protection-controller"


class World:
    def __init__(self, hub, kubeconfig, as_hub, folder):
        self.hub, self.folder, self.background = hub, folder, Background()
        self.clusters, self.members = {}, {}
        self.stopped = {HUB}
        self._kubeconfig, self._as_hub, self._hub_task = kubeconfig, as_hub, None

    async def muster(self, *arguments):
        parsed = PARSER.parse_args([*map(str, arguments), f"--kubeconfig={self._kubeconfig}"])
        with redirect_stdout(StringIO()) as printed, redirect_stderr(printed):
            await parsed.run(parsed.options_class(parsed))

    async def stop(self, process):
        """Cancels it in the middle of whatever it is doing. It keeps nothing in memory."""
        self.stopped.add(process)
        await (self.background.stop(self._hub_task) if process == HUB else self.members[process].stop())

    async def start(self, process):
        self.stopped.remove(process)
        if process == HUB:
            self._hub_task = self.background.start(Hub(self._as_hub, SETTINGS).run())
        else:
            await self.members[process].start()


@asynccontextmanager
async def running(etcd, folder, namespaces):
    async def prepare_cluster(client):
        await install_cluster(client, AGENT_NAMESPACE)
        await client.create(CRDS, WIDGET_CRD)
        for name in namespaces:
            await client.create(NAMESPACES, NAMESPACES.body(name))

    async with AsyncExitStack() as stack:
        stack.enter_context(
            patch.multiple(stored_content, STORED_PART_BYTES=PART_BYTES, INLINE_BYTES=PART_BYTES // 4)
        )

        async def start(name):
            prepare = install_hub if name == HUB else prepare_cluster
            plane = await start_plane(etcd, unique(name), prepare, hub=True)
            stack.callback(stop_plane, plane)
            if name != HUB:
                plane.controllers.kill()
                plane.controllers.command.append(f"--controllers={CLUSTER_CONTROLLERS}")
                plane.controllers.start()
            return plane

        hub_plane, *planes = await gather_all(*map(start, (HUB, *CLUSTERS)))
        hub = await stack.enter_async_context(Client(hub_plane.connection))
        world = World(hub, hub_plane.kubeconfig, await connect_hub(hub_plane), folder)
        for name, plane in zip(CLUSTERS, planes, strict=True):
            cluster = world.clusters[name] = await stack.enter_async_context(Client(plane.connection))
            world.members[name] = Member(
                hub,
                cluster,
                world.background,
                folder,
                await connect_agent(plane),
                name=name,
                leader_election=False,
            )
        stack.push_async_callback(world.background.stop_all)
        await world.start(HUB)
        await gather_all(*(member.join() for member in world.members.values()))
        yield world
