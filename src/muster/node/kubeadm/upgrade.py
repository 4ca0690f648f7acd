"""Upgrades a node to another version of Kubernetes."""

from pathlib import Path

from muster.api.kubeadm_steps import StageParameters, UpgradeParameters
from muster.errors import MusterError
from muster.node.actions import ActionOutputs, ActionRefused
from muster.node.kubeadm import (
    certificates,
    cluster_agent,
    configs,
    containerd_service,
    health,
    programs,
    provisioning,
)
from muster.node.kubeadm.images import ensure_images, import_images, required_images
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import BIN, KUBERNETES

# A new kubelet replaces the static pods some seconds after it starts, so one successful probe is not enough.
_READY_CHECKS = 15


async def stage(machine: Machine, step: StageParameters) -> None:
    """Fetches all packages and images. It runs on every node before any is changed, so that it fails early."""
    folder = await programs.stage(machine, step.version, step.packages)
    await import_images(machine, folder)
    await ensure_images(machine, await required_images(machine, folder / "bin/kubeadm"))


async def control_plane(machine: Machine, step: UpgradeParameters) -> ActionOutputs:
    if not await _is_done(machine, step):
        await health.await_api(machine)
        await _run_kubeadm(machine, step)
    if f":v{step.version}" not in (KUBERNETES / "manifests/kube-apiserver.yaml").read_text():
        raise MusterError(f"kubeadm has not moved the API server to v{step.version}")
    await health.await_api(machine, consecutive=3)
    await cluster_agent.restart(machine)
    return certificates.certificate_outputs()


async def kubelet(machine: Machine, step: UpgradeParameters) -> None:
    if not await _is_done(machine, step):
        if not machine.me.control_plane:
            await _run_kubeadm(machine, step)
        restart = await programs.install_programs(machine, _staged_folder(machine))
        await containerd_service.configure_containerd(
            machine, await required_images(machine), restart=restart
        )
        await machine.systemctl("restart", "kubelet")
        machine.ledger.description.version = step.version
    await programs.unstage(machine)
    if machine.me.control_plane:
        await health.await_api(machine, consecutive=_READY_CHECKS)


async def _is_done(machine: Machine, step: UpgradeParameters) -> bool:
    installed = (await machine.run(BIN / "kubelet", "--version")).stdout.split()[-1]
    return installed == f"v{step.version}" and not machine.ledger.staged


async def _run_kubeadm(machine: Machine, step: UpgradeParameters) -> None:
    provisioning.write_patches(machine)
    command = ["apply", f"v{step.version}", "--yes"] if step.first else ["node"]
    if ignored := machine.cluster.kubeadm.ignore_preflight_errors:
        command.append(f"--ignore-preflight-errors={','.join(ignored)}")
    kubeadm = _staged_folder(machine) / "bin/kubeadm"
    await machine.kubeadm("upgrade", *command, f"--patches={configs.PATCHES}", program=kubeadm)


def _staged_folder(machine: Machine) -> Path:
    if not machine.ledger.staged:
        raise ActionRefused("the new packages are no longer on this node; run `muster cluster upgrade` again")
    return machine.folder / "packages"
