"""A node of a cluster: the record of what was changed on it, and the programs that actions run."""

import asyncio
import filecmp
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec

from muster.api.kubeadm import API_PORT
from muster.api.kubeadm_steps import Description, InCluster, Peer
from muster.api.meta import Json, Model
from muster.errors import MusterError
from muster.node.actions import Refused
from muster.node.context import CommandFailed, Completed, Context

FORMAT = 1
BIN = Path("/usr/local/bin")
UNITS = Path("/etc/systemd/system")
KUBERNETES = Path("/etc/kubernetes")
ADMIN = KUBERNETES / "admin.conf"
CA = KUBERNETES / "pki/ca.crt"
ETCD_DATA = Path("/var/lib/etcd")
SOCKET = "/run/containerd/containerd.sock"


class Ledger(Model):
    """Each change is recorded before it is made, so that no crash leaves something that a reset would miss."""

    format: int
    cluster: str
    description: Description
    own_containerd: bool = False
    files: dict[str, bool] = {}  # Whether another file was there, which is kept to be put back.
    folders: list[str] = []  # That did not exist.
    units: list[str] = []
    images: list[str] = []  # Imported or pulled for kubeadm.
    staged: str = ""  # Which packages are unpacked.
    joined: bool = False
    containerd_before: str | None = None
    containerd_written: str | None = None


def state_folder(context: Context) -> Path:
    return context.config.state_dir / "kubeadm"


def read_ledger(context: Context) -> Ledger | None:
    path = state_folder(context) / "ledger.json"
    if not path.exists():
        return None
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Json).get("format")
        if found != FORMAT:
            raise Refused(f"{path} has format {found}, and this agent reads {FORMAT}; upgrade the agent")
        return msgspec.json.decode(path.read_bytes(), type=Ledger)
    except msgspec.DecodeError as error:
        raise Refused(f"{path} is damaged ({error}); restore it, or clean the machine by hand") from None


