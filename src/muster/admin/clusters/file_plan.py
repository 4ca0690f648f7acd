"""Works out what a cluster file asks for: the machines to enrol, the spec, and the changes in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from muster.admin.clusters.cluster_file import ClusterFile, HostEntry
from muster.admin.clusters.kubeadm import validated_cluster
from muster.admin.nodes.enrolment import PARALLEL_HOSTS, Candidate, Enrolment, Progress, settings_summary
from muster.admin.nodes.ssh import RemoteHost, SshSettings
from muster.api.kubeadm import KUBEADM_CLUSTERS, BuiltState, KubeadmCluster, KubeadmSpec
from muster.api.meta import Json
from muster.api.node import CLUSTER_LABEL, FLEET_NODES, SETTINGS_ANNOTATION, SSH_ANNOTATION, FleetNode
from muster.backups.cluster_backups import stored_backups, with_stored
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.patch import difference
from muster.kubeadm import restores, validation
from muster.kubeadm.packages.bundle import checksum
from muster.node.settings import BUNDLES, OWN_BUNDLES
from muster.runtime.tasks import map_concurrently
from muster.text import counted

_DESCRIBED_APART = "version", "controlPlane", "workers", "nodeLabels"


@dataclass
class FilePlan:
    current: KubeadmCluster | None
    spec: KubeadmSpec
    candidates: list[Candidate]  # The machines that are reached over SSH. They have passed their checks.
    bundle: Path | None  # To copy to them.
    is_recovery: bool

    @property
    def is_built(self) -> bool:
        return bool(self.current and self.current.status.built.version)

    @property
    def removed(self) -> list[str]:
        """The nodes that would be wiped. A lost control plane is not among them."""
        members = self.current.status.built.members if self.current else []
        wanted = {*self.spec.control_plane, *self.spec.workers}
        return [
            member.name
            for member in members
            if member.name not in wanted
            and member.phase != "Left"
            and not (self.is_recovery and member.control_plane)
        ]

    @property
    def label_changes(self) -> dict[str, str | None]:
        """For its ManagedCluster. Labels from elsewhere stay."""
        return dict.fromkeys(self.current.spec.hub.labels if self.current else ()) | self.spec.hub.labels

    def lines(self, labels: Mapping[str, str]) -> Iterator[str]:
        """`labels` are those that its ManagedCluster has now."""
        for candidate in self.candidates:
            if candidate.is_new or candidate.existing is None:
                yield f"enrol {candidate}" + (
                    ", in place of the machine that had the name" if candidate.replaces else ""
                )
            elif candidate.existing.metadata.annotations.get(SETTINGS_ANNOTATION) != settings_summary(
                candidate.settings
            ):
                yield f"change the settings of the agent on {candidate.name}"
        old, new = self.current.spec if self.current and self.is_built else None, self.spec
        if old is None:
            servers, workers = ", ".join(new.control_plane), counted(len(new.workers), "worker")
            yield f"build Kubernetes {new.version} with the control plane on {servers}, and {workers}"
        else:
            yield from _spec_changes(old, new, self.is_recovery)
        for key, value in self.label_changes.items():
            if labels.get(key) != value:
                yield (
                    f"remove the cluster's label {key}"
                    if value is None
                    else f"label the cluster {key}={value}"
                )
        yield from (
            f"REMOVE {name}: it is drained, and the cluster's data on it is wiped" for name in self.removed
        )


def _spec_changes(old: KubeadmSpec, new: KubeadmSpec, is_recovery: bool) -> Iterator[str]:
    if old.version.removeprefix("v") != new.version:
        yield f"upgrade from {old.version} to {new.version}, which cannot be undone"
    if is_recovery:
        yield f"restore the control plane onto {', '.join(new.control_plane)}"
    yield from (
        f"add {name} to the control plane"
        for name in new.control_plane
        if name not in old.control_plane and not is_recovery
    )
    yield from (f"add the worker {name}" for name in new.workers if name not in old.workers)
    for name in (*new.control_plane, *new.workers):
        if (labels := new.node_labels.get(name, {})) != old.node_labels.get(name, {}):
            yield f"label {name}: {_shown(labels)}"
    old = replace(old, hub=replace(old.hub, labels=new.hub.labels))
    yield from _field_changes(
        {key: value for key, value in difference(old, new).items() if key not in _DESCRIBED_APART}
    )


def _field_changes(patch: Json, above: str = "") -> Iterator[str]:
    for key, value in patch.items():
        if isinstance(value, dict):
            yield from _field_changes(value, f"{above}{key}.")
        else:
            yield f"unset {above}{key}" if value is None else f"set {above}{key} to {_shown(value)}"


def _shown(value: object) -> str:
    return msgspec.json.encode(value).decode()


async def plan_file(
    hub: Client,
    file: ClusterFile,
    enrolment: Enrolment,
    ssh: SshSettings,
    *,
    server: str,
    restore: str,
    may_replace: bool,
) -> FilePlan:
    """Changes nothing. Only the machines that need something are reached, so one that is down stops no other edit."""
    current = await hub.find(KUBEADM_CLUSTERS, file.name)
    if current and current.deleting:
        raise MusterError(f"{file.name} is being deleted")
    if restore:
        await _check_restore(hub, file, current, restore)
    nodes = {node.name: node for node in await hub.list(FLEET_NODES)}
    built = current.status.built if current else BuiltState()
    members = {member.name: member for member in built.members if member.phase == "Joined"}
    is_upgrade = built.version != file.version
    everyone, reached = list[Candidate](), list[Candidate]()
    for host in file.hosts:
        is_lost, node = bool(restore) and host.role == "control-plane", _enrolled_as(host, nodes)
        name, settings = node.name if node else host.name, file.agent | host.agent
        everyone.append(
            Candidate(RemoteHost(host.target, ssh), name, settings, may_replace or is_lost, is_declared=True)
        )
        is_settled = (
            node
            and name in members
            and node.metadata.annotations.get(SETTINGS_ANNOTATION) == settings_summary(settings)
        )
        if not is_settled or is_lost or (file.bundle and is_upgrade):
            reached.append(everyone[-1])
    await enrolment.check(reached)
    if failed := [candidate for candidate in reached if candidate.problem]:
        raise MusterError(f"nothing was changed, since {counted(len(failed), 'host')} failed the checks")
    for candidate in everyone:
        labels = nodes[candidate.name].metadata.labels if candidate.name in nodes else {}
        if (owner := labels.get(CLUSTER_LABEL, file.name)) != file.name:
            raise MusterError(f"{candidate} belongs to the cluster {owner}")
        member = members.get(candidate.name)
        if member and candidate.is_new and not (restore and member.control_plane):
            raise MusterError(
                f"{candidate} is not the machine that joined {file.name}; apply the file without it first"
            )
    needs_bundle = file.bundle and (
        is_upgrade or restore or any(candidate.name not in members for candidate in reached)
    )
    bundle = Path(file.bundle) if needs_bundle else None
    spec = desired_spec(
        file, [candidate.name for candidate in everyone], current, server, checksum(bundle) if bundle else ""
    )
    cluster = await validated_cluster(hub, file.name, spec, current)
    if restore:
        cluster.status = replace(
            cluster.status,
            built=replace(built, members=[member for member in built.members if not member.control_plane]),
        )
    validation.raise_if_any(
        [*validation.spec_problems(cluster), *(validation.change_problems(cluster) if built.version else ())]
    )
    return FilePlan(current, cluster.spec, reached, bundle, bool(restore))


async def _check_restore(hub: Client, file: ClusterFile, current: KubeadmCluster | None, backup: str) -> None:
    if not (current and current.status.built.version):
        raise MusterError(
            f"this hub has built no cluster {file.name}; if the hub was lost too, restore that first"
        )
    restores.check_recoverable(with_stored(current, await stored_backups(hub, current)), backup)
    if file.version != current.status.built.version:
        raise MusterError(
            f"{file.name} ran {current.status.built.version}; restore it with that version, and upgrade afterwards"
        )


def _enrolled_as(host: HostEntry, nodes: Mapping[str, FleetNode]) -> FleetNode | None:
    found = [
        node
        for node in nodes.values()
        if node.metadata.annotations.get(SSH_ANNOTATION) == str(host.target) and host.name in ("", node.name)
    ]
    return found[0] if len(found) == 1 else None


def desired_spec(
    file: ClusterFile, names: Sequence[str], current: KubeadmCluster | None, server: str, bundle_checksum: str
) -> Json:
    """Pure. A key that the file does not have keeps its value. `names` are those of its hosts, in order."""
    old, hosts = (
        msgspec.to_builtins(current.spec) if current else {},
        dict(zip(names, file.hosts, strict=True)),
    )
    if len(hosts) != len(names):
        raise MusterError("two of the hosts have the same name; give each its own")
    old.pop("forceDrain", None)  # It was given for an earlier change.
    spec: Json = old | file.spec | {"version": file.version}
    for key, role in ("controlPlane", "control-plane"), ("workers", "worker"):
        spec[key] = [name for name, host in hosts.items() if host.role == role]
    spec["nodeLabels"] = {name: host.labels for name, host in hosts.items() if host.labels}
    spec["hub"] = {"server": server} | old.get("hub", {}) | file.spec.get("hub", {})
    if file.labels is not None:
        spec["hub"]["labels"] = file.labels
    if file.cni:
        spec["network"] = spec.get("network", {}) | {"manifestsSecret": f"{file.name}.network"}
    if bundle_checksum:
        spec["packages"] = {"bundle": str(BUNDLES / f"{bundle_checksum[:16]}.tar"), "sha256": bundle_checksum}
    return spec


async def copy_bundle(plan: FilePlan, progress: Progress) -> None:
    """It replaces the bundle that a machine had. The node checks it again when it unpacks it."""
    path, expected, partial = plan.spec.packages.bundle, plan.spec.packages.sha256, BUNDLES / ".partial"
    has_it = f'sha256sum {path} 2>/dev/null | grep -q "^{expected} "'
    script = f"set -e; if {has_it}; then exit 0; fi; mkdir -p {BUNDLES}; rm -f {BUNDLES}/{OWN_BUNDLES}; "
    script += f"cat > {partial}; mv {partial} {path}; {has_it}"

    async def copy(candidate: Candidate) -> None:
        progress(f"{candidate}: copying the bundle")
        try:
            await candidate.host.run(script, plan.bundle or b"")
        except MusterError as error:
            raise MusterError(f"cannot copy the bundle to {candidate}: {error}") from None

    await map_concurrently(copy, plan.candidates if plan.bundle else [], PARALLEL_HOSTS)
