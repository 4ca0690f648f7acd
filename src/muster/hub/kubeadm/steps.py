"""Pure: a plan, and the runs of steps that several plans share."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec

from muster.api import kubeadm_steps as given
from muster.api.kubeadm import DEFAULT_REPOSITORY, Built, KubeadmCluster, Member, RequestType
from muster.api.meta import Model
from muster.api.operation import Input, Step
from muster.hub.kubeadm.checks import FindNode, absent, digest

FORMAT = 1
# The cluster has changed by the time these run, so a node that misses them is caught up later.
AFTERWARDS = ("announce", "clean", "forget-again", "prune")
MAX_BATCHES = 60  # An operation has at most 256 steps.
_ANSWER_SECONDS = 30  # A node that has just died counts as Ready for minutes, but takes no task.

Type = Literal[
    "Create", "Update", "CatchUp", "Backup", "DeleteBackup", "Restore", "RenewCertificates", "Delete"
]


class Intent(Model):
    """What an operation means for the cluster's status. It is stored on the operation, as it is made."""

    format: int
    type: Type
    generation: int
    version: str  # Of the cluster, as it begins.
    during: Built | None = None
    after: Built | None = None
    request: tuple[RequestType, str] | None = None
    backup: str = ""
    prune: list[str] = []
    settings: str = ""  # What the nodes that are told have afterwards.


def operation_name(cluster: KubeadmCluster) -> str:
    """Of its next one. A pass that is repeated, or that runs on an old status, finds it made already."""
    return f"{cluster.name}-{cluster.id[:5]}-{cluster.status.sequence + 1}"


def bootstrap_secret(cluster: str) -> str:
    return f"{cluster}.bootstrap"


class Plan:
    def __init__(self, cluster: KubeadmCluster, find: FindNode, type: Type) -> None:
        self.cluster, self.spec, self.find = cluster, cluster.spec, find
        self.intent = Intent(FORMAT, type, cluster.metadata.generation, cluster.status.built.version)
        self.steps: list[Step] = []
        self.patience = cluster.spec.health_timeout_seconds

    def add(
        self,
        name: str,
        action: str,
        nodes: Sequence[Member],
        parameters: given.InCluster | None = None,
        *,
        one: bool = False,
        inputs: Sequence[Input] = (),
        seconds: int = 900,
        retries: int = 1,
    ) -> None:
        """With `one`, on the first of the nodes that can do it. With no nodes, there is no step."""
        if nodes:
            body = msgspec.to_builtins(parameters or given.InCluster(cluster=self.cluster.id))
            step = Step(
                name, f"kubeadm.{action}", [each.name for each in nodes], "Any" if one else "All", body
            )
            step.inputs, step.retries = list(inputs), retries
            step.timeout_seconds, step.start_seconds = seconds, _ANSWER_SECONDS
            self.steps.append(step)

    def present(self, members: Sequence[Member]) -> list[Member]:
        missing = set(absent(members, self.find))
        return [each for each in members if each.name not in missing]

    def describe(self, members: Sequence[Member], version: str) -> given.Description:
        spec = self.spec
        # kubeadm has one repository for the whole cluster, so of the nodes' own mirrors the first one's counts.
        first = next(filter(None, map(self.find, spec.control_plane)), None)
        mirror = spec.mirror or (first.status.host.image_mirror if first else "")
        return given.Description(
            self.cluster.name,
            version,
            [given.Peer(each.name, each.address, each.control_plane, each.pod_cidr) for each in members],
            spec.image_repository or mirror or DEFAULT_REPOSITORY,
            spec.mirror,
            spec.mirror_plain_http,
            spec.control_plane_endpoint,
            spec.network,
            spec.kubeadm,
        )

    def configure(self, name: str, members: Sequence[Member], description: given.Description) -> None:
        """On those that are up and have other settings. It marks them as having these."""
        settings = settings_digest(description)
        stale = self.present([each for each in members if each.settings != settings])
        self.add(name, "configure", stale, given.Described(description, cluster=self.cluster.id))
        for member in stale:
            member.settings = settings

    def check(
        self,
        name: str,
        servers: Sequence[Member],
        nodes: Sequence[Member],
        version: str = "",
        *,
        action: str = "check",
        whole: bool = False,
        fresh: bool = False,
        inputs: Sequence[Input] = (),
    ) -> None:
        names = [each.name for each in nodes]
        step = given.Check(names, False, self.patience, version, whole, fresh, cluster=self.cluster.id)
        seconds = 2 * self.patience + 120
        self.add(
            name, action, servers if nodes else (), step, one=True, inputs=inputs, seconds=seconds, retries=0
        )

    def drain(self, name: str, servers: Sequence[Member], nodes: Sequence[Member]) -> None:
        names = [each.name for each in nodes]
        step = given.Nodes(names, self.spec.force_drain, self.patience, cluster=self.cluster.id)
        self.add(
            name, "drain", servers if nodes else (), step, one=True, seconds=self.patience + 120, retries=0
        )

    def forget(self, name: str, servers: Sequence[Member], nodes: Sequence[Member]) -> None:
        in_etcd = any(each.control_plane for each in nodes)
        step = given.Nodes([each.name for each in nodes], in_etcd, cluster=self.cluster.id)
        self.add(name, "forget", servers if nodes else (), step, one=True, retries=2)

    def start_agent(self, servers: Sequence[Member]) -> None:
        image, secret = self.spec.hub.agent_image, bootstrap_secret(self.cluster.name)
        key = "manifests" if image else "bootstrap"
        self.add("agent", "agent", servers, one=bool(image), inputs=[Input(key, key, secret=secret)])

    def save(self, servers: Sequence[Member], name: str) -> None:
        self.intent.backup = name
        step = given.Save(self.spec.backup.directory, name, cluster=self.cluster.id)
        self.add("backup", "save", servers, step)

    def upgrade(self, members: Sequence[Member]) -> None:
        version, id, servers = self.cluster.version, self.cluster.id, control_plane(members)
        self.add(
            "stage", "stage", members, given.Stage(version, self.spec.packages, cluster=id), seconds=3600
        )
        if not self.cluster.status.built.moving_to:
            self.check("check-before", servers, members, whole=True)
            self.save(servers, f"before-upgrade-{self.cluster.status.sequence + 1}")
        workers = [each for each in members if not each.control_plane]
        size = math.ceil(len(workers) / MAX_BATCHES) or 1
        batches = [[each] for each in servers] + [workers[i : i + size] for i in range(0, len(workers), size)]
        for number, batch in enumerate(batches, 1):
            step = given.Upgrade(version, number == 1, cluster=id)
            self.add(f"upgrade-{number}", "upgrade", control_plane(batch), step, seconds=1800, retries=0)
            self.drain(f"drain-{number}", servers, batch)
            self.add(f"kubelet-{number}", "kubelet", batch, step)
            self.check(f"uncordon-{number}", servers, batch, version, action="uncordon")
        self.check("check-upgrade", servers, members, version, whole=True)


def control_plane(members: Sequence[Member]) -> list[Member]:
    return [each for each in members if each.control_plane]


def settings_digest(description: given.Description) -> str:
    """Of what a node is given again whenever it changes. Under another CNI, workers need not know each other."""
    routed = not description.network.manifests_secret
    peers = sorted((each for each in description.peers if routed or each.control_plane), key=lambda x: x.name)
    return digest(peers, description.mirror, description.mirror_plain_http, configuration_digest(description))


def configuration_digest(description: given.Description) -> str:
    return digest(description.repository, description.kubeadm)
