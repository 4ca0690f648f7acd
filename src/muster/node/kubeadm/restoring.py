"""Restores etcd from a snapshot.

One node's snapshot seeds a new etcd, which the other control-plane nodes then join empty. So no snapshot has to
travel between machines. The data that is replaced is moved aside, never deleted.
"""

import os
import shutil
from pathlib import Path

from muster.api.kubeadm_steps import NodesParameters, RestoreParameters, StepParameters
from muster.errors import MusterError
from muster.kubeadm.images import etcd_restore_image, etcd_version
from muster.kubeadm.packages.bundle import checksum
from muster.node.actions import ActionOutputs, ActionRefused
from muster.node.files import write_atomically
from muster.node.kubeadm import backup, etcd, health
from muster.node.kubeadm.images import ensure_images
from muster.node.kubeadm.machine import Machine, peer_named
from muster.node.kubeadm.paths import ETCD_DATA
from muster.node.kubeadm.waiting import wait_until_resolved

_UNPACKED = ETCD_DATA / "muster-unpacked"
_LIVE_DATA = ETCD_DATA / "member"


async def unpack(machine: Machine, step: RestoreParameters) -> ActionOutputs:
    """Verifies the snapshot by restoring it to a spare data folder, while the cluster keeps running."""
    try:
        await _unpack_file(machine, await _own_snapshot(machine, step), step.operation, etcd.image())
    except ActionRefused:
        if not step.transfer:
            raise
        folder = await backup.download(machine.context, step.transfer)
        await _unpack_file(machine, folder / backup.SNAPSHOT, step.operation, etcd.image())
        shutil.rmtree(folder)
    return ActionOutputs({"seed": machine.name})


async def seed_etcd(machine: Machine, path: Path, operation: str, image: str) -> None:
    """Gives a node that has no etcd the snapshot's data."""
    ETCD_DATA.mkdir(mode=0o700, exist_ok=True)
    await _unpack_file(machine, path, operation, image)
    (_UNPACKED / "member").rename(_LIVE_DATA)
    _UNPACKED.rmdir()


async def _own_snapshot(machine: Machine, step: RestoreParameters) -> Path:
    snapshot = next((candidate for candidate in step.snapshots if candidate.node == machine.name), None)
    if snapshot is None or not (path := Path(snapshot.path)).is_file():
        raise ActionRefused(f"the snapshot {snapshot.path if snapshot else ''} is not on this node")
    if await machine.context.in_thread(lambda: checksum(path)) != snapshot.sha256:
        raise ActionRefused(f"{path} is damaged: its checksum does not match the backup's")
    return path


async def _unpack_file(machine: Machine, path: Path, operation: str, image: str) -> None:
    await ensure_images(machine, [source := etcd_restore_image(image)])
    await etcd.stop_tool(machine)
    shutil.rmtree(_UNPACKED, ignore_errors=True)
    url = etcd.peer_url(machine.me.address)
    options = [f"--data-dir={_UNPACKED}", f"--name={machine.name}", f"--initial-cluster={machine.name}={url}"]
    options += [f"--initial-advertise-peer-urls={url}", f"--initial-cluster-token={operation}"]
    if etcd_version(source) >= (
        3,
        5,
        10,
    ):  # Watchers then list again, instead of trusting what they have cached.
        options += ["--bump-revision=1000000000", "--mark-compacted"]
    # Kubernetes' images of etcd 3.5 lack etcdutl, and from 3.6 etcdctl cannot do it.
    tool, folders = "etcdutl" if etcd_version(source) >= (3, 6) else "etcdctl", (path.parent, ETCD_DATA)
    await etcd.run_tool(
        machine, tool, "snapshot", "restore", str(path), *options, folders=folders, source=source
    )
    await machine.context.in_thread(os.sync)


async def stop(machine: Machine, step: StepParameters) -> None:
    await machine.systemctl("stop", "kubelet")
    await machine.systemctl("start", "containerd")
    await etcd.stop_pods(machine, *etcd.STATIC_PODS)


