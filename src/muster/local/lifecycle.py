"""Starts, reconfigures and stops a local fleet from outside its supervisor."""

import asyncio
import ipaddress
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from muster.errors import MusterError, UsageError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.local.children import last_line
from muster.local.controlplane import QUOTA_GIB, reachable_at, storage_full
from muster.local.folder import AgentConfig, FleetConfig, FleetFolder
from muster.local.ports import bind_error, free_port

DEFAULT_CLUSTERS = 2
MAX_CLUSTERS = 32  # Each is an API server and a controller manager, which take several hundred megabytes.
STOP_SECONDS = 40
PROBE_SECONDS = 10


def configure(
    folder: FleetFolder, clusters: int | None, listen: str | None, advertise: str | None
) -> FleetConfig:
    """Saves the options of `up`. Omitted ones keep their value, and a cluster that has run is never removed."""
    if clusters is not None and not 0 <= clusters <= MAX_CLUSTERS:
        raise UsageError(f"--clusters must be between 0 and {MAX_CLUSTERS}")
    _check_addresses(listen, advertise)
    with folder.edit() as fleet:
        is_new = not fleet.ports
        _set_addresses(
            folder, fleet, listen or fleet.listen, fleet.advertise if advertise is None else advertise
        )
        count = clusters if clusters is not None else DEFAULT_CLUSTERS if is_new else 0
        if clusters is not None and not folder.supervisor_pid():
            _drop_unstarted(folder, fleet, clusters)
        for name in (f"cluster{number}" for number in range(len(fleet.clusters) + 1, count + 1)):
            if name in fleet.agents:
                raise MusterError(f"a joined cluster has the name {name} already")
            folder.require_absent(folder.path / f"{name}.kubeconfig")
            fleet.clusters.append(name)
            fleet.unaccepted.append(name)
            fleet.agents[name] = AgentConfig(f"{name}.kubeconfig", folder.bootstrap_kubeconfig.name)
        for name in ("etcd", "etcd-peer", "hub", "nats", "receiver", "gateway", *fleet.clusters):
            fleet.ports[name] = fleet.ports.get(name) or free_port(fleet.ports.values())
    return fleet


def _drop_unstarted(folder: FleetFolder, fleet: FleetConfig, count: int) -> None:
    """Lowers the count after more clusters were requested than the machine can run. No data is removed."""
    while len(fleet.clusters) > count and fleet.clusters[-1] in fleet.unaccepted:
        name = fleet.clusters.pop()
        fleet.unaccepted.remove(name)
        fleet.agents.pop(name, None)
        fleet.ports.pop(name, None)
        (folder.path / f"{Path(name).name}.kubeconfig").unlink(missing_ok=True)


def start_detached(folder: FleetFolder, programs: Path) -> subprocess.Popen[bytes]:
    with folder.log("supervisor").open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "muster", "up", f"--dir={folder.path}"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder.log("supervisor").parent,
            env=os.environ | {"MUSTER_KUBE_BIN": str(programs)},  # It may have been a relative path.
            start_new_session=True,
        )


def require_storage(folder: FleetFolder) -> None:
    """Raises if the etcd of a running fleet is full. Its processes all look healthy then."""

    async def is_full() -> bool:
        async with Client(kubeconfig.load([folder.hub_kubeconfig])) as hub:
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_SECONDS):
                    return await storage_full(hub) is not None
        return False

    # A fleet that has no status yet is starting, and makes room by itself.
    if folder.supervisor_pid() and folder.read_status() and asyncio.run(is_full()):
        raise MusterError(
            f"the fleet's etcd has reached its storage quota of {QUOTA_GIB} GiB, and refuses every write.\n"
            "Run `muster down` and `muster up`, which compacts and defragments it and keeps every object."
        )


def wait_for_revision(
    folder: FleetFolder, revision: int, starting: subprocess.Popen[bytes] | None = None
) -> None:
    """Returns once the supervisor has applied that revision. The supervisor has a deadline for each step."""
    while True:
        alive = starting is not None and starting.poll() is None
        pid, status = folder.supervisor_pid(), folder.read_status()
        if status and status.revision >= revision:
            if status.error:
                raise MusterError(status.error)
            if status.pid == pid:
                return
        if pid is None and not alive:
            log = folder.log("supervisor")
            cause = last_line(log).removeprefix("muster: ")
            raise MusterError(f"the fleet stopped before it was ready: {cause}\nSee {log}")
        time.sleep(0.05)


def stop(folder: FleetFolder) -> bool:
    """Stops the supervisor. Returns whether it was running."""
    pid = folder.supervisor_pid()
    if pid is None:
        return False
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)
        deadline = time.monotonic() + STOP_SECONDS
        while time.monotonic() < deadline:
            if folder.supervisor_pid() != pid:
                return True
            time.sleep(0.05)
    raise MusterError(f"the fleet's supervisor, process {pid}, does not stop")


def _check_addresses(listen: str | None, advertise: str | None) -> None:
    if advertise and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", advertise) and not _is_address(advertise):
        raise UsageError(
            f"--advertise takes a host name or an address, without scheme or port, not {advertise!r}"
        )
    if listen is not None and not _is_address(listen):
        raise UsageError(f"--listen takes an IP address, such as 0.0.0.0, not {listen!r}")
    if listen is not None and (problem := bind_error(listen, 0)):
        raise MusterError(f"cannot listen on {listen}: {problem}")


def _set_addresses(folder: FleetFolder, fleet: FleetConfig, listen: str, advertise: str) -> None:
    if fleet.ports and (listen, advertise) != (fleet.listen, fleet.advertise):
        if folder.supervisor_pid():
            raise MusterError("the addresses of a running fleet cannot change; run `muster down` first")
        if reachable_at(listen) != reachable_at(fleet.listen):  # Agents know their hub by its address.
            raise MusterError(f"this fleet's hub must stay at {reachable_at(fleet.listen)}")
    fleet.listen, fleet.advertise = listen, advertise


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(text))
    return False
