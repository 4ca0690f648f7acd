"""Pure: the plan of an operation on a cluster, and the sequences of steps that several plans share."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from muster.api import kubeadm_steps as params
from muster.api.kubeadm import (
    DEFAULT_REPOSITORY,
    BuiltState,
    KubeadmCluster,
    Member,
    RequestType,
    bootstrap_secret,
    transfer_secret,
)
from muster.api.meta import Model
from muster.api.operation import Step, StepInput
from muster.kubeadm.digests import settings_digest
from muster.kubeadm.images import with_mirrored_dns
from muster.kubeadm.validation import FindNode, not_ready

INTENT_FORMAT = 1
# The change is complete by the time these run, so a node that misses them is caught up later.
DEFERRABLE_STEPS = ("announce", "clean", "forget-again", "prune")
TRANSFER = "transfer"
MAX_BATCHES = 60  # An operation has at most 256 steps.
_START_SECONDS = 30  # A node that has just died stays Ready for minutes, but takes no task.

OperationType = Literal[
    "Create",
    "Update",
    "CatchUp",
    "Backup",
    "Upload",
    "DeleteBackup",
    "Restore",
    "Recover",
    "RenewCertificates",
    "Delete",
]


class OperationIntent(Model):
    """How an operation affects the cluster's status. It is stored in an annotation on the operation."""

    format: int
    type: OperationType
    generation: int
    version: str  # The cluster's version when the operation starts.
    during: BuiltState | None = None  # status.built while it runs.
    after: BuiltState | None = None  # status.built once it has succeeded.
    request: tuple[RequestType, str] | None = None
    backup: str = ""
    prune: list[str] = []
    store: str = ""  # Where `backup` goes to, or comes from.
    control_plane: list[str] = []  # What spec.controlPlane becomes once it has succeeded.
    settings: str = ""  # The settings digest of the nodes on which the step "announce" succeeds.


def next_operation_name(cluster: KubeadmCluster) -> str:
    """The name follows from the status, so a repeated or stale reconcile finds that the operation exists."""
    return f"{cluster.name}-{cluster.id[:5]}-{cluster.status.sequence + 1}"


