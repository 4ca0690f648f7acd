"""Imports, tags and pulls the images that a node needs."""

import asyncio
from pathlib import Path

from muster.kubeadm.packages import bundle
from muster.node.kubeadm import configs, containerd
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.paths import BIN
from muster.node.kubeadm.requirements import release_of
from muster.sources.downloads import RETRY_SECONDS

_CONTROL_PLANE_IMAGES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")


async def required_images(machine: Machine, kubeadm: Path = BIN / "kubeadm") -> list[str]:
    """The images that this node needs, as that kubeadm names them."""
    version = (await machine.kubeadm("version", "-oshort", program=kubeadm)).strip()
    config = configs.init_configuration(machine.cluster, machine.me)
    config[1]["kubernetesVersion"] = version
    listed = await machine.kubeadm("config", "images", "list", config=config, program=kubeadm)
    return [name for name in listed.split() if _is_needed(machine, name)]


async def import_images(machine: Machine, folder: Path) -> None:
    present = await _present_images(machine)
    for archive in sorted((folder / "images").glob("*")):
        names = [name for name in bundle.image_names(archive) if _is_needed(machine, name)]
        _record_images(machine, names)
        if not set(names) <= present:
            await machine.ctr("images", "import", *await _in_process(machine), archive)


async def ensure_images(machine: Machine, images: list[str]) -> None:
    """Pulls the missing images. One that was imported under another repository's name is tagged instead."""
    present = await _present_images(machine)
    known = {short_name(name): name for name in machine.ledger.images if name in present}
    _record_images(machine, images)
    for name in images:
        if name in present:
            continue
        if short_name(name) in known:
            await machine.ctr("images", "tag", known[short_name(name)], name)
            continue
        hosts = containerd.hosts_folder(machine.ledger.containerd_written or "")
        flags = [f"--hosts-dir={hosts}"] if hosts else []
        mirrored = machine.cluster.mirror_plain_http and name.startswith(f"{effective_mirror(machine)}/")
        await _pull(machine, name, [*flags, *(["--plain-http"] if mirrored else [])])


async def _pull(machine: Machine, name: str, flags: list[str]) -> None:
    command = ["images", "pull", *await _in_process(machine), *flags, name]
    proxy = machine.context.config.proxy_environment()
    for seconds in RETRY_SECONDS:
        if (await machine.ctr(*command, env=proxy, quiet=True, check=False)).ok:
            return
        await asyncio.sleep(seconds)
    await machine.ctr(*command, env=proxy, quiet=True)


async def _in_process(machine: Machine) -> list[str]:
    """From version 2, ctr otherwise leaves the work to the daemon, which a cancellation would not stop."""
    return ["--local"] if await release_of(machine.context, "ctr") >= (2, 0) else []


def effective_mirror(machine: Machine) -> str:
    return machine.cluster.mirror or machine.context.config.image_mirror


def short_name(image: str) -> str:
    return image.rpartition("/")[2]


def _record_images(machine: Machine, names: list[str]) -> None:
    machine.ledger.images = list(dict.fromkeys([*machine.ledger.images, *names]))
    machine.save()


async def _present_images(machine: Machine) -> set[str]:
    return set((await machine.ctr("images", "ls", "-q", quiet=True)).stdout.split())


def _is_needed(machine: Machine, image: str) -> bool:
    name = short_name(image).partition(":")[0]
    return machine.me.control_plane or name not in _CONTROL_PLANE_IMAGES
