"""The process behind `muster up`: runs what fleet.json describes, and follows changes to it."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from muster.admin.membership import acceptance
from muster.api.builtin import LEASES
from muster.api.cluster import BOOTSTRAP_GROUP, CLAIMS, CLUSTERS, LEASE_NAME, NODELESS_CLAIM
from muster.api.times import unix_time
from muster.errors import MusterError
from muster.install import accounts
from muster.install.setup import install_hub
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.kubeconfig import Connection
from muster.local import ports
from muster.local.children import Child
from muster.local.controlplane import LOOPBACK, START_SECONDS, ControlPlane, Etcd, certificate_kubeconfig
from muster.local.files import write_private
from muster.local.folder import Description, FleetFolder, Member, Outcome
from muster.local.keeper import TICK_SECONDS, Keeper
from muster.local.nats import Nats
from muster.runtime import logs
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import gather_all, race

ETCD, API_SERVERS, CONTROLLERS = range(3)


def supervise(folder: FleetFolder, programs: Path, on_ready: Callable[[], None] = lambda: None) -> None:
    """Runs until SIGTERM, SIGINT or SIGHUP. The caller holds the folder's lock."""
    keeper = Keeper()

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            fleet = _Fleet(folder, programs, keeper)
            await race(fleet.follow(on_ready), keeper.run(), stop.wait(), _while_findable(folder))
            logs.info("stopping, as asked")
        finally:
            keeper.stop_everything()

    folder.forget_outcome()
    asyncio.run(main())


async def _while_findable(folder: FleetFolder) -> None:
    """With its folder gone, `muster down` could not find this process, and `muster up` would start a second."""
    while folder.supervisor() == os.getpid():
        await asyncio.sleep(2)
    raise MusterError(f"the fleet has stopped, because {folder.path} was removed or moved")


