"""Takes and prunes snapshots of etcd, and moves them to and from a store."""

import hashlib
import shutil
from pathlib import Path

import msgspec

from muster.api.kubeadm_steps import PruneParameters, SaveParameters, UploadParameters
from muster.kubeadm.packages.bundle import checksum
from muster.node.actions import ActionOutputs, ActionRefused
from muster.node.context import ActionContext
from muster.node.kubeadm import etcd
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import KUBERNETES

SNAPSHOT = "snapshot.db"  # Its name in a stored backup.
_HASH_BYTES = 32


async def save(machine: Machine, step: SaveParameters) -> ActionOutputs:
    path = _snapshot_path(machine, step)
    path.parent.parent.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)  # It holds every Secret of the cluster.
    # A partitioned member would still give a snapshot, but a stale one.
    await etcd.etcdctl(machine, "endpoint", "health")
    await etcd.etcdctl(machine, "snapshot", "save", str(path), folders=(path.parent,))
    await machine.context.in_thread(lambda: check_snapshot(path))
    digest = await machine.context.in_thread(lambda: checksum(path))
    return ActionOutputs({"path": str(path), "sha256": digest, "size": str(path.stat().st_size)})


async def store(machine: Machine, step: UploadParameters) -> None:
    """Uploads the snapshot with the cluster's PKI, and reads it back."""
    if not (path := _snapshot_path(machine, step)).is_file():
        raise ActionRefused(f"the snapshot {path} is not on this node")
    await machine.context.in_thread(lambda: check_snapshot(path))
    files = {"pki": str(KUBERNETES / "pki"), SNAPSHOT: str(path)}
    await _transfer(machine.context, step.transfer, path.parent, files)


async def download(context: ActionContext, transfer: str) -> Path:
    """Gets a backup from its store, and returns the folder that holds it."""
    folder = download_folder(context)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    await _transfer(context, transfer, folder, {})
    await context.in_thread(lambda: check_snapshot(folder / SNAPSHOT))
    return folder


def download_folder(context: ActionContext) -> Path:
    return context.config.recovery_dir / "backup"


def check_snapshot(path: Path) -> None:
    """etcd ends a snapshot with its SHA-256. Checking that needs no etcdutl, which some of etcd's images lack."""
    digest, left = hashlib.sha256(), path.stat().st_size - _HASH_BYTES
    with path.open("rb") as file:
        while left > 0 and (data := file.read(min(left, 1 << 20))):
            digest.update(data)
            left -= len(data)
        if file.read() != digest.digest():
            raise ActionRefused(f"{path} is damaged: it does not end with its checksum")


async def _transfer(context: ActionContext, transfer: str, folder: Path, files: dict[str, str]) -> None:
    request = {"transfer": msgspec.Raw(transfer), "folder": str(folder), "files": files}
    await context.run_module("muster.backups.transfer", msgspec.json.encode(request))


def _snapshot_path(machine: Machine, step: SaveParameters) -> Path:
    folder = Path(step.directory) / f"{machine.cluster.name}-{step.cluster[:8]}"
    if (path := folder / f"{step.name}.{machine.name}.db").parent != folder:
        raise ActionRefused(f"{step.name!r} cannot be the name of a backup")
    return path


async def prune(machine: Machine, step: PruneParameters) -> None:
    """Deletes a file only if it still has the snapshot's checksum."""

    def remove() -> None:
        for snapshot in step.snapshots:
            path = Path(snapshot.path)
            if snapshot.node == machine.name and path.is_file() and checksum(path) == snapshot.sha256:
                path.unlink()

    await machine.context.in_thread(remove)
