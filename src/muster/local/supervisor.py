"""The process behind `muster up`: runs what fleet.json describes, and applies changes to it."""

import asyncio
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from muster.admin.membership import acceptance
from muster.api.builtin import CLUSTER_ROLE_BINDINGS, LEASES, RBAC
from muster.api.cluster import BOOTSTRAP_GROUP, CLAIMS, CLUSTERS, LEASE_NAME, NODELESS_CLAIM, ManagedCluster
from muster.api.conditions import find
from muster.api.gateway import TUNNEL_CONNECTED, USER_PREFIX
from muster.api.meta import Json
from muster.api.reasons.cluster import TUNNEL_DOWN
from muster.api.times import unix_time
from muster.errors import MusterError
from muster.install import accounts
from muster.install.hub_setup import install_hub
from muster.install.objects import apply_all
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.kube.kubeconfig import Connection
from muster.local import ports
from muster.local.children import Child
from muster.local.controlplane import (
    LOOPBACK,
    START_SECONDS,
    ControlPlane,
    Etcd,
    certificate_kubeconfig,
    reachable_at,
)
from muster.local.files import write_private
from muster.local.folder import AgentConfig, FleetConfig, FleetFolder, SupervisorStatus
from muster.local.nats import Nats
from muster.local.restarter import TICK_SECONDS, Restarter
from muster.runtime import logs
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import gather_all, race

ETCD, API_SERVERS, CONTROLLERS = range(3)  # The layers, each depending on those before it.
GATEWAY_KUBECONFIG = "gateway.kubeconfig"


def supervise(folder: FleetFolder, programs: Path, on_ready: Callable[[], None] = lambda: None) -> None:
    """Runs until SIGTERM, SIGINT or SIGHUP. The caller holds the folder's lock."""
    restarter = Restarter()

    async def main() -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if (
                signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN
            ):  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        try:
            fleet = _FleetSupervisor(folder, programs, restarter)
            await race(fleet.run(on_ready), restarter.run(), stop.wait(), _fail_if_folder_removed(folder))
            logs.info("stopping on a signal")
        finally:
            restarter.stop_everything()

    folder.clear_status()
    asyncio.run(main())


async def _fail_if_folder_removed(folder: FleetFolder) -> None:
    """Without its folder, `muster down` could not find this process, and `muster up` would start a second."""
    while folder.supervisor_pid() == os.getpid():
        await asyncio.sleep(2)
    raise MusterError(f"the fleet has stopped, because {folder.path} was removed or moved")