def replace_file(path: Path, content: bytes | Path, mode: int = 0o644) -> None:
    """Whole or not at all, and possible while the old one is running."""
    partial = path.with_name(f".{path.name}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            with content.open("rb") as source:
                shutil.copyfileobj(source, file)
        os.fchmod(file.fileno(), mode)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


async def until(problem: Callable[[], Awaitable[str]], seconds: float, pause: float = 1) -> None:
    """Waits for `problem` to find none, and fails with the last one if the time runs out."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            found = await problem()
        except Refused:
            raise
        except MusterError as error:
            found = str(error)
        if not found:
            return
        if time.monotonic() >= deadline:
            raise MusterError(f"after {seconds:g} s, {found}")
        await asyncio.sleep(pause)


class Machine:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self.context, self.ledger = context, ledger
        self.name, self.folder = context.config.agent_id, state_folder(context)
        self.run = context.run

    @classmethod
    def of(cls, context: Context, step: InCluster) -> "Machine":
        ledger = read_ledger(context)
        if ledger is None:
            raise Refused("this machine has not been set up for the cluster; remove it, then add it again")
        if ledger.cluster != step.cluster:
            name = ledger.description.name
            raise Refused(
                f"this machine belongs to another cluster, named {name};"
                f" if that is no longer wanted, run `muster node reset {name}` on it"
            )
        return cls(context, ledger)

    @property
    def cluster(self) -> Description:
        return self.ledger.description

    @property
    def me(self) -> Peer:
        return peer_named(self.cluster, self.name)

    def save(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(self.folder / "ledger.json", msgspec.json.encode(self.ledger), 0o600)

    def kept(self, path: Path) -> Path:
        """Where the file that was at that path is kept."""
        return self.folder / "replaced" / path.relative_to("/")

    def make_folder(self, folder: Path) -> None:
        if missing := [str(each) for each in (folder, *folder.parents) if not each.exists()]:
            self.ledger.folders = list(dict.fromkeys([*self.ledger.folders, *missing]))
            self.save()
            folder.mkdir(parents=True)

    def write(self, path: Path, content: str | Path, mode: int = 0o644) -> bool:
        """Puts a file in place, to be taken away by a reset. Returns whether it changed."""
        if str(path) not in self.ledger.files:
            if existed := os.path.lexists(path):
                self.kept(path).parent.mkdir(parents=True, exist_ok=True)
                self.kept(path).unlink(missing_ok=True)
                shutil.copy2(path, self.kept(path), follow_symlinks=False)
            self.ledger.files[str(path)] = existed
            self.save()
        data = content.encode() if isinstance(content, str) else content
        if path.exists() and (
            path.read_bytes() == data if isinstance(data, bytes) else filecmp.cmp(path, data, shallow=False)
        ):
            return False
        self.make_folder(path.parent)
        replace_file(path, data, mode)
        return True

    def take_back(self, path: Path) -> None:
        """Undoes `write`."""
        if not self.ledger.files[str(path)]:
            path.unlink(missing_ok=True)
        elif os.path.lexists(self.kept(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            shutil.copy2(self.kept(path), path, follow_symlinks=False)
        del self.ledger.files[str(path)]
        self.save()

    async def install_unit(self, name: str, text: str, *, path: str = "") -> bool:
        """Enables it too, if it says when it is wanted. Returns whether it changed."""
        if name not in self.ledger.units:
            self.ledger.units.append(name)
            self.save()
        changed = self.write(UNITS / (path or name), text)
        await self.systemctl(*(["enable", name] if "[Install]" in text else ["daemon-reload"]))
        return changed

    async def systemctl(self, *arguments: str, check: bool = True) -> Completed:
        return await self.run("systemctl", *arguments, check=check)

    async def ctr(self, *arguments: str | Path, check: bool = True, quiet: bool = False) -> Completed:
        return await self.run("ctr", "-a", SOCKET, "-n", "k8s.io", *arguments, check=check, quiet=quiet)

    async def kubeadm(self, *arguments: str | Path, config: list[Json] | None = None, **options: Any) -> str:
        """The configuration can hold a token, so its file lasts only as long as the command."""
        program, path = options.pop("program", BIN / "kubeadm"), self.folder / "kubeadm.yaml"
        try:
            if config:
                replace_file(path, b"\n---\n".join(map(msgspec.json.encode, config)), 0o600)
            given = [f"--config={path}"] if config else []
            return (await self.run(program, *arguments, *given, **options)).stdout
        finally:
            path.unlink(missing_ok=True)

    async def kubectl(self, *arguments: str, **options: Any) -> str:
        """Through this node's own API server, so that a step fails here if that is down, and moves on."""
        way = [f"--kubeconfig={ADMIN}", f"--server=https://{self.me.address}:{API_PORT}"]
        way += [f"--cache-dir={self.folder / 'cache'}", "--request-timeout=30s"]
        return (await self.run(BIN / "kubectl", *arguments, *way, **options)).stdout

    async def apply(self, manifests: str) -> None:
        """Twice if need be: objects of a kind that the same manifests define are refused the first time."""
        command = ["apply", "--server-side", "--force-conflicts", "--field-manager=muster", "-f", "-"]
        try:
            await self.kubectl(*command, input=manifests)
        except CommandFailed:
            await self.kubectl("wait", "--for=condition=Established", "crd", "--all", check=False)
            await self.kubectl(*command, input=manifests)

    async def objects(self, kinds: str, *arguments: str) -> list[Json]:
        """Only the fields in use are fetched from kubectl, since a large cluster's would not fit."""
        found: list[Json] = []
        for line in (
            await self.kubectl("get", kinds, *arguments, f"-ojsonpath={_OUTLINE}", quiet=True)
        ).splitlines():
            fields = dict(zip(_FIELDS, line.split("\t"), strict=True))
            found.append(fields | {"ready": fields["ready"] == "True"})
        return found


_FIELDS = {
    "name": ".metadata.name",
    "deleted": ".metadata.deletionTimestamp",
    "ready": '.status.conditions[?(@.type=="Ready")].status',
    "version": ".status.nodeInfo.kubeletVersion",
    "cordoned": ".spec.unschedulable",
    "drained": r".metadata.annotations.fleet\.muster\.dev/drained",
    "node": ".spec.nodeName",
    "renewed": ".spec.renewTime",
}
_OUTLINE = "{range .items[*]}" + '{"\\t"}'.join(f"{{{path}}}" for path in _FIELDS.values()) + '{"\\n"}{end}'


def peer_named(cluster: Description, name: str) -> Peer:
    found = next((peer for peer in cluster.peers if peer.name == name), None)
    if found is None:
        raise Refused(f"{name} is not a node of the cluster {cluster.name}")
    return found
