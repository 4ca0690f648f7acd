"""Makes a new machine the control plane of a cluster that has lost all of its own, from a stored backup."""

import asyncio
import shutil
from contextlib import suppress
from pathlib import Path

from muster.api.kubeadm import API_PORT
from muster.api.kubeadm_steps import Peer, RecoverParameters, StepParameters
from muster.node.actions import ActionOutputs, ActionRefused
from muster.node.context import ActionContext
from muster.node.kubeadm import backup, provisioning, restoring
from muster.node.kubeadm.images import required_images, short_name
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import ETCD_DATA, KUBERNETES

# kubeadm issues these for each node. The rest of the PKI is the cluster's.
_OF_THE_NODE = (
    "apiserver.*",
    "apiserver-*-client.*",
    "front-proxy-client.*",
    "server.*",
    "peer.*",
    "healthcheck-client.*",
)


async def confirm_loss(context: ActionContext, step: RecoverParameters) -> None:
    """A second control plane would split the cluster, and a surviving etcd is newer than any backup."""
    is_retry = _marker(context).exists()
    if (ETCD_DATA / "member").exists() and not is_retry:
        raise ActionRefused(
            f"this machine has etcd's data in {ETCD_DATA}; restore in place, or use `muster node reset` on it"
        )
    for peer in step.lost:
        if not (is_retry and peer.name == context.config.agent_id) and await _answers(peer):
            raise ActionRefused(
                f"the API server of {peer.name} still answers at {peer.address}; restore in place, or stop that machine"
            )


async def fetch(context: ActionContext, step: RecoverParameters) -> None:
    await backup.download(context, step.transfer)


async def recover(machine: Machine, step: RecoverParameters) -> ActionOutputs:
    marker, folder = _marker(machine.context), backup.download_folder(machine.context)
    if not (machine.ledger.joined and marker.exists() and marker.read_text() == step.backup):
        await confirm_loss(machine.context, step)
        if not (folder / backup.SNAPSHOT).exists():
            raise ActionRefused("the backup is no longer on this node; request the restore again")
        machine.ledger.joined = False
        machine.save()
        marker.write_text(step.backup)
        await provisioning.undo_failed_attempt(machine, leave_etcd=False)
        shutil.copytree(folder / "pki", KUBERNETES / "pki", ignore=shutil.ignore_patterns(*_OF_THE_NODE))
        image = next(name for name in await required_images(machine) if short_name(name).startswith("etcd:"))
        await restoring.seed_etcd(machine, folder / backup.SNAPSHOT, step.operation, image)
        await provisioning.run_init(
            machine,
            step.schedulable,
            "--skip-phases=addon",  # They are in the snapshot, with their users' changes.
            "--ignore-preflight-errors=DirAvailable--var-lib-etcd",
        )
    return await provisioning.finish_join(machine)


async def finish(machine: Machine, step: StepParameters) -> None:
    shutil.rmtree(machine.context.config.recovery_dir, ignore_errors=True)


def _marker(context: ActionContext) -> Path:
    """While it exists, this machine's etcd is that of an unfinished recovery. It names the backup."""
    return context.config.recovery_dir / "started"


async def _answers(peer: Peer) -> bool:
    with suppress(OSError):
        async with asyncio.timeout(5):
            (await asyncio.open_connection(peer.address, API_PORT))[1].close()
        return True
    return False
