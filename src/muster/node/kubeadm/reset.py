"""Takes a cluster off a machine, and puts back what was there. It acts on the ledger's word alone."""

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from muster.api.kubeadm_steps import InCluster
from muster.errors import MusterError
from muster.node.context import CommandFailed, Context
from muster.node.kubeadm import network, runtime
from muster.node.kubeadm.machine import BIN, ETCD_DATA, KUBERNETES, SOCKET, Machine, read_ledger, until

# The precheck found these empty, so all that they hold is the cluster's.
_EMPTIED = (KUBERNETES, ETCD_DATA, Path("/var/lib/kubelet"), Path("/etc/cni/net.d"))
_MADE_BY_PODS = (
    "/var/lib/cni",
    "/var/log/pods",
    "/var/log/containers",
    "/usr/libexec/kubernetes",
    "/opt/cni",
)
_MADE_BY_CONTAINERD = ("/var/lib/containerd", "/run/containerd", "/opt/containerd")


def data_folders(own_containerd: bool) -> list[Path]:
    """What the cluster's programs make by themselves. Each goes whole, if it was not there before."""
    return [*_EMPTIED, *map(Path, (*_MADE_BY_PODS, *(_MADE_BY_CONTAINERD if own_containerd else ())))]


async def reset(context: Context, step: InCluster) -> None:
    ledger = read_ledger(context)
    if ledger is None or ledger.cluster != step.cluster:
        return context.log("Nothing of this cluster is on this machine.")
    machine = Machine.of(context, step)
    ledger = machine.ledger
    for unit in reversed(ledger.units):
        if unit != "containerd.service":
            await machine.systemctl("disable", "--now", unit, check=False)
    await undo_kubeadm(machine)
    if ledger.own_containerd:
        await machine.systemctl("disable", "--now", "containerd", check=False)
    elif ledger.images and shutil.which("ctr"):
        await machine.ctr("images", "remove", *ledger.images, check=False)
    await network.take_down(machine)
    if ledger.containerd_written is not None:
        runtime.write_config(runtime.users_config(machine))
    for folder in data_folders(ledger.own_containerd):
        if str(folder) in ledger.folders:
            await empty(machine, folder)
    for path in list(ledger.files):
        machine.take_back(Path(path))
    for name in sorted([*ledger.folders, "/etc/cni"], reverse=True):
        with suppress(OSError):  # Someone else has put something in it.
            Path(name).rmdir()
    await machine.systemctl("daemon-reload")
    await machine.systemctl("reset-failed", *ledger.units or ["kubelet"], check=False)
    if not ledger.own_containerd:
        await machine.systemctl("try-restart", "containerd", check=False)
    await runtime.unstage(machine)
    shutil.rmtree(machine.folder)


async def undo_kubeadm(machine: Machine, *, leave_etcd: bool = False) -> None:
    """Ends every pod and empties Kubernetes' folders, whether or not the kubelet and containerd can run.

    With `leave_etcd`, kubeadm also takes this node out of an etcd that it had begun to join.
    """
    await machine.systemctl("stop", "kubelet", check=False)
    if not leave_etcd:  # With it, kubeadm would wait minutes for a cluster that is going too.
        (KUBERNETES / "admin.conf").unlink(missing_ok=True)
    # Only containerd can undo a pod's network, and pods outlive it.
    if (await machine.systemctl("start", "containerd", check=False)).ok and (BIN / "kubeadm").exists():
        with suppress(CommandFailed):
            await machine.kubeadm(
                "reset", "--force", f"--cri-socket=unix://{SOCKET}", check=False, timeout=300
            )
    await machine.systemctl("stop", "kubepods.slice", check=False)
    await until(_end_shims, 60, pause=0.2)
    for point in mounts_under(Path("/run/netns")):
        if point.name.startswith("cni-") and machine.ledger.own_containerd:
            await machine.run("umount", point)
            point.unlink()
    for folder in _EMPTIED:
        await empty(machine, folder)


async def empty(machine: Machine, folder: Path) -> None:
    """Volumes are unmounted first, and if one stays nothing is deleted: its files are not the cluster's."""
    real = folder.resolve()
    for point in mounts_under(real):
        await machine.run("umount", point, check=False, timeout=60)
    if left := mounts_under(real):
        raise MusterError(f"{left[0]} is still mounted, so {folder} is left as it is; unmount it and retry")

    def remove() -> None:
        for entry in real.iterdir() if real.is_dir() else ():
            if entry.is_symlink() or not entry.is_dir():
                entry.unlink()
            elif entry.name != "lost+found":
                shutil.rmtree(entry)

    await machine.context.in_thread(remove)


def mounts_under(folder: Path) -> list[Path]:
    """The latest first, and without the folder itself."""
    points = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), each) for each in points)
    return [path for path in map(Path, map(os.fsdecode, unescaped)) if folder in path.parents][::-1]


async def _end_shims() -> str:
    """Those of Kubernetes' namespace in this containerd. Docker's, for one, have another."""
    left = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (folder / "cmdline").read_bytes().split(b"\0")
            ours = words[1:3] == [b"-namespace", b"k8s.io"] and SOCKET.encode() in words
            # On a machine that runs containers with nodes in them, their shims show here too.
            here = ours and (folder / "ns/pid").readlink() == Path("/proc/self/ns/pid").readlink()
            if here and words[0].endswith(b"containerd-shim-runc-v2"):
                os.kill(int(folder.name), signal.SIGKILL)
                left += 1
    return f"{left} of containerd's shims do not end" if left else ""
