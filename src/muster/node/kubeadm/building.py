"""Preparing a machine, founding a cluster on it, and joining one."""

import secrets
import shutil

import msgspec

from muster.api.kubeadm_steps import Described, Init, Invite, Join, Manifests, Prepare
from muster.node.actions import Outputs
from muster.node.context import Context
from muster.node.kubeadm import certificates, configs, health, network, reset, runtime
from muster.node.kubeadm.machine import CA, FORMAT, KUBERNETES, Ledger, Machine, read_ledger, replace_file
from muster.node.kubeadm.precheck import precheck

TOKEN_LIFETIME = "2h"  # As long as kubeadm keeps the certificates that it uploads.


async def prepare(context: Context, step: Prepare) -> None:
    if read_ledger(context) is None:
        # The ledger is a licence to wipe, so it rests on a check of this moment.
        await precheck(context, step)
        own = shutil.which("containerd") is None
        absent = [folder for folder in reset.data_folders(own) if not folder.exists()]
        ledger = Ledger(FORMAT, step.cluster, step.description, own, folders=list(map(str, absent)))
        Machine(context, ledger).save()
    machine = Machine.of(context, step)
    _describe(machine, step)
    folder = await runtime.stage(machine, step.description.version, step.packages)
    restart = await runtime.install_programs(machine, folder)
    await network.set_up_kernel(machine)
    images = await runtime.wanted_images(machine)
    await runtime.configure_containerd(machine, images, restart=restart)
    await runtime.import_images(machine, folder)
    await runtime.provide_images(machine, images)
    await machine.install_unit(
        "kubelet.service", configs.KUBELET_DROP_IN, path="kubelet.service.d/10-kubeadm.conf"
    )
    await machine.install_unit("kubelet.service", configs.KUBELET_UNIT)
    await network.set_up_proxy(machine)
    await network.set_up_bridge(machine)
    await runtime.unstage(machine)


async def configure(machine: Machine, step: Described) -> None:
    """Brings a member up to date with the other nodes and with the mirror."""
    _describe(machine, step)
    await network.set_up_proxy(machine)
    await network.set_up_bridge(machine)
    images = await runtime.wanted_images(machine)
    await runtime.configure_containerd(machine, images)
    await runtime.provide_images(machine, images)


async def upload(machine: Machine, step: Described) -> None:
    """Stores the configuration that kubeadm reads when a node joins or is upgraded."""
    await health.await_api(machine, 10)
    config = configs.init_configuration(step.description, machine.me)
    await machine.kubeadm("init", "phase", "upload-config", "kubeadm", config=config)


async def init(machine: Machine, step: Init) -> Outputs:
    if not machine.ledger.joined:
        await _start_afresh(machine)
        config = configs.init_configuration(machine.cluster, machine.me, step.schedulable)
        config += configs.component_configurations(machine.cluster)
        await machine.kubeadm("init", "--skip-token-print", config=config)
    return await _joined(machine)


async def apply(machine: Machine, step: Manifests) -> None:
    await machine.apply(step.manifests)


async def invite(machine: Machine, step: Invite) -> Outputs:
    from cryptography import x509

    from muster.pki.keys import fingerprint

    await health.await_api(machine, 10)
    token = await machine.kubeadm("token", "create", f"--ttl={TOKEN_LIFETIME}", quiet=True)
    hidden = {"token": token.strip()}
    if step.control_plane:
        machine.context.hide(key := secrets.token_hex(32))
        config = configs.init_configuration(machine.cluster, machine.me, certificateKey=key)
        await machine.kubeadm("init", "phase", "upload-certs", "--upload-certs", config=config, quiet=True)
        hidden["certificateKey"] = key
    authority = x509.load_pem_x509_certificate(CA.read_bytes())
    return Outputs({"caHash": f"sha256:{fingerprint(authority.public_key())}"}, hidden)


async def join(machine: Machine, step: Join) -> Outputs:
    if not machine.ledger.joined:
        await _start_afresh(machine)
        await machine.kubeadm("join", config=configs.join_configuration(machine.cluster, machine.me, step))
    return await _joined(machine)


def write_patches(machine: Machine) -> None:
    shutil.rmtree(configs.PATCHES, ignore_errors=True)
    configs.PATCHES.mkdir(parents=True)
    for target, patch in machine.cluster.kubeadm.patches.items():
        replace_file(
            configs.PATCHES / f"{target.replace('/', '')}+strategic.json", msgspec.json.encode(patch)
        )


def _describe(machine: Machine, step: Described) -> None:
    machine.ledger.description = step.description
    machine.save()


async def _start_afresh(machine: Machine) -> None:
    """kubeadm cannot go on from an attempt that broke off. Nothing has used what that attempt made."""
    if (KUBERNETES / "pki").exists() or (KUBERNETES / "kubelet.conf").exists():
        await reset.undo_kubeadm(machine, leave_etcd=True)
        await network.set_up_bridge(machine)
    write_patches(machine)


async def _joined(machine: Machine) -> Outputs:
    machine.ledger.joined = True
    machine.save()
    await machine.systemctl("start", "kubelet")
    if not machine.me.control_plane:
        return Outputs()
    await health.await_api(machine)
    return certificates.report()
