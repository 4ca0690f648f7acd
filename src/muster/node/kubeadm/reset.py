"""Removes a cluster from a machine, and restores what was there. It does only what the ledger records."""

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from muster.api.kubeadm_steps import StepParameters
from muster.errors import MusterError
from muster.node.context import ActionContext, CommandFailed
from muster.node.kubeadm import backup, containerd_service, network, programs
from muster.node.kubeadm.ledger import read_ledger
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import BIN, CONTAINERD_SOCKET, ETCD_DATA, KUBERNETES
from muster.node.kubeadm.waiting import wait_until_resolved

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
    """The folders that the cluster's programs create. Each is deleted whole, unless it existed before."""
    return [*_EMPTIED, *map(Path, (*_MADE_BY_PODS, *(_MADE_BY_CONTAINERD if own_containerd else ())))]


async def reset(context: ActionContext, step: StepParameters) -> None:
    ledger = read_ledger(context)
    if ledger is None or ledger.cluster == step.cluster:
        shutil.rmtree(backup.download_folder(context), ignore_errors=True)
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
    await network.tear_down(machine)
    if ledger.containerd_written is not None:
        containerd_service.write_config(containerd_service.user_config(machine))
    for folder in data_folders(ledger.own_containerd):
        if str(folder) in ledger.folders:
            await empty_folder(machine, folder)
    for path in list(ledger.files):
        machine.undo_write(Path(path))
    for name in sorted([*ledger.folders, "/etc/cni"], reverse=True):
        with suppress(OSError):  # Someone else has put something in it.
            Path(name).rmdir()
    await machine.systemctl("daemon-reload")
    await machine.systemctl("reset-failed", *ledger.units or ["kubelet"], check=False)
    if not ledger.own_containerd:
        await machine.systemctl("try-restart", "containerd", check=False)
    await programs.unstage(machine)
    shutil.rmtree(context.config.recovery_dir, ignore_errors=True)
    shutil.rmtree(machine.folder)


async def undo_kubeadm(machine: Machine, *, leave_etcd: bool = False) -> None:
    """Stops every pod and empties Kubernetes' folders, whether or not the kubelet and containerd can run.

    With `leave_etcd`, kubeadm also takes this node out of an etcd that it had started to join.
    """
    await machine.systemctl("stop", "kubelet", check=False)
    if not leave_etcd:  # Otherwise kubeadm would wait minutes for a cluster that is being deleted too.
        (KUBERNETES / "admin.conf").unlink(missing_ok=True)
    # Only containerd can undo a pod's network, and pods outlive it.
    if (await machine.systemctl("start", "containerd", check=False)).ok and (BIN / "kubeadm").exists():
        with suppress(CommandFailed):
            await machine.kubeadm(
                "reset", "--force", f"--cri-socket=unix://{CONTAINERD_SOCKET}", check=False, timeout=300
            )
    await machine.systemctl("stop", "kubepods.slice", check=False)
    await wait_until_resolved(_kill_shims, 60, pause=0.2)
    for point in mounts_under(Path("/run/netns")):
        if point.name.startswith("cni-") and machine.ledger.own_containerd:
            await machine.run("umount", point)
            point.unlink()
    for folder in _EMPTIED:
        await empty_folder(machine, folder)


async def empty_folder(machine: Machine, folder: Path) -> None:
    """Unmounts volumes first. If one stays mounted nothing is deleted, since its files are not the cluster's."""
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
    """The mount points below the folder, the latest first."""
    points = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), point) for point in points)
    return [path for path in map(Path, map(os.fsdecode, unescaped)) if folder in path.parents][::-1]


async def _kill_shims() -> str:
    """Kills the shims of Kubernetes' namespace in this containerd. Docker's, for example, use another."""
    left = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (folder / "cmdline").read_bytes().split(b"\0")
            ours = words[1:3] == [b"-namespace", b"k8s.io"] and CONTAINERD_SOCKET.encode() in words
            # On a machine that runs containers with nodes in them, their shims show here too.
            here = ours and (folder / "ns/pid").readlink() == Path("/proc/self/ns/pid").readlink()
            if here and words[0].endswith(b"containerd-shim-runc-v2"):
                os.kill(int(folder.name), signal.SIGKILL)
                left += 1
    return f"{left} of containerd's shims do not exit" if left else ""
