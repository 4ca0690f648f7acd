"""etcd's tools, run from the cluster's own etcd image so that their version is right, and its static pods."""

import re
from pathlib import Path

import msgspec

from muster.api.meta import Json
from muster.errors import MusterError
from muster.node.kubeadm.machine import KUBERNETES, Machine, until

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


def version() -> tuple[int, ...]:
    found = re.search(r":v?(\d+)\.(\d+)\.(\d+)[^/]*$", image())
    return tuple(map(int, found.groups())) if found else (3, 6, 0)


def peer_url(address: str) -> str:
    return f"https://{address}:2380"


async def tool(machine: Machine, *command: str, folders: tuple[Path, ...] = ()) -> str:
    mounts = [f"--mount=type=bind,src={each},dst={each},options=rbind:rw" for each in (PKI, *folders)]
    await end_tool(machine)
    return (await machine.ctr("run", "--rm", "--net-host", *mounts, image(), TOOL, *command)).stdout


async def end_tool(machine: Machine) -> None:
    """One that outlived a stopped task must not overlap the next."""
    if (await machine.ctr("containers", "ls", "-q", f"id=={TOOL}", check=False)).stdout.strip():
        await machine.ctr("tasks", "delete", "--force", TOOL, check=False)
        await machine.ctr("containers", "delete", TOOL)


async def etcdctl(machine: Machine, *arguments: str, at: str = "", folders: tuple[Path, ...] = ()) -> str:
    way = [f"--endpoints=https://{at or machine.me.address}:2379", f"--cacert={PKI}/ca.crt"]
    way += [f"--cert={PKI}/healthcheck-client.crt", f"--key={PKI}/healthcheck-client.key"]
    return await tool(machine, "etcdctl", *way, *arguments, folders=folders)


async def members(machine: Machine, at: str = "") -> list[Json]:
    """One that has been added but has never started has no name."""
    listed = msgspec.json.decode(await etcdctl(machine, "member", "list", "-wjson", at=at))
    return [{"name": ""} | member for member in listed["members"]]


async def stop_pods(machine: Machine, *names: str) -> None:
    """Ends the containers of those static pods. A kubelet that is running starts them again."""
    for name in names:
        await _stop_pod(machine, name)


async def _stop_pod(machine: Machine, name: str) -> None:
    which = f'labels."io.kubernetes.container.name"=={name},labels."io.kubernetes.pod.namespace"==kube-system'
    containers = set((await machine.ctr("containers", "ls", "-q", which)).stdout.split())

    async def running() -> str:
        tasks = map(str.split, (await machine.ctr("tasks", "ls", quiet=True)).stdout.splitlines())
        return " ".join(task[0] for task in tasks if task[0] in containers and task[-1] != "STOPPED")

    for signal, seconds in (("SIGTERM", 10), ("SIGKILL", 60)):
        for container in (await running()).split():
            await machine.ctr("tasks", "kill", "--signal", signal, container, check=False)
        try:
            return await until(running, seconds, pause=0.5)
        except MusterError:
            continue
    raise MusterError(f"{name} does not stop")