class _Fleet:
    def __init__(self, folder: FleetFolder, programs: Path, keeper: Keeper) -> None:
        self._folder, self._keeper = folder, keeper
        description = folder.read()
        own = description.ports
        for name in ("etcd", "etcd-peer", "hub"):
            _require_port(name, description.listen if name == "hub" else LOOPBACK, own[name])
        self._etcd = Etcd(programs, folder.path, own["etcd"], own["etcd-peer"])
        self._hub = ControlPlane(
            self._etcd,
            "hub",
            own["hub"],
            hub=True,
            listen=description.listen,
            advertise=description.advertise,
        )
        self._nats = Nats(folder.path, own["nats"], description.listen, description.advertise)
        joiner = self._hub.connection_as("muster-bootstrap", BOOTSTRAP_GROUP)
        write_private(folder.bootstrap_kubeconfig, certificate_kubeconfig(joiner))
        self._hub_process = self._muster("hub", "hub", f"--kubeconfig={_process_kubeconfig(self._hub)}")
        self._dashboard = self._muster(
            "dashboard",
            "dashboard",
            f"--kubeconfig={self._hub.kubeconfig}",
            f"--address-file={folder.dashboard_address}",
        )
        self._planes: dict[str, ControlPlane] = {}
        self._prepared: set[str] = set()
        self._agents: dict[str, tuple[Member, Child]] = {}
        self._agents_started: dict[str, float] = {}

    async def follow(self, on_ready: Callable[[], None]) -> None:
        done = (
            await self._converge()
        )  # A failure of the first start ends the fleet. A later one is only reported.
        on_ready()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(MusterError):  # Someone may be editing the file by hand.
                if (revision := self._folder.read().revision) != done:
                    done = revision
                    done = await self._converge()

    async def _converge(self) -> int:
        description = self._folder.read()
        try:
            await race(self._bring_up(description), self._keeper.fail_if_hopeless(self._essential))
        except MusterError as error:
            self._folder.report(Outcome(os.getpid(), description.revision, str(error)))
            raise
        self._folder.report(Outcome(os.getpid(), description.revision))
        logs.info("fleet is up", revision=description.revision)
        return description.revision

    def _essential(self) -> list[Child]:
        planes = [self._hub, *self._planes.values()]
        agents = [child for name, (_, child) in self._agents.items() if name in self._planes]
        parts = [child for plane in planes for child in (plane.api_server, plane.controllers)]
        return [self._etcd.child, self._hub_process, *parts, *agents]

    async def _bring_up(self, description: Description) -> None:
        for name in description.clusters:
            if name not in self._planes:
                _require_port(name, LOOPBACK, description.ports[name])
                self._planes[name] = ControlPlane(self._etcd, name, description.ports[name])
        self._keeper.start(self._etcd.child, ETCD)
        planes = [plane for plane in (self._hub, *self._planes.values()) if plane.name not in self._prepared]
        await gather_all(*(self._start(plane, description) for plane in planes))
        self._run_agents(description.agents)
        if description.dashboard:
            self._keeper.start(self._dashboard, CONTROLLERS)
        else:
            self._keeper.stop(self._dashboard)
        async with Client(self._hub.connection) as hub:
            await self._nats.start(hub, lambda child: self._keeper.start(child, API_SERVERS))
            local = [name for name in description.clusters if name in description.agents]
            await gather_all(
                *(self._await_cluster(hub, name, name in description.unaccepted) for name in local)
            )
        if description.unaccepted:
            with self._folder.edit() as current:
                current.unaccepted = [
                    name for name in current.unaccepted if name not in description.unaccepted
                ]

    async def _start(self, plane: ControlPlane, description: Description) -> None:
        self._keeper.start(plane.api_server, API_SERVERS)
        await plane.wait_until_ready()
        async with Client(plane.connection) as client:
            if plane is self._hub:
                await install_hub(client)
                _write_process_kubeconfig(plane, await accounts.connect_hub(client))
                self._keeper.start(self._hub_process, CONTROLLERS)
            else:
                _write_process_kubeconfig(plane, await accounts.connect_agent(client, any_kind=True))
                if plane.name in description.unaccepted:
                    with suppress(Conflict):
                        await client.create(CLAIMS, CLAIMS.body(NODELESS_CLAIM, spec={"value": "true"}))
        self._keeper.start(
            plane.controllers, CONTROLLERS
        )  # After the CRDs, which it would take 30 s to notice.
        self._prepared.add(plane.name)

    def _run_agents(self, wanted: dict[str, Member]) -> None:
        for name, (member, child) in list(self._agents.items()):
            if wanted.get(name) != member:
                self._keeper.stop(child)
                del self._agents[name]
        for name in wanted.keys() - self._agents.keys():
            member, root = wanted[name], self._folder.path
            config, context = root / member.kubeconfig, member.context
            if (plane := self._planes.get(name)) and config == plane.kubeconfig:
                config, context = _process_kubeconfig(plane), ""
            child = self._muster(
                f"{name}-agent",
                "agent",
                f"--cluster-name={name}",
                f"--kubeconfig={config}",
                f"--bootstrap-kubeconfig={root / member.bootstrap_kubeconfig}",
                *([f"--context={context}"] if context else []),
            )
            self._agents[name], self._agents_started[name] = (member, child), time.time()
            self._keeper.start(child, CONTROLLERS)

    async def _await_cluster(self, hub: Client, name: str, is_new: bool) -> None:
        """Waits for a heartbeat of this run, since the status may be left from the last. A denial is respected."""

        async def settled() -> bool:
            cluster, lease = await hub.find(CLUSTERS, name), await hub.find(LEASES, LEASE_NAME, name)
            if cluster is None:
                return not is_new
            if is_new:
                return acceptance.is_ready(await acceptance.accept(hub, name, timeout=0))
            if (
                cluster.deleting
                or not cluster.spec.hub_accepts_client
                or await acceptance.open_requests(hub, name)
            ):
                return True
            renewed = lease.spec.renew_time if lease else None
            return acceptance.is_ready(cluster) and bool(
                renewed and unix_time(renewed) >= self._agents_started[name]
            )

        try:
            async with asyncio.timeout(START_SECONDS):
                while not await retry_until_ready(settled):
                    await asyncio.sleep(0.1)
        except TimeoutError:
            agent = self._agents[name][1]
            raise MusterError(f"{name} is not Available: {agent.last_words()}\nSee {agent.log}") from None

    def _muster(self, name: str, *arguments: str) -> Child:
        return Child(name, [sys.executable, "-m", "muster", *arguments], self._folder.log(name))


def _process_kubeconfig(plane: ControlPlane) -> Path:
    """For the hub or agent process, which has only the rights that an operator would give it."""
    return plane.certificates.folder / "muster.kubeconfig"


def _write_process_kubeconfig(plane: ControlPlane, connection: Connection) -> None:
    write_private(_process_kubeconfig(plane), kubeconfig.render(connection, {"token": connection.token}))


def _require_port(name: str, host: str, port: int) -> None:
    deadline = (
        time.monotonic() + 3
    )  # The children of a supervisor that was killed take a moment to follow it.
    while problem := ports.unavailable(host, port):
        if time.monotonic() > deadline:
            raise MusterError(
                f"{name} cannot listen on {host}:{port}: {problem}. The fleet's addresses are fixed."
            )
        time.sleep(0.1)
