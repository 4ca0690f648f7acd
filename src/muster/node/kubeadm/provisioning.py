"""Prepares a machine, and runs `kubeadm init` or `kubeadm join` on it."""

import secrets
import shutil

import msgspec

from muster.api.kubeadm_steps import (
    ApplyParameters,
    ConfigureParameters,
    InitParameters,
    InviteParameters,
    JoinParameters,
    LabelParameters,
    PrepareParameters,
)
from muster.node.actions import ActionOutputs
from muster.node.context import ActionContext
from muster.node.files import write_atomically
from muster.node.kubeadm import certificates, configs, containerd_service, health, network, programs, reset
from muster.node.kubeadm.images import ensure_images, import_images, required_images
from muster.node.kubeadm.ledger import LEDGER_FORMAT, Ledger, read_ledger
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import CA, KUBERNETES
from muster.node.kubeadm.precheck import precheck

TOKEN_LIFETIME = "2h"  # As long as kubeadm keeps the certificates that it uploads.


async def prepare(context: ActionContext, step: PrepareParameters) -> None:
    if read_ledger(context) is None:
        # A ledger allows a reset to delete data, so the machine is checked again right before it is written.
        await precheck(context, step)
        own = shutil.which("containerd") is None
        absent = [folder for folder in reset.data_folders(own) if not folder.exists()]
        ledger = Ledger(LEDGER_FORMAT, step.cluster, step.description, own, folders=list(map(str, absent)))
        Machine(context, ledger).save()
    machine = Machine.of(context, step)
    _save_description(machine, step)
    folder = await programs.stage(machine, step.description.version, step.packages)
    restart = await programs.install_programs(machine, folder)
    await network.set_up_kernel(machine)
    images = await required_images(machine)
    await containerd_service.configure_containerd(machine, images, restart=restart)
    await import_images(machine, folder)
    await ensure_images(machine, images)
    await machine.install_unit(
        "kubelet.service", configs.KUBELET_DROP_IN, path="kubelet.service.d/10-kubeadm.conf"
    )
    await machine.install_unit("kubelet.service", configs.KUBELET_UNIT)
    await network.set_up_proxy(machine)
    await network.set_up_bridge(machine)
    await programs.unstage(machine)


async def configure(machine: Machine, step: ConfigureParameters) -> None:
    """Updates a member's routes, proxy backends and mirror."""
    _save_description(machine, step)
    await network.set_up_proxy(machine)
    await network.set_up_bridge(machine)
    images = await required_images(machine)
    await containerd_service.configure_containerd(machine, images)
    await ensure_images(machine, images)


async def upload(machine: Machine, step: ConfigureParameters) -> None:
    """Stores the configuration that kubeadm reads when a node joins or is upgraded."""
    await health.await_api(machine, 10)
    config = configs.init_configuration(step.description, machine.me)
    await machine.kubeadm("init", "phase", "upload-config", "kubeadm", config=config)


async def init(machine: Machine, step: InitParameters) -> ActionOutputs:
    if not machine.ledger.joined:
        await undo_failed_attempt(machine)
        await run_init(machine, step.schedulable)
    return await finish_join(machine)


async def run_init(machine: Machine, schedulable: bool, *flags: str) -> None:
    config = configs.init_configuration(machine.cluster, machine.me, schedulable)
    config += configs.component_configurations(machine.cluster)
    await machine.kubeadm("init", "--skip-token-print", *flags, config=config)


async def apply(machine: Machine, step: ApplyParameters) -> None:
    await machine.apply(step.manifests)


async def label(machine: Machine, step: LabelParameters) -> None:
    for node, labels in step.labels.items():
        patch = msgspec.json.encode({"metadata": {"labels": labels}}).decode()
        await machine.kubectl("patch", f"node/{node}", "--type=merge", f"--patch={patch}")


async def invite(machine: Machine, step: InviteParameters) -> ActionOutputs:
    from cryptography import x509

    from muster.pki.keys import fingerprint

    await health.await_api(machine, 10)
    token = await machine.kubeadm("token", "create", f"--ttl={TOKEN_LIFETIME}", quiet=True)
    secret_outputs = {"token": token.strip()}
    if step.control_plane:
        machine.context.hide(key := secrets.token_hex(32))
        config = configs.init_configuration(machine.cluster, machine.me, certificateKey=key)
        await machine.kubeadm("init", "phase", "upload-certs", "--upload-certs", config=config, quiet=True)
        secret_outputs["certificateKey"] = key
    authority = x509.load_pem_x509_certificate(CA.read_bytes())
    return ActionOutputs({"caHash": f"sha256:{fingerprint(authority.public_key())}"}, secret_outputs)


async def join(machine: Machine, step: JoinParameters) -> ActionOutputs:
    if not machine.ledger.joined:
        await undo_failed_attempt(machine)
        await machine.kubeadm("join", config=configs.join_configuration(machine.cluster, machine.me, step))
    return await finish_join(machine)


def write_patches(machine: Machine) -> None:
    shutil.rmtree(configs.PATCHES, ignore_errors=True)
    configs.PATCHES.mkdir(parents=True)
    for target, patch in machine.cluster.kubeadm.patches.items():
        write_atomically(
            configs.PATCHES / f"{target.replace('/', '')}+strategic.json", msgspec.json.encode(patch)
        )


def _save_description(machine: Machine, step: ConfigureParameters) -> None:
    machine.ledger.description = step.description
    machine.save()


async def undo_failed_attempt(machine: Machine, *, leave_etcd: bool = True) -> None:
    """kubeadm cannot resume an interrupted attempt. Undoing it is safe, since nothing has used it yet."""
    if (KUBERNETES / "pki").exists() or (KUBERNETES / "kubelet.conf").exists():
        await reset.undo_kubeadm(machine, leave_etcd=leave_etcd)
        await network.set_up_bridge(machine)
    write_patches(machine)


async def finish_join(machine: Machine) -> ActionOutputs:
    machine.ledger.joined = True
    machine.save()
    await machine.systemctl("start", "kubelet")
    if not machine.me.control_plane:
        return ActionOutputs()
    await health.await_api(machine)
    return certificates.certificate_outputs()