class OperationPlan:
    """The steps of one operation on a cluster, and its intent. Each `add` method appends steps."""

    def __init__(self, cluster: KubeadmCluster, find: FindNode, type: OperationType) -> None:
        self.cluster, self.spec, self.find = cluster, cluster.spec, find
        self.intent = OperationIntent(
            INTENT_FORMAT, type, cluster.metadata.generation, cluster.status.built.version
        )
        self.steps: list[Step] = []
        self.health_timeout = cluster.spec.health_timeout_seconds

    def add(
        self,
        name: str,
        action: str,
        nodes: Sequence[Member],
        parameters: params.StepParameters | None = None,
        *,
        any_node: bool = False,
        inputs: Sequence[StepInput] = (),
        timeout: int = 900,
        retries: int = 1,
    ) -> None:
        """Adds a step, unless there are no nodes. With `any_node`, it needs to succeed on only one of them."""
        if nodes:
            body = msgspec.to_builtins(parameters or params.StepParameters(cluster=self.cluster.id))
            step = Step(
                name,
                f"kubeadm.{action}",
                [member.name for member in nodes],
                "Any" if any_node else "All",
                body,
            )
            step.inputs, step.retries = list(inputs), retries
            step.timeout_seconds, step.start_seconds = timeout, _START_SECONDS
            self.steps.append(step)

    def ready_members(self, members: Sequence[Member]) -> list[Member]:
        missing = set(not_ready(members, self.find))
        return [member for member in members if member.name not in missing]

    def describe(self, members: Sequence[Member], version: str) -> params.ClusterDescription:
        spec = self.spec
        # kubeadm has one repository for the whole cluster, so the first control-plane node's mirror is used.
        first = next(filter(None, map(self.find, spec.control_plane)), None)
        mirror = spec.mirror or (first.status.host.image_mirror if first else "")
        kubeadm = spec.kubeadm
        if mirror and not spec.image_repository:
            kubeadm = replace(
                kubeadm, cluster_configuration=with_mirrored_dns(kubeadm.cluster_configuration, mirror)
            )
        return params.ClusterDescription(
            self.cluster.name,
            version,
            [
                params.Peer(member.name, member.address, member.control_plane, member.pod_cidr)
                for member in members
            ],
            spec.image_repository or mirror or DEFAULT_REPOSITORY,
            spec.mirror,
            spec.mirror_plain_http,
            spec.control_plane_endpoint,
            spec.network,
            kubeadm,
        )

    def add_configure(
        self, name: str, members: Sequence[Member], description: params.ClusterDescription
    ) -> None:
        """Configures the Ready members whose settings differ, and updates their `settings` in place."""
        settings = settings_digest(description)
        stale = self.ready_members([member for member in members if member.settings != settings])
        self.add(name, "configure", stale, params.ConfigureParameters(description, cluster=self.cluster.id))
        for member in stale:
            member.settings = settings

    def add_check(
        self,
        name: str,
        servers: Sequence[Member],
        nodes: Sequence[Member],
        version: str = "",
        *,
        action: str = "check",
        check_components: bool = False,
        require_heartbeat: bool = False,
        inputs: Sequence[StepInput] = (),
    ) -> None:
        names = [member.name for member in nodes]
        step = params.CheckParameters(
            names,
            False,
            self.health_timeout,
            version,
            check_components,
            require_heartbeat,
            cluster=self.cluster.id,
        )
        timeout = 2 * self.health_timeout + 120
        self.add(
            name,
            action,
            servers if nodes else (),
            step,
            any_node=True,
            inputs=inputs,
            timeout=timeout,
            retries=0,
        )

    def add_drain(self, name: str, servers: Sequence[Member], nodes: Sequence[Member]) -> None:
        names = [member.name for member in nodes]
        step = params.NodesParameters(
            names, self.spec.force_drain, self.health_timeout, cluster=self.cluster.id
        )
        self.add(
            name,
            "drain",
            servers if nodes else (),
            step,
            any_node=True,
            timeout=self.health_timeout + 120,
            retries=0,
        )

    def add_removal(self, name: str, servers: Sequence[Member], nodes: Sequence[Member]) -> None:
        """Removes the nodes from Kubernetes and etcd, working from one of the servers."""
        in_etcd = any(member.control_plane for member in nodes)
        step = params.NodesParameters([member.name for member in nodes], in_etcd, cluster=self.cluster.id)
        self.add(name, "forget", servers if nodes else (), step, any_node=True, retries=2)

    def add_agent(self, servers: Sequence[Member]) -> None:
        image, secret = self.spec.hub.agent_image, bootstrap_secret(self.cluster.name)
        key = "manifests" if image else "bootstrap"
        self.add("agent", "agent", servers, any_node=bool(image), inputs=[StepInput(key, key, secret=secret)])

    def add_backup(self, servers: Sequence[Member], name: str) -> None:
        self.intent.backup = name
        step = params.SaveParameters(self.spec.backup.directory, name, cluster=self.cluster.id)
        self.add("backup", "save", servers, step)

    def add_upload(self, holders: Sequence[Member], name: str) -> None:
        if self.spec.backup.store:
            step = params.UploadParameters(self.spec.backup.directory, name, cluster=self.cluster.id)
            self.add(
                "store",
                "store",
                holders,
                step,
                any_node=True,
                inputs=self.transfer(name),
                timeout=3600,
                retries=0,
            )

    def transfer(self, backup: str) -> list[StepInput]:
        """The input that lets a step write or read this backup in the store."""
        self.intent.backup, self.intent.store = backup, self.spec.backup.store
        return [StepInput(TRANSFER, TRANSFER, secret=transfer_secret(self.cluster.name))]

    def add_upgrade(self, members: Sequence[Member]) -> None:
        version, id, servers = self.cluster.version, self.cluster.id, control_plane(members)
        self.add(
            "stage",
            "stage",
            members,
            params.StageParameters(version, self.spec.packages, cluster=id),
            timeout=3600,
        )
        if not self.cluster.status.built.moving_to:
            self.add_check("check-before", servers, members, check_components=True)
            self.add_backup(servers, f"before-upgrade-{self.cluster.status.sequence + 1}")
        workers = [member for member in members if not member.control_plane]
        size = math.ceil(len(workers) / MAX_BATCHES) or 1
        batches = [[member] for member in servers] + [
            workers[i : i + size] for i in range(0, len(workers), size)
        ]
        for number, batch in enumerate(batches, 1):
            step = params.UpgradeParameters(version, number == 1, cluster=id)
            self.add(f"upgrade-{number}", "upgrade", control_plane(batch), step, timeout=1800, retries=0)
            self.add_drain(f"drain-{number}", servers, batch)
            self.add(f"kubelet-{number}", "kubelet", batch, step)
            self.add_check(f"uncordon-{number}", servers, batch, version, action="uncordon")
        self.add_check("check-upgrade", servers, members, version, check_components=True)


def control_plane(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if member.control_plane]


def joined(cluster: KubeadmCluster) -> list[Member]:
    return [member for member in cluster.status.built.members if member.phase == "Joined"]
