"""Runs etcd's tools from the cluster's own etcd image, so that their version matches, and stops static pods."""

import re
from pathlib import Path

import msgspec

from muster.api.meta import Json
from muster.errors import MusterError
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import KUBERNETES
from muster.node.kubeadm.waiting import wait_until_resolved

MANIFEST = KUBERNETES / "manifests/etcd.yaml"
PKI = KUBERNETES / "pki/etcd"
STATIC_PODS = ("kube-scheduler", "kube-controller-manager", "kube-apiserver", "etcd")
TOOL = "muster-etcd-tool"


def image() -> str:
    found = re.search(
        r"^\s*(?:- )?image: (\S+)", MANIFEST.read_text() if MANIFEST.exists() else "", re.MULTILINE
    )
    if not found:
        raise MusterError(f"{MANIFEST} names no image, so this node runs no etcd")
    return found[1].strip("\"'")


def peer_url(address: str) -> str:
    return f"https://{address}:2380"


async def run_tool(machine: Machine, *command: str, folders: tuple[Path, ...] = (), source: str = "") -> str:
    """`source` is another image than the one that this node's etcd runs."""
    mounts = [f"--mount=type=bind,src={folder},dst={folder},options=rbind:rw" for folder in (PKI, *folders)]
    await stop_tool(machine)
    return (await machine.ctr("run", "--rm", "--net-host", *mounts, source or image(), TOOL, *command)).stdout


async def stop_tool(machine: Machine) -> None:
    """Removes a tool container that outlived a cancelled task, so that it cannot overlap the next."""
    if (await machine.ctr("containers", "ls", "-q", f"id=={TOOL}", check=False)).stdout.strip():
        await machine.ctr("tasks", "delete", "--force", TOOL, check=False)
        await machine.ctr("containers", "delete", TOOL)


async def etcdctl(machine: Machine, *arguments: str, at: str = "", folders: tuple[Path, ...] = ()) -> str:
    connection = [f"--endpoints=https://{at or machine.me.address}:2379", f"--cacert={PKI}/ca.crt"]
    connection += [f"--cert={PKI}/healthcheck-client.crt", f"--key={PKI}/healthcheck-client.key"]
    return await run_tool(machine, "etcdctl", *connection, *arguments, folders=folders)


async def members(machine: Machine, at: str = "") -> list[Json]:
    """etcd's members. One that was added but has never started has an empty name."""
    listed = msgspec.json.decode(await etcdctl(machine, "member", "list", "-wjson", at=at))
    return [{"name": ""} | member for member in listed["members"]]


async def stop_pods(machine: Machine, *names: str) -> None:
    """Stops the containers of those static pods. A running kubelet starts them again."""
    for name in names:
        await _stop_pod(machine, name)


async def _stop_pod(machine: Machine, name: str) -> None:
    selector = (
        f'labels."io.kubernetes.container.name"=={name},labels."io.kubernetes.pod.namespace"==kube-system'
    )
    containers = set((await machine.ctr("containers", "ls", "-q", selector)).stdout.split())

    async def running() -> str:
        tasks = map(str.split, (await machine.ctr("tasks", "ls", quiet=True)).stdout.splitlines())
        return " ".join(task[0] for task in tasks if task[0] in containers and task[-1] != "STOPPED")

    for signal, seconds in (("SIGTERM", 10), ("SIGKILL", 60)):
        for container in (await running()).split():
            await machine.ctr("tasks", "kill", "--signal", signal, container, check=False)
        try:
            return await wait_until_resolved(running, seconds, pause=0.5)
        except MusterError:
            continue
    raise MusterError(f"{name} does not stop")