async def restore(machine: Machine, step: RestoreParameters) -> None:
    if step.seed != machine.name:
        return
    if (_UNPACKED / "member").exists():
        await stop(machine, step)
        _move_data_aside(machine, step)
        (_UNPACKED / "member").rename(_LIVE_DATA)
    elif not _previous_data_folder(step).exists():
        raise ActionRefused("the unpacked snapshot is missing; request the restore again")
    shutil.rmtree(_UNPACKED, ignore_errors=True)
    await machine.systemctl("start", "kubelet")
    await health.await_api(machine, consecutive=3)


async def rejoin(machine: Machine, step: RestoreParameters) -> None:
    """Joins the restored etcd as a learner, which cannot cost it its quorum by failing to start."""
    if step.seed == machine.name:
        return
    seed, url = peer_named(machine.cluster, step.seed).address, etcd.peer_url(machine.me.address)

    async def add_learner() -> str:
        if all(url not in member["peerURLs"] for member in await etcd.members(machine, seed)):
            await stop(machine, step)
            _move_data_aside(machine, step)
            await etcd.etcdctl(
                machine, "member", "add", machine.name, "--learner", f"--peer-urls={url}", at=seed
            )
        return ""

    async def promote() -> str:
        learner = next(member for member in await etcd.members(machine, seed) if url in member["peerURLs"])
        if learner.get("isLearner"):
            await etcd.etcdctl(machine, "member", "promote", f"{learner['ID']:x}", at=seed)
        return ""

    await wait_until_resolved(add_learner, 60, pause=3)
    members = await etcd.members(machine, seed)
    _set_initial_cluster(
        ",".join(f"{member['name'] or machine.name}={member['peerURLs'][0]}" for member in members)
    )
    await machine.systemctl("start", "kubelet")
    await wait_until_resolved(promote, 300, pause=3)
    await health.await_api(machine, consecutive=3)


async def restart(machine: Machine, step: StepParameters) -> None:
    """Restarts the kubelet, whose caches are newer than the restored state."""
    await machine.systemctl("restart", "kubelet")


async def refresh(machine: Machine, step: NodesParameters) -> None:
    """Deletes the nodes that have left since the backup, and restarts the pods that cache the old state."""
    await health.await_api(machine, 30)
    present = [node["name"] for node in await machine.objects("nodes")]
    if gone := [name for name in present if name not in step.nodes]:
        await machine.kubectl("delete", "nodes", *gone)
    labels = "k8s-app in (kube-proxy, kube-dns)"
    await machine.kubectl("delete", "pods", "-n", "kube-system", "-l", labels, "--wait=false")
    await machine.kubectl(
        "rollout", "restart", "deployment", "-n", "open-cluster-management-agent", check=False
    )


def _previous_data_folder(step: RestoreParameters) -> Path:
    return ETCD_DATA / f"before-{Path(step.operation).name}"


def _move_data_aside(machine: Machine, step: RestoreParameters) -> None:
    _previous_data_folder(step).mkdir(exist_ok=True)
    if _LIVE_DATA.exists():
        moved = _LIVE_DATA.rename(
            _previous_data_folder(step) / f"member-{len(list(_previous_data_folder(step).iterdir()))}"
        )
        machine.context.log(f"The data that is replaced is kept in {moved}.")


def _set_initial_cluster(members: str) -> None:
    from muster.formats import yaml

    pod = yaml.load(etcd.MANIFEST.read_bytes(), str(etcd.MANIFEST))
    container = next(
        (candidate for candidate in pod["spec"]["containers"] if candidate["name"] == "etcd"), None
    )
    if container is None:
        raise MusterError(f"{etcd.MANIFEST} has no container named etcd")
    replaced_flags = ("--initial-cluster=", "--initial-cluster-state=")
    others = [word for word in container["command"] if not word.startswith(replaced_flags)]
    container["command"] = [*others, f"--initial-cluster={members}", "--initial-cluster-state=existing"]
    write_atomically(etcd.MANIFEST, yaml.dump(pod).encode(), 0o600)
