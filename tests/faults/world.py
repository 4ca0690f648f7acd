"""A small real fleet in which every process can be hurt, and every connection passes a proxy."""

import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.metrics import HealthPort
from benchmarks.rig import start
from muster.admin.membership import acceptance, tokens
from muster.api.cluster import CLUSTERS
from muster.errors import MusterError
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.local.children import Child
from muster.local.controlplane import Etcd, certificate_kubeconfig
from muster.local.files import write_private
from muster.local.ports import free_port
from muster.runtime.tasks import gather_all
from tests.support.planes import start_plane, stop_plane
from tests.support.proxy import Gateway, TcpProxy

NAMES = ("anchor", "drifter")  # The first is always chosen; the labels of the second change.
DRIVERS = dict(zip(NAMES, ("csr", "token"), strict=True))
CERTIFICATE_SECONDS = 30


@dataclass
class World:
    folder: Path
    without: str
    hub: Client = None
    etcd: Child = None
    clusters: dict = field(default_factory=dict)  # Administrators' clients, which pass no proxy.
    servers: list = field(default_factory=list)
    hubs: list = field(default_factory=list)
    agents: dict = field(default_factory=dict)
    health: dict = field(default_factory=dict)
    proxies: list = field(default_factory=list)
    gateways: list = field(default_factory=list)

    async def admit(self):
        """As an administrator does for a new agent, or one whose certificate has expired."""
        for name in NAMES:
            with suppress(MusterError):
                requests = await acceptance.pending_requests(self.hub, name)
                if any(request.spec.username.startswith("system:serviceaccount:") for request in requests):
                    await acceptance.accept(self.hub, name, timeout=0)

    async def _route(self, plane, stack):
        """A kubeconfig that leads through a TCP proxy and a gateway to the plane."""
        gateway = await stack.enter_async_context(Gateway(plane))
        proxy = await stack.enter_async_context(TcpProxy(gateway.connection.server))
        self.gateways.append(gateway)
        self.proxies.append(proxy)
        config = certificate_kubeconfig(proxy.route(gateway.connection))
        return write_private(self.folder / f"{plane.name}-proxied.kubeconfig", config)

    def _muster(self, name, stack, *arguments):
        program = [Path(__file__).with_name("as_if_large.py")] if name == "hub-1" else ["-m", "muster"]
        if self.without:
            program = [Path(__file__).with_name("weakened.py"), self.without]
        self.health[name] = HealthPort()
        command = [sys.executable, *program, *arguments, self.health[name].flag]
        return start(Child(name, command, self.folder / "logs" / f"{name}.log"), stack)


@asynccontextmanager
async def running(programs, folder, without=""):
    world, port = World(folder, without), free_port()
    async with AsyncExitStack() as stack:
        etcd = Etcd(programs, folder, port, free_port([port]))
        world.etcd = start(etcd.child, stack)

        async def plane(name, prepare=None):
            made = await start_plane(etcd, name, prepare, hub=True)  # These few controllers do for all.
            stack.callback(stop_plane, made)
            world.servers.append(made.api_server)
            return made

        hub, *planes = await gather_all(plane("hub", install_hub), *map(plane, NAMES))
        hub.controllers.kill()
        hub.controllers.command.append(f"--cluster-signing-duration={CERTIFICATE_SECONDS}s")
        hub.controllers.start()
        world.hub = await stack.enter_async_context(Client(hub.connection))
        flags = f"--kubeconfig={await world._route(hub, stack)}", "--addon-grace-period=1s"
        world.hubs = [world._muster(f"hub-{number}", stack, "hub", *flags) for number in (1, 2)]
        for obj in planes:
            world.clusters[obj.name] = await stack.enter_async_context(Client(obj.connection))
            # No gateway here: the agent's own certificate has to reach the hub.
            world.proxies.append(await stack.enter_async_context(TcpProxy(hub.connection.server)))
            config, _ = await tokens.bootstrap_kubeconfig(
                world.hub, 86400, world.proxies[-1].url, driver=DRIVERS[obj.name]
            )
            await world.hub.create(CLUSTERS, CLUSTERS.body(obj.name, spec={"leaseDurationSeconds": 2}))
            world.agents[obj.name] = world._muster(
                f"{obj.name}-agent",
                stack,
                "agent",
                f"--cluster-name={obj.name}",
                f"--bootstrap-kubeconfig={write_private(folder / f'{obj.name}.bootstrap', config)}",
                f"--kubeconfig={await world._route(obj, stack)}",
            )
        yield world
