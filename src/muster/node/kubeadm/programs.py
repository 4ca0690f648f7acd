"""Stages a cluster's packages on a node, and installs their programs."""

import hashlib
import shutil
from pathlib import Path

import msgspec

from muster.api.kubeadm import Packages, version_numbers
from muster.kubeadm.packages import bundle
from muster.kubeadm.packages.fetch import FetchRequest
from muster.node.actions import ActionRefused
from muster.node.context import ActionContext
from muster.node.kubeadm import containerd
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import BIN
from muster.node.kubeadm.requirements import machine_problems, release_of


def bundle_source(context: ActionContext, packages: Packages) -> str:
    source = packages.bundle
    if source and "://" not in source and not source.startswith("/"):
        if not context.config.download_address:
            raise ActionRefused(
                f"the bundle {source} is no URL or absolute path, and the agent has no download address"
            )
        source = f"{context.config.download_address.rstrip('/')}/{source}"
    if source.startswith("http:") and not packages.sha256:
        raise ActionRefused("a bundle that comes over plain HTTP needs its checksum in packages.sha256")
    return source


async def stage(machine: Machine, version: str, packages: Packages) -> Path:
    """Unpacks and verifies the packages, and returns their folder. Nothing that runs is touched."""
    folder = machine.folder / "packages"
    request = msgspec.json.encode(
        FetchRequest(
            str(folder),
            version,
            bundle_source(machine.context, packages),
            packages.sha256,
            packages.downloads,
        )
    )
    digest = hashlib.sha256(request).hexdigest()
    if machine.ledger.staged != digest or not folder.exists():
        await unstage(machine)
        await machine.context.run_module("muster.kubeadm.packages.fetch", request)
        await _check_programs(machine, folder / "bin", version)
        machine.ledger.staged = digest
        machine.save()
    return folder


async def _check_programs(machine: Machine, folder: Path, version: str) -> None:
    found = (await machine.kubeadm("version", "-oshort", program=folder / "kubeadm")).strip()
    if found != f"v{version}":
        raise ActionRefused(f"the packages hold kubeadm {found}, and the cluster is to be v{version}")
    if await release_of(machine.context, folder / "kubelet") != version_numbers(version):
        raise ActionRefused(f"the packages hold another kubelet than that of v{version}")
    runtime = {
        name: folder / name
        for name in ("containerd", "runc")
        if machine.ledger.own_containerd and (folder / name).exists()
    }
    if "runc" in runtime:
        await release_of(machine.context, runtime["runc"])
    if problems := await machine_problems(
        machine.context, version, machine.cluster.kubeadm, runtime.get("containerd")
    ):
        raise ActionRefused("; ".join(problems))


async def unstage(machine: Machine) -> None:
    machine.ledger.staged = ""
    machine.save()
    await machine.context.in_thread(lambda: shutil.rmtree(machine.folder / "packages", ignore_errors=True))


async def install_programs(machine: Machine, folder: Path) -> bool:
    """Installs the programs, but keeps a containerd that was already there. Returns whether ours changed."""
    own = machine.ledger.own_containerd
    missing = [
        name
        for name in bundle.RUNTIME_PROGRAMS
        if not (folder / "bin" / name).exists() and not shutil.which(name)
    ]
    if missing:
        raise ActionRefused(f"neither this machine nor the packages have {', '.join(missing)}")

    def copy() -> bool:
        for plugin in (folder / "cni").glob("*"):
            machine.write(Path(containerd.CNI_BIN) / plugin.name, plugin, 0o755)
        programs = [
            program
            for program in (folder / "bin").iterdir()
            if own or program.name not in bundle.RUNTIME_PROGRAMS
        ]
        return "containerd" in [
            program.name for program in programs if machine.write(BIN / program.name, program, 0o755)
        ]

    return await machine.context.in_thread(copy)
