"""Snapshots of etcd, and restoring one.

One node's snapshot seeds a new etcd, which the other control-plane nodes then join empty. So no snapshot has to
travel between machines. The data that is replaced is moved aside, never deleted.
"""

import os
import shutil
from pathlib import Path

from muster.api.kubeadm_steps import InCluster, Nodes, Restore, Save, Snapshots
from muster.errors import MusterError
from muster.node.actions import Outputs, Refused
from muster.node.kubeadm import etcd, health
from muster.node.kubeadm.bundle import checksum
from muster.node.kubeadm.machine import ETCD_DATA, Machine, peer_named, replace_file, until

_UNPACKED = ETCD_DATA / "muster-unpacked"
_LIVE = ETCD_DATA / "member"


async def save(machine: Machine, step: Save) -> Outputs:
    folder = Path(step.directory) / f"{machine.cluster.name}-{step.cluster[:8]}"
    path = folder / f"{step.name}.{machine.name}.db"
    if path.parent != folder:
        raise Refused(f"{step.name!r} cannot be the name of a backup")
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)  # It holds every Secret of the cluster.
    # A member that is cut off would still give a snapshot, of a state that is long past.
    await etcd.etcdctl(machine, "endpoint", "health")
    await etcd.etcdctl(machine, "snapshot", "save", str(path), folders=(folder,))
    await etcd.tool(machine, _offline_tool(), "snapshot", "status", str(path), folders=(folder,))
    digest = await machine.context.in_thread(lambda: checksum(path))
    return Outputs({"path": str(path), "sha256": digest, "size": str(path.stat().st_size)})


async def prune(machine: Machine, step: Snapshots) -> None:
    """A file goes only if it is still the snapshot that the hub means."""

    def remove() -> None:
        for snapshot in step.snapshots:
            path = Path(snapshot.path)
            if snapshot.node == machine.name and path.is_file() and checksum(path) == snapshot.sha256:
                path.unlink()

    await machine.context.in_thread(remove)


async def unpack(machine: Machine, step: Restore) -> Outputs:
    """Proves the snapshot good by making a data folder of it, while the cluster runs on untouched."""
    snapshot = next((each for each in step.snapshots if each.node == machine.name), None)
    if snapshot is None or not (path := Path(snapshot.path)).is_file():
        raise Refused(f"the snapshot {snapshot.path if snapshot else ''} is not on this node")
    if await machine.context.in_thread(lambda: checksum(path)) != snapshot.sha256:
        raise Refused(f"{path} is damaged: its checksum is not that of the backup")
    await etcd.end_tool(machine)
    shutil.rmtree(_UNPACKED, ignore_errors=True)
    url = etcd.peer_url(machine.me.address)
    options = [f"--data-dir={_UNPACKED}", f"--name={machine.name}", f"--initial-cluster={machine.name}={url}"]
    options += [f"--initial-advertise-peer-urls={url}", f"--initial-cluster-token={step.operation}"]
    if etcd.version() >= (3, 5, 10):  # Watchers then list again, instead of trusting what they have cached.
        options += ["--bump-revision=1000000000", "--mark-compacted"]
    folders = (path.parent, ETCD_DATA)
    await etcd.tool(machine, _offline_tool(), "snapshot", "restore", str(path), *options, folders=folders)
    await machine.context.in_thread(os.sync)
    return Outputs({"seed": machine.name})


async def stop(machine: Machine, step: InCluster) -> None:
    await machine.systemctl("stop", "kubelet")
    await machine.systemctl("start", "containerd")
    await etcd.stop_pods(machine, *etcd.STATIC_PODS)


async def restore(machine: Machine, step: Restore) -> None:
    if step.seed != machine.name:
        return
    if (_UNPACKED / "member").exists():
        await stop(machine, step)
        _move_aside(machine, step)
        (_UNPACKED / "member").rename(_LIVE)
    elif not _aside(step).exists():
        raise Refused("the unpacked snapshot has gone; ask for the restore again")
    shutil.rmtree(_UNPACKED, ignore_errors=True)
    await machine.systemctl("start", "kubelet")
    await health.await_api(machine, steady=3)


async def rejoin(machine: Machine, step: Restore) -> None:
    """As a learner, which cannot cost the new etcd its quorum if it fails to start."""
    if step.seed == machine.name:
        return
    seed, url = peer_named(machine.cluster, step.seed).address, etcd.peer_url(machine.me.address)

    async def joining() -> str:
        if all(url not in member["peerURLs"] for member in await etcd.members(machine, seed)):
            await stop(machine, step)
            _move_aside(machine, step)
            await etcd.etcdctl(
                machine, "member", "add", machine.name, "--learner", f"--peer-urls={url}", at=seed
            )
        return ""

    async def promoted() -> str:
        me = next(member for member in await etcd.members(machine, seed) if url in member["peerURLs"])
        if me.get("isLearner"):
            await etcd.etcdctl(machine, "member", "promote", f"{me['ID']:x}", at=seed)
        return ""

    await until(joining, 60, pause=3)
    members = await etcd.members(machine, seed)
    _join_at_start(",".join(f"{each['name'] or machine.name}={each['peerURLs'][0]}" for each in members))
    await machine.systemctl("start", "kubelet")
    await until(promoted, 300, pause=3)
    await health.await_api(machine, steady=3)


async def restart(machine: Machine, step: InCluster) -> None:
    """Its caches are from a future that no longer happens."""
    await machine.systemctl("restart", "kubelet")


async def refresh(machine: Machine, step: Nodes) -> None:
    """Drops the nodes that have left since the backup, and restarts the pods that hold the old state."""
    await health.await_api(machine, 30)
    present = [node["name"] for node in await machine.objects("nodes")]
    if gone := [name for name in present if name not in step.nodes]:
        await machine.kubectl("delete", "nodes", *gone)
    labels = "k8s-app in (kube-proxy, kube-dns)"
    await machine.kubectl("delete", "pods", "-n", "kube-system", "-l", labels, "--wait=false")
    await machine.kubectl(
        "rollout", "restart", "deployment", "-n", "open-cluster-management-agent", check=False
    )


def _offline_tool() -> str:
    """Kubernetes' images of etcd 3.5 have no etcdutl, and from 3.6 on etcdctl cannot do its work."""
    return "etcdutl" if etcd.version() >= (3, 6) else "etcdctl"


def _aside(step: Restore) -> Path:
    return ETCD_DATA / f"before-{Path(step.operation).name}"


def _move_aside(machine: Machine, step: Restore) -> None:
    _aside(step).mkdir(exist_ok=True)
    if _LIVE.exists():
        kept = _LIVE.rename(_aside(step) / f"member-{len(list(_aside(step).iterdir()))}")
        machine.context.log(f"The data that is replaced is kept in {kept}.")


def _join_at_start(members: str) -> None:
    from muster.formats import yaml

    pod = yaml.load(etcd.MANIFEST.read_bytes(), str(etcd.MANIFEST))
    container = next((each for each in pod["spec"]["containers"] if each["name"] == "etcd"), None)
    if container is None:
        raise MusterError(f"{etcd.MANIFEST} has no container named etcd")
    ours = ("--initial-cluster=", "--initial-cluster-state=")
    kept = [word for word in container["command"] if not word.startswith(ours)]
    container["command"] = [*kept, f"--initial-cluster={members}", "--initial-cluster-state=existing"]
    replace_file(etcd.MANIFEST, yaml.dump(pod).encode(), 0o600)
