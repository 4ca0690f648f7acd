"""A node of a cluster: the programs that actions run on it, and file changes that a reset can undo."""

import filecmp
import os
import shutil
from pathlib import Path
from typing import Any

import msgspec

from muster.api.kubeadm import API_PORT
from muster.api.kubeadm_steps import ClusterDescription, Peer, StepParameters
from muster.api.meta import Json
from muster.node.actions import ActionRefused
from muster.node.context import ActionContext, CommandFailed, CommandResult
from muster.node.files import write_atomically
from muster.node.kubeadm.ledger import Ledger, read_ledger
from muster.node.kubeadm.paths import ADMIN_KUBECONFIG, BIN, CONTAINERD_SOCKET, UNITS


class Machine:
    def __init__(self, context: ActionContext, ledger: Ledger) -> None:
        self.context, self.ledger = context, ledger
        self.name, self.folder = context.config.agent_id, context.config.ledger_file.parent
        self.run = context.run

    @classmethod
    def of(cls, context: ActionContext, step: StepParameters) -> "Machine":
        ledger = read_ledger(context)
        if ledger is None:
            raise ActionRefused(
                "this machine has not been set up for the cluster; remove it, then add it again"
            )
        if ledger.cluster != step.cluster:
            name = ledger.description.name
            raise ActionRefused(
                f"this machine belongs to another cluster, named {name};"
                f" if that is no longer wanted, run `muster node reset {name}` on it"
            )
        return cls(context, ledger)

    @property
    def cluster(self) -> ClusterDescription:
        return self.ledger.description

    @property
    def me(self) -> Peer:
        return peer_named(self.cluster, self.name)

    def save(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self.context.config.ledger_file, msgspec.json.encode(self.ledger), 0o600)

    def backup_path(self, path: Path) -> Path:
        """Where the original of a replaced file is saved."""
        return self.folder / "replaced" / path.relative_to("/")

    def make_folder(self, folder: Path) -> None:
        if missing := [str(path) for path in (folder, *folder.parents) if not path.exists()]:
            self.ledger.folders = list(dict.fromkeys([*self.ledger.folders, *missing]))
            self.save()
            folder.mkdir(parents=True)

    def write(self, path: Path, content: str | Path, mode: int = 0o644) -> bool:
        """Writes a file, and records it for the reset. Returns whether it changed."""
        if str(path) not in self.ledger.files:
            if existed := os.path.lexists(path):
                self.backup_path(path).parent.mkdir(parents=True, exist_ok=True)
                self.backup_path(path).unlink(missing_ok=True)
                shutil.copy2(path, self.backup_path(path), follow_symlinks=False)
            self.ledger.files[str(path)] = existed
            self.save()
        data = content.encode() if isinstance(content, str) else content
        if path.exists() and (
            path.read_bytes() == data if isinstance(data, bytes) else filecmp.cmp(path, data, shallow=False)
        ):
            return False
        self.make_folder(path.parent)
        write_atomically(path, data, mode)
        return True

    def undo_write(self, path: Path) -> None:
        """Undoes `write`."""
        if not self.ledger.files[str(path)]:
            path.unlink(missing_ok=True)
        elif os.path.lexists(self.backup_path(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            shutil.copy2(self.backup_path(path), path, follow_symlinks=False)
        del self.ledger.files[str(path)]
        self.save()

    async def install_unit(self, name: str, text: str, *, path: str = "") -> bool:
        """Writes a unit, and enables it if it has an [Install] section. Returns whether it changed."""
        if name not in self.ledger.units:
            self.ledger.units.append(name)
            self.save()
        changed = self.write(UNITS / (path or name), text)
        await self.systemctl(*(["enable", name] if "[Install]" in text else ["daemon-reload"]))
        return changed

    async def systemctl(self, *arguments: str, check: bool = True) -> CommandResult:
        return await self.run("systemctl", *arguments, check=check)

    async def ctr(self, *arguments: str | Path, **options: Any) -> CommandResult:
        return await self.run("ctr", "-a", CONTAINERD_SOCKET, "-n", "k8s.io", *arguments, **options)

    async def kubeadm(self, *arguments: str | Path, config: list[Json] | None = None, **options: Any) -> str:
        """The configuration can hold a token, so its file lasts only as long as the command."""
        program, path = options.pop("program", BIN / "kubeadm"), self.folder / "kubeadm.yaml"
        try:
            if config:
                write_atomically(path, b"\n---\n".join(map(msgspec.json.encode, config)), 0o600)
            flags = [f"--config={path}"] if config else []
            return (await self.run(program, *arguments, *flags, **options)).stdout
        finally:
            path.unlink(missing_ok=True)

    async def kubectl(self, *arguments: str, **options: Any) -> str:
        """Uses this node's own API server, so that if that is down the step fails here and tries another node."""
        connection = [f"--kubeconfig={ADMIN_KUBECONFIG}", f"--server=https://{self.me.address}:{API_PORT}"]
        connection += [f"--cache-dir={self.folder / 'cache'}", "--request-timeout=30s"]
        return (await self.run(BIN / "kubectl", *arguments, *connection, **options)).stdout

    async def apply(self, manifests: str) -> None:
        """Applies twice if needed: objects of a CRD in the same manifests are rejected the first time."""
        command = ["apply", "--server-side", "--force-conflicts", "--field-manager=muster", "-f", "-"]
        try:
            await self.kubectl(*command, input=manifests)
        except CommandFailed:
            await self.kubectl("wait", "--for=condition=Established", "crd", "--all", check=False)
            await self.kubectl(*command, input=manifests)

    async def objects(self, kinds: str, *arguments: str) -> list[Json]:
        """Lists objects with only the fields in use, since a large cluster's full output would be truncated."""
        found: list[Json] = []
        for line in (
            await self.kubectl("get", kinds, *arguments, f"-ojsonpath={_JSONPATH}", quiet=True)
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
_JSONPATH = "{range .items[*]}" + '{"\\t"}'.join(f"{{{path}}}" for path in _FIELDS.values()) + '{"\\n"}{end}'


def peer_named(cluster: ClusterDescription, name: str) -> Peer:
    found = next((peer for peer in cluster.peers if peer.name == name), None)
    if found is None:
        raise ActionRefused(f"{name} is not a node of the cluster {cluster.name}")
    return found
