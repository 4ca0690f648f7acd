"""Writes containerd's configuration on a node, and starts or restarts it."""

from pathlib import Path

from muster.node.files import write_atomically
from muster.node.kubeadm import configs, containerd, http_proxy
from muster.node.kubeadm.images import effective_mirror, short_name
from muster.node.kubeadm.machine import Machine
from muster.node.kubeadm.requirements import release_of
from muster.node.kubeadm.waiting import wait_until_resolved


async def configure_containerd(machine: Machine, images: list[str], *, restart: bool = False) -> None:
    cluster, ledger, path = machine.cluster, machine.ledger, Path(containerd.CONFIG).resolve()
    current = path.read_bytes().decode() if path.exists() else None
    before = user_config(machine)
    sandbox = next(name for name in images if short_name(name).startswith("pause:"))
    url = containerd.mirror_url(mirror := effective_mirror(machine), cluster.mirror_plain_http)
    newest = containerd.config_version(await release_of(machine.context, "containerd"))
    wanted = containerd.with_muster_keys(before or "", sandbox, url, newest)
    # A marker, so that a crash after the write still restarts it.
    pending = machine.folder / "restart-containerd"
    if wanted != current or restart:
        pending.touch()
        # Until the ledger is saved, only this text is read as the user's by both ledgers.
        write_config(before)
    ledger.containerd_before, ledger.containerd_written = before, wanted
    machine.save()
    machine.make_folder(path.parent)
    write_config(wanted)
    _write_hosts(
        machine, containerd.hosts_folder(wanted), containerd.hosts_files(mirror, cluster.mirror_plain_http)
    )
    await http_proxy.configure_unit(machine, "containerd.service", pending.touch)
    if ledger.own_containerd:
        await machine.install_unit("containerd.service", configs.CONTAINERD_UNIT)
    await machine.systemctl("restart" if pending.exists() else "start", "containerd")
    pending.unlink(missing_ok=True)

    async def problem() -> str:
        plugins = (await machine.ctr("plugins", "ls", "id==cri")).stdout.split()
        return "" if plugins[-1:] == ["ok"] else "containerd's CRI plugin is not running; see its journal"

    await wait_until_resolved(problem, 30)


def user_config(machine: Machine) -> str | None:
    path, ledger = Path(containerd.CONFIG), machine.ledger
    if not path.exists():
        return None
    return containerd.without_muster_keys(
        path.read_bytes().decode(), ledger.containerd_written, ledger.containerd_before
    )


def write_config(text: str | None) -> None:
    path = Path(containerd.CONFIG).resolve()
    if text is None:
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != text.encode():
        write_atomically(path, text.encode(), path.stat().st_mode & 0o777 if path.exists() else 0o644)


def _write_hosts(machine: Machine, folder: str, files: dict[str, str]) -> None:
    wanted = {Path(folder, host, "hosts.toml"): text for host, text in files.items() if folder}
    for path in [Path(name) for name in machine.ledger.files if name.endswith("/hosts.toml")]:
        if path not in wanted:
            machine.undo_write(path)
    for path, text in wanted.items():
        # The user's own file for the mirror's host may hold its CA or credentials.
        if str(path) in machine.ledger.files or not path.exists() or "capabilities" in text:
            machine.write(path, text)
