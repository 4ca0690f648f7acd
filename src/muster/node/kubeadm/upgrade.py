"""Moving a node to another version."""

from pathlib import Path

from muster.api.kubeadm_steps import Stage, Upgrade
from muster.errors import MusterError
from muster.node.actions import Outputs, Refused
from muster.node.kubeadm import agent, building, certificates, configs, health, runtime
from muster.node.kubeadm.machine import BIN, KUBERNETES, Machine

# A new kubelet replaces the static pods some seconds after it starts, so one good answer says little.
_STEADY = 15


async def stage(machine: Machine, step: Stage) -> None:
    """Everything that can fail for want of a file happens here, on every node, before one is changed."""
    folder = await runtime.stage(machine, step.version, step.packages)
    await runtime.import_images(machine, folder)
    await runtime.provide_images(machine, await runtime.wanted_images(machine, folder / "bin/kubeadm"))


async def control_plane(machine: Machine, step: Upgrade) -> Outputs:
    if not await _is_done(machine, step):
        await health.await_api(machine)
        await _run_kubeadm(machine, step)
    if f":v{step.version}" not in (KUBERNETES / "manifests/kube-apiserver.yaml").read_text():
        raise MusterError(f"kubeadm has not moved the API server to v{step.version}")
    await health.await_api(machine, steady=3)
    await agent.restart(machine)
    return certificates.report()


async def kubelet(machine: Machine, step: Upgrade) -> None:
    if not await _is_done(machine, step):
        if not machine.me.control_plane:
            await _run_kubeadm(machine, step)
        restart = await runtime.install_programs(machine, _staged(machine))
        await runtime.configure_containerd(machine, await runtime.wanted_images(machine), restart=restart)
        await machine.systemctl("restart", "kubelet")
        machine.ledger.description.version = step.version
    await runtime.unstage(machine)
    if machine.me.control_plane:
        await health.await_api(machine, steady=_STEADY)


async def _is_done(machine: Machine, step: Upgrade) -> bool:
    installed = (await machine.run(BIN / "kubelet", "--version")).stdout.split()[-1]
    return installed == f"v{step.version}" and not machine.ledger.staged


async def _run_kubeadm(machine: Machine, step: Upgrade) -> None:
    building.write_patches(machine)
    command = ["apply", f"v{step.version}", "--yes"] if step.first else ["node"]
    if ignored := machine.cluster.kubeadm.ignore_preflight_errors:
        command.append(f"--ignore-preflight-errors={','.join(ignored)}")
    kubeadm = _staged(machine) / "bin/kubeadm"
    await machine.kubeadm("upgrade", *command, f"--patches={configs.PATCHES}", program=kubeadm)


def _staged(machine: Machine) -> Path:
    if not machine.ledger.staged:
        raise Refused("the new packages are no longer on this node; run `muster cluster upgrade` again")
    return machine.folder / "packages"
