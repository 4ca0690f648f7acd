"""Takes and prunes snapshots of etcd."""

from pathlib import Path

from muster.api.kubeadm_steps import PruneParameters, SaveParameters
from muster.kubeadm.packages.bundle import checksum
from muster.node.actions import ActionOutputs, ActionRefused
from muster.node.kubeadm import etcd
from muster.node.kubeadm.machine import Machine


async def save(machine: Machine, step: SaveParameters) -> ActionOutputs:
    folder = Path(step.directory) / f"{machine.cluster.name}-{step.cluster[:8]}"
    path = folder / f"{step.name}.{machine.name}.db"
    if path.parent != folder:
        raise ActionRefused(f"{step.name!r} cannot be the name of a backup")
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)  # It holds every Secret of the cluster.
    # A partitioned member would still give a snapshot, but a stale one.
    await etcd.etcdctl(machine, "endpoint", "health")
    await etcd.etcdctl(machine, "snapshot", "save", str(path), folders=(folder,))
    await etcd.run_tool(machine, etcd.snapshot_tool(), "snapshot", "status", str(path), folders=(folder,))
    digest = await machine.context.in_thread(lambda: checksum(path))
    return ActionOutputs({"path": str(path), "sha256": digest, "size": str(path.stat().st_size)})


async def prune(machine: Machine, step: PruneParameters) -> None:
    """Deletes a file only if it still has the snapshot's checksum."""

    def remove() -> None:
        for snapshot in step.snapshots:
            path = Path(snapshot.path)
            if snapshot.node == machine.name and path.is_file() and checksum(path) == snapshot.sha256:
                path.unlink()

    await machine.context.in_thread(remove)
