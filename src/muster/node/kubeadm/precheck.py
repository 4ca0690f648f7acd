"""Finds what would stop this machine from becoming a node, and changes nothing."""

import asyncio
import errno
import os
import shutil
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from muster.api.kubeadm import API_PORT, PROXY_PORT
from muster.api.kubeadm_steps import Peer, PrepareParameters
from muster.kube.proxies import environment_proxy
from muster.kubeadm.packages import bundle
from muster.node.actions import ActionRefused
from muster.node.context import ActionContext
from muster.node.kubeadm import containerd
from muster.node.kubeadm.ledger import read_ledger
from muster.node.kubeadm.machine import Machine, peer_named
from muster.node.kubeadm.paths import ETCD_DATA, KUBERNETES
from muster.node.kubeadm.programs import bundle_source
from muster.node.kubeadm.requirements import machine_problems

MIN_CPUS, MIN_MEMORY_MIB, MIN_DISK_GIB = 2, 1700, 3


async def precheck(context: ActionContext, step: PrepareParameters) -> None:
    """Reports all problems at once, so that they can be fixed in one go."""
    me = peer_named(step.description, context.config.agent_id)
    if os.geteuid() != 0:
        raise ActionRefused("the agent must run as root to build a cluster")
    problems = [*_system_problems(step, me), *_package_problems(context, step)]
    ledger = read_ledger(context)
    if not (ledger and ledger.own_containerd):  # Otherwise the packages bring it, and staging checks that.
        problems += await machine_problems(context, step.description.version, step.description.kubeadm)
    if ledger:
        Machine.of(context, step)  # Accepts this cluster's earlier attempt, and refuses another cluster.
    else:
        problems += _conflicts(step, me)
    if shutil.which("ip"):
        problems += [problem async for problem in _network_problems(context, step, me)]
    if problems:
        raise ActionRefused("; ".join(problems))
    context.log("This machine can become a node.")


def _system_problems(step: PrepareParameters, me: Peer) -> Iterator[str]:
    ignored = {name.lower() for name in step.description.kubeadm.ignore_preflight_errors}
    if not Path("/run/systemd/system").is_dir():
        yield "systemd is not running"
    for program, package in {"ip": "iproute2", "iptables": "iptables", "mount": "util-linux"}.items():
        if not shutil.which(program):
            yield f"{program} is missing: install {package}"
    cpus, memory = os.cpu_count() or 1, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    if me.control_plane and cpus < MIN_CPUS and not ignored & {"numcpu", "all"}:
        yield f"a control-plane node needs {MIN_CPUS} processors, and it has {cpus}"
    if me.control_plane and memory < MIN_MEMORY_MIB and not ignored & {"mem", "all"}:
        yield f"a control-plane node needs {MIN_MEMORY_MIB} MiB of memory, and it has {memory}"
    if (free := shutil.disk_usage("/var/lib").free / 2**30) < MIN_DISK_GIB:
        yield f"/var/lib needs {MIN_DISK_GIB} GiB free, and has {free:.1f}"


def _package_problems(context: ActionContext, step: PrepareParameters) -> Iterator[str]:
    try:
        source = bundle.expand_placeholders(bundle_source(context, step.packages), step.description.version)
        if source.startswith("/") and not Path(source).is_file():
            yield f"there is no bundle at {source}"
        if (config := Path(containerd.CONFIG)).exists():
            containerd.with_muster_keys(config.read_text(errors="replace"), "pause", "")
    except ActionRefused as error:
        yield str(error)


def _conflicts(step: PrepareParameters, me: Peer) -> Iterator[str]:
    """Files and ports in use. A reset empties these folders, so they must hold nothing of anyone else's."""
    for folder in (KUBERNETES, ETCD_DATA, Path("/var/lib/kubelet"), Path("/etc/cni/net.d")):
        files = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
        if found := next((file for file in files if file.name != ".kubelet-keep"), None):
            yield f"{found} exists: if what it belongs to is no longer wanted, empty {folder}"
    ports = [10250, *([] if step.description.endpoint else [PROXY_PORT])]
    for port in ports + ([API_PORT, 2379, 2380, 10257, 10259] if me.control_plane else []):
        if _bind_error("", port) == errno.EADDRINUSE:
            yield f"port {port} is in use"


async def _network_problems(context: ActionContext, step: PrepareParameters, me: Peer) -> AsyncIterator[str]:
    if _bind_error(me.address, 0):
        yield f"it no longer has the address {me.address}"
    if not step.description.network.manifests_secret:
        others = "".join(f"route get {peer.address}\n" for peer in step.description.peers if peer != me)
        routes = await context.run(
            "ip", "-force", "-batch", "-", input=others or "\n", check=False, quiet=True
        )
        routed = [line.split()[0] for line in routes.stdout.splitlines() if " via " in line]
        if routed or not routes.ok:
            which = f" with {routed[0]}" if routed else " with every other node"
            yield f"it does not share a subnet{which}, as the bridge network needs: use another CNI"
    is_proxied = environment_proxy(step.hub_server, context.config.proxy_environment())
    if me.control_plane and step.hub_server and not is_proxied:
        hub = urlsplit(step.hub_server)
        try:
            async with asyncio.timeout(10):
                _, writer = await asyncio.open_connection(hub.hostname, hub.port or 443)
            writer.close()
        except OSError as error:
            cause = (
                os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or "no answer"
            )
            yield f"it cannot reach the hub at {step.hub_server} ({cause}): set hub.server to an address that it can"


def _bind_error(address: str, port: int) -> int | None:
    """The errno from binding to the address, or None if that works."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address, port))
        except OSError as error:
            return error.errno
    return None
