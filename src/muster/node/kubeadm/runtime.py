"""Programs, containerd and images."""

import hashlib
import shutil
import sys
from pathlib import Path

import msgspec

from muster.api.kubeadm import Packages
from muster.errors import MusterError
from muster.node.actions import Refused
from muster.node.context import Context
from muster.node.kubeadm import bundle, configs, containerd
from muster.node.kubeadm.fetch import Order
from muster.node.kubeadm.machine import BIN, Machine, replace_file, until

_FETCH = "from muster.node.kubeadm.fetch import main; main()"
_CONTROL_PLANE_IMAGES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")


def bundle_source(context: Context, packages: Packages) -> str:
    source = packages.bundle
    if source and "://" not in source and not source.startswith("/"):
        if not context.config.download_address:
            raise Refused(
                f"the bundle {source} is no URL or absolute path, and the agent has no download address"
            )
        source = f"{context.config.download_address.rstrip('/')}/{source}"
    if source.startswith("http:") and not packages.sha256:
        raise Refused("a bundle that comes over plain HTTP needs its checksum in packages.sha256")
    return source


async def stage(machine: Machine, version: str, packages: Packages) -> Path:
    """Unpacks and verifies the packages, and returns their folder. Nothing that runs is touched."""
    folder = machine.folder / "packages"
    order = msgspec.json.encode(
        Order(
            str(folder),
            version,
            bundle_source(machine.context, packages),
            packages.sha256,
            packages.downloads,
        )
    )
    digest = hashlib.sha256(order).hexdigest()
    if machine.ledger.staged != digest or not folder.exists():
        await unstage(machine)
        # In a process of its own, which can be stopped, and whose memory the agent does not keep.
        done = await machine.run(sys.executable, "-c", _FETCH, input=order, check=False)
        if not done.ok:
            raise MusterError(done.stderr.strip().rpartition("\n")[2] or "cannot fetch the packages")
        found = (await machine.kubeadm("version", "-oshort", program=folder / "bin/kubeadm")).strip()
        if found != f"v{version}":
            raise Refused(f"the packages hold kubeadm {found}, and the cluster is to be v{version}")
        machine.ledger.staged = digest
        machine.save()
    return folder


async def unstage(machine: Machine) -> None:
    machine.ledger.staged = ""
    machine.save()
    await machine.context.in_thread(lambda: shutil.rmtree(machine.folder / "packages", ignore_errors=True))


async def install_programs(machine: Machine, folder: Path) -> bool:
    """A containerd that the machine had before is used as it is. Returns whether ours has changed."""
    own = machine.ledger.own_containerd
    missing = [
        name for name in bundle.RUNTIME if not (folder / "bin" / name).exists() and not shutil.which(name)
    ]
    if missing:
        raise Refused(f"neither this machine nor the packages have {', '.join(missing)}")

    def copy() -> bool:
        for plugin in (folder / "cni").glob("*"):
            machine.write(Path(containerd.CNI_BIN) / plugin.name, plugin, 0o755)
        programs = [each for each in (folder / "bin").iterdir() if own or each.name not in bundle.RUNTIME]
        return "containerd" in [each.name for each in programs if machine.write(BIN / each.name, each, 0o755)]

    return await machine.context.in_thread(copy)


async def wanted_images(machine: Machine, kubeadm: Path = BIN / "kubeadm") -> list[str]:
    """Those that this node needs, as that kubeadm names them."""
    version = (await machine.kubeadm("version", "-oshort", program=kubeadm)).strip()
    config = configs.init_configuration(machine.cluster, machine.me)
    config[1]["kubernetesVersion"] = version
    listed = await machine.kubeadm("config", "images", "list", config=config, program=kubeadm)
    return [name for name in listed.split() if _needed(machine, name)]