class _FleetSupervisor:
    def __init__(self, folder: FleetFolder, programs: Path, restarter: Restarter) -> None:
        self._folder, self._restarter = folder, restarter
        config = folder.read()
        for name in filter(config.ports.get, ("etcd", "etcd-peer", "hub", "receiver", "gateway")):
            _require_port(name, config.listen if name in ("hub", "gateway") else LOOPBACK, config.ports[name])
        self._etcd = Etcd(programs, folder.path, config.ports["etcd"], config.ports["etcd-peer"])
        self._hub = ControlPlane(
            self._etcd,
            "hub",
            config.ports["hub"],
            hub=True,
            listen=config.listen,
            advertise=config.advertise,
        )
        self._nats = Nats(folder.path, config.ports["nats"], config.listen, config.advertise)
        bootstrap = self._hub.connection_as("muster-bootstrap", BOOTSTRAP_GROUP)
        write_private(folder.bootstrap_kubeconfig, certificate_kubeconfig(bootstrap))
        receiver = [f"--receiver-address={config.receiver_address}"] if config.receiver_address else []
        self._hub_process = self._muster_child(
            "hub",
            "hub",
            f"--kubeconfig={_process_kubeconfig(self._hub)}",
            *receiver,
            *(f"--backup-include={path}" for path in folder.identity),
        )
        port = config.ports["gateway"]
        hosts = dict.fromkeys(filter(None, [config.advertise, reachable_at(config.listen)]))
        self._gateway = self._muster_child(
            "gateway",
            "gateway",
            f"--kubeconfig={self._hub.certificates.folder / GATEWAY_KUBECONFIG}",
            f"--listen-address=[{config.listen}]:{port}",
            f"--audit-log={folder.log('audit')}",
            *(f"--url={kubeconfig.https_url(host, port)}" for host in hosts),
        )
        self._dashboard = self._muster_child(
            "dashboard",
            "dashboard",
            f"--kubeconfig={self._hub.kubeconfig}",
            f"--address-file={folder.dashboard_address}",
        )
        self._planes: dict[str, ControlPlane] = {}
        self._prepared: set[str] = set()
        self._agents: dict[str, tuple[AgentConfig, Child]] = {}
        self._agents_started: dict[str, float] = {}

    async def run(self, on_ready: Callable[[], None]) -> None:
        # A failure of the first start ends the fleet. A later one is only reported.
        applied = await self._apply_config()
        on_ready()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            with suppress(MusterError):  # Someone may be editing the file by hand.
                if (revision := self._folder.read().revision) != applied:
                    applied = revision
                    applied = await self._apply_config()

    async def _apply_config(self) -> int:
        config = self._folder.read()
        try:
            await race(self._bring_up(config), self._restarter.fail_on_crash_loop(self._essential_children))
        except MusterError as error:
            self._folder.write_status(SupervisorStatus(os.getpid(), config.revision, str(error)))
            raise
        self._folder.write_status(SupervisorStatus(os.getpid(), config.revision))
        logs.info("fleet is up", revision=config.revision)
        return config.revision

    def _essential_children(self) -> list[Child]:
        planes = [self._hub, *self._planes.values()]
        agents = [child for name, (_, child) in self._agents.items() if name in self._planes]
        parts = [child for plane in planes for child in (plane.api_server, plane.controllers)]
        return [self._etcd.child, self._hub_process, self._gateway, *parts, *agents]

    async def _bring_up(self, config: FleetConfig) -> None:
        for name in config.clusters:
            if name not in self._planes:
                _require_port(name, LOOPBACK, config.ports[name])
                self._planes[name] = ControlPlane(self._etcd, name, config.ports[name])
        self._restarter.start(self._etcd.child, ETCD)
        planes = [plane for plane in (self._hub, *self._planes.values()) if plane.name not in self._prepared]
        await gather_all(*(self._start_plane(plane, config) for plane in planes))
        self._sync_agents(config.agents)
        if config.dashboard:
            self._restarter.start(self._dashboard, CONTROLLERS)
        else:
            self._restarter.stop(self._dashboard)
        async with Client(self._hub.connection) as hub:
            await self._nats.start(hub, lambda child: self._restarter.start(child, API_SERVERS))
            local = [name for name in config.clusters if name in config.agents]
            await gather_all(
                *(self._wait_for_cluster(hub, name, name in config.unaccepted) for name in local)
            )
        if config.unaccepted:
            with self._folder.edit() as current:
                current.unaccepted = [name for name in current.unaccepted if name not in config.unaccepted]

    async def _start_plane(self, plane: ControlPlane, config: FleetConfig) -> None:
        self._restarter.start(plane.api_server, API_SERVERS)
        await plane.wait_until_ready()
        async with Client(plane.connection) as client:
            if plane is self._hub:
                await install_hub(client)
                _write_process_kubeconfig(plane, await accounts.connect_hub(client))
                self._restarter.start(self._hub_process, CONTROLLERS)
                _write_process_kubeconfig(plane, await accounts.connect_gateway(client), GATEWAY_KUBECONFIG)
                self._restarter.start(self._gateway, CONTROLLERS)
            else:
                _write_process_kubeconfig(plane, await accounts.connect_agent(client, any_kind=True))
                await apply_all(client, [_administrators_binding()])
                if plane.name in config.unaccepted:
                    with suppress(Conflict):
                        await client.create(CLAIMS, CLAIMS.body(NODELESS_CLAIM, spec={"value": "true"}))
        # Started after the CRDs are installed, since it would take 30 s to notice them.
        self._restarter.start(plane.controllers, CONTROLLERS)
        self._prepared.add(plane.name)

    def _sync_agents(self, wanted: dict[str, AgentConfig]) -> None:
        for name, (agent, child) in list(self._agents.items()):
            if wanted.get(name) != agent:
                self._restarter.stop(child)
                del self._agents[name]
        for name in wanted.keys() - self._agents.keys():
            agent, root = wanted[name], self._folder.path
            kubeconfig_file, context = root / agent.kubeconfig, agent.context
            if (plane := self._planes.get(name)) and kubeconfig_file == plane.kubeconfig:
                kubeconfig_file, context = _process_kubeconfig(plane), ""
            child = self._muster_child(
                f"{name}-agent",
                "agent",
                f"--cluster-name={name}",
                f"--kubeconfig={kubeconfig_file}",
                f"--bootstrap-kubeconfig={root / agent.bootstrap_kubeconfig}",
                *([f"--context={context}"] if context else []),
                *([] if agent.tunnel else ["--no-tunnel"]),
            )
            self._agents[name], self._agents_started[name] = (agent, child), time.time()
            self._restarter.start(child, CONTROLLERS)

    async def _wait_for_cluster(self, hub: Client, name: str, is_new: bool) -> None:
        """Waits for a heartbeat from this run, since the status may be stale. A denied cluster stays denied."""

        def is_up(cluster: ManagedCluster) -> bool:
            tunnel = find(cluster.status.conditions, TUNNEL_CONNECTED)
            return acceptance.is_ready(cluster) and tunnel is not None and tunnel.reason != TUNNEL_DOWN

        async def settled() -> bool:
            cluster, lease = await hub.find(CLUSTERS, name), await hub.find(LEASES, LEASE_NAME, name)
            if cluster is None:
                return not is_new
            if is_new:
                return is_up(await acceptance.accept(hub, name, timeout=0))
            if (
                cluster.deleting
                or not cluster.spec.hub_accepts_client
                or await acceptance.pending_requests(hub, name)
            ):
                return True
            renewed = lease.spec.renew_time if lease else None
            return is_up(cluster) and bool(renewed and unix_time(renewed) >= self._agents_started[name])

        try:
            async with asyncio.timeout(START_SECONDS):
                while not await retry_until_ready(settled):
                    await asyncio.sleep(0.1)
        except TimeoutError:
            agent = self._agents[name][1]
            raise MusterError(f"{name} is not Available: {agent.last_log_line()}\nSee {agent.log}") from None

    def _muster_child(self, name: str, *arguments: str) -> Child:
        return Child(name, [sys.executable, "-m", "muster", *arguments], self._folder.log(name))


def _process_kubeconfig(plane: ControlPlane) -> Path:
    """The kubeconfig of the hub or agent process, with only the rights that an operator would give it."""
    return plane.certificates.folder / "muster.kubeconfig"


def _write_process_kubeconfig(plane: ControlPlane, connection: Connection, name: str = "") -> None:
    path = plane.certificates.folder / name if name else _process_kubeconfig(plane)
    write_private(path, kubeconfig.render(connection, {"token": connection.token}))


def _administrators_binding() -> Json:
    """Whoever has the hub's kubeconfig has those of the local clusters too."""
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    group = {"apiGroup": RBAC, "kind": "Group", "name": f"{USER_PREFIX}system:masters"}
    return CLUSTER_ROLE_BINDINGS.body("muster:hub-administrators", roleRef=role, subjects=[group])


def _require_port(name: str, host: str, port: int) -> None:
    # The children of a supervisor that was killed take a moment to exit.
    deadline = time.monotonic() + 3
    while problem := ports.bind_error(host, port):
        if time.monotonic() > deadline:
            raise MusterError(
                f"{name} cannot listen on {host}:{port}: {problem}. The fleet's addresses are fixed."
            )
        time.sleep(0.1)