async def configure_containerd(machine: Machine, images: list[str], *, restart: bool = False) -> None:
    cluster, ledger, path = machine.cluster, machine.ledger, Path(containerd.CONFIG).resolve()
    current = path.read_bytes().decode() if path.exists() else None
    before = users_config(machine)
    sandbox = next(name for name in images if _short(name).startswith("pause:"))
    url = containerd.mirror_url(mirror := _mirror(machine), cluster.mirror_plain_http)
    wanted = containerd.configured(before or "", sandbox, url)
    pending = machine.folder / "restart-containerd"  # So that a crash between the two does not skip it.
    if wanted != current or restart:
        pending.touch()
        write_config(before)  # Until the ledger is saved, only this text reads as the user's under both.
    ledger.containerd_before, ledger.containerd_written = before, wanted
    machine.save()
    machine.make_folder(path.parent)
    write_config(wanted)
    _write_hosts(
        machine, containerd.hosts_folder(wanted), containerd.hosts_files(mirror, cluster.mirror_plain_http)
    )
    if ledger.own_containerd:
        await machine.install_unit("containerd.service", configs.CONTAINERD_UNIT)
    await machine.systemctl("restart" if pending.exists() else "start", "containerd")
    pending.unlink(missing_ok=True)

    async def problem() -> str:
        plugins = (await machine.ctr("plugins", "ls", "id==cri")).stdout.split()
        return "" if plugins[-1:] == ["ok"] else "containerd's CRI plugin is not running; see its journal"

    await until(problem, 30)


def users_config(machine: Machine) -> str | None:
    path, ledger = Path(containerd.CONFIG), machine.ledger
    if not path.exists():
        return None
    return containerd.users_own(
        path.read_bytes().decode(), ledger.containerd_written, ledger.containerd_before
    )


def write_config(text: str | None) -> None:
    path = Path(containerd.CONFIG).resolve()
    if text is None:
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != text.encode():
        replace_file(path, text.encode(), path.stat().st_mode & 0o777 if path.exists() else 0o644)


async def import_images(machine: Machine, folder: Path) -> None:
    present = await _present(machine)
    for archive in sorted((folder / "images").glob("*")):
        names = [name for name in bundle.image_names(archive) if _needed(machine, name)]
        _remember(machine, names)
        if not set(names) <= present:
            await machine.ctr("images", "import", archive)


async def provide_images(machine: Machine, images: list[str]) -> None:
    """An image that came under another repository's name is given this one too. The rest are pulled."""
    present = await _present(machine)
    known = {_short(name): name for name in machine.ledger.images if name in present}
    _remember(machine, images)
    for name in images:
        if name in present:
            continue
        if _short(name) in known:
            await machine.ctr("images", "tag", known[_short(name)], name)
            continue
        hosts = containerd.hosts_folder(machine.ledger.containerd_written or "")
        way = [f"--hosts-dir={hosts}"] if hosts else []
        mirrored = machine.cluster.mirror_plain_http and name.startswith(f"{_mirror(machine)}/")
        await machine.ctr("images", "pull", *way, *(["--plain-http"] if mirrored else []), name, quiet=True)


def _write_hosts(machine: Machine, folder: str, files: dict[str, str]) -> None:
    wanted = {Path(folder, host, "hosts.toml"): text for host, text in files.items() if folder}
    for path in [Path(each) for each in machine.ledger.files if each.endswith("/hosts.toml")]:
        if path not in wanted:
            machine.take_back(path)
    for path, text in wanted.items():
        # The user's own file for the mirror's host may hold its CA or credentials.
        if str(path) in machine.ledger.files or not path.exists() or "capabilities" in text:
            machine.write(path, text)


def _mirror(machine: Machine) -> str:
    return machine.cluster.mirror or machine.context.config.image_mirror


def _remember(machine: Machine, names: list[str]) -> None:
    machine.ledger.images = list(dict.fromkeys([*machine.ledger.images, *names]))
    machine.save()


async def _present(machine: Machine) -> set[str]:
    return set((await machine.ctr("images", "ls", "-q", quiet=True)).stdout.split())


def _short(image: str) -> str:
    return image.rpartition("/")[2]


def _needed(machine: Machine, image: str) -> bool:
    name = _short(image).partition(":")[0]
    return machine.me.control_plane or name not in _CONTROL_PLANE_IMAGES
