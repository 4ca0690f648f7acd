"""Managed clusters, their sets and claims, and the names that hub and agent agree on."""

import re
from typing import Annotated, Literal

from msgspec import field

from muster.api.conditions import is_true
from muster.api.meta import (
    DNS_LABEL,
    Base64,
    Conditions,
    Doc,
    Int32,
    LabelSelector,
    Model,
    Object,
    Quantity,
    Resource,
    Time,
    UnkeyedConditions,
)
from muster.errors import UsageError

GROUP = "cluster.open-cluster-management.io"
REGISTER_GROUP = "register.open-cluster-management.io"

CLUSTER_LABEL = "open-cluster-management.io/cluster-name"
SET_LABEL = f"{GROUP}/clusterset"
AGENT_ANNOTATION_PREFIX = "agent.open-cluster-management.io"
# On a ManagedCluster: the user whose request was approved. Another needs an explicit approval.
AGENT_USER = "fleet.muster.dev/agent"
ACCESS_FINALIZER = f"{GROUP}/api-resource-cleanup"
RESOURCE_FINALIZER = f"{GROUP}/resource-cleanup"
UNREACHABLE_TAINT = f"{GROUP}/unreachable"
UNAVAILABLE_TAINT = f"{GROUP}/unavailable"
NODELESS_CLAIM = "nodeless.fleet.muster.dev"

ACCEPTED = "HubAcceptedManagedCluster"
JOINED = "ManagedClusterJoined"
AVAILABLE = "ManagedClusterConditionAvailable"
CLOCK_SYNCED = "ManagedClusterConditionClockSynced"
CERTIFICATE_ROTATED = "ClusterCertificateRotated"

LEASE_NAME = "managed-cluster-lease"
HUB_NAMESPACE = "open-cluster-management"
AGENT_NAMESPACE = "open-cluster-management-agent"
BOOTSTRAP_ACCOUNT = "agent-registration-bootstrap"
BOOTSTRAP_GROUP = "system:bootstrappers:managedcluster"
IDENTITY_PREFIX = "system:open-cluster-management:"
ALL_CLUSTERS_GROUP = f"{IDENTITY_PREFIX}managed-clusters"

# A cluster is given its namespace on the hub, and its name becomes a group and a role. These are spoken for.
RESERVED_NAMES = (
    "kube-system",
    "kube-public",
    "kube-node-lease",
    HUB_NAMESPACE,
    f"{HUB_NAMESPACE}-hub",
    "managed-clusters",
    "registration",
    "work",
    "muster",
)

KEY_PREFIX = r"([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?"
TaintKey = Annotated[
    str,
    Doc(
        "The taint's key.",
        pattern=rf"^{KEY_PREFIX}(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$",
        maxLength=316,
    ),
]
TaintValue = Annotated[str, Doc("The taint's value.", maxLength=1024)]
TaintEffect = Annotated[
    Literal["NoSelect", "PreferNoSelect", "NoSelectIfNew"],
    Doc("NoSelect drops the cluster, NoSelectIfNew only bars new selection, PreferNoSelect ranks it last."),
]
NamespaceName = Annotated[str, Doc("The namespace's name.", pattern=DNS_LABEL, maxLength=63)]
ClaimValue = Annotated[str, Doc("What is claimed.", minLength=1, maxLength=1024)]


def check_label_name(name: str, what: str) -> None:
    if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
        raise UsageError(
            f"{name!r} is not a valid {what} name: use up to 63 lower-case letters, digits and inner hyphens"
        )


def check_cluster_name(name: str) -> None:
    check_label_name(name, "cluster")
    if name in RESERVED_NAMES:
        raise UsageError(f"the cluster name {name!r} is reserved on the hub; choose another")


class Taint(Model):
    """Keeps away the placements that do not tolerate it."""

    key: TaintKey
    effect: TaintEffect
    value: TaintValue = ""
    time_added: Annotated[Time | None, Doc("When it was added. The hub fills this in.", nullable=True)] = None


class ClientConfig(Model):
    """A way to reach the cluster's API server."""

    url: Annotated[str, Doc("Its https address.")]
    ca_bundle: Annotated[Base64, Doc("The certificates that it is verified with.")] = ""


class ClusterSpec(Model):
    """What the hub's administrator decides about the cluster."""

    hub_accepts_client: Annotated[bool, Doc("Whether the cluster's agent may use this hub.")] = False
    lease_duration_seconds: Annotated[Int32, Doc("Seconds between heartbeats.")] = 60
    managed_cluster_client_configs: Annotated[list[ClientConfig], Doc("The cluster's own addresses.")] = []
    taints: Annotated[list[Taint], Doc("Reasons not to choose this cluster.")] = []


class Claim(Model):
    """A fact that the cluster states about itself."""

    name: Annotated[str, Doc("The claim's name.", minLength=1, maxLength=253)] = ""
    value: ClaimValue = ""


class ManagedNamespace(Model):
    """A namespace that a cluster set wants on this cluster."""

    cluster_set: Annotated[str, Doc("The set that wants it.")]
    name: NamespaceName
    conditions: Conditions = []


class ClusterVersion(Model):
    """The versions that the cluster runs."""

    kubernetes: Annotated[str, Doc("The version of Kubernetes.")] = ""


class ClusterStatus(Model):
    """What the agent and the hub report."""

    conditions: Conditions = []
    version: ClusterVersion = field(default_factory=ClusterVersion)
    capacity: Annotated[dict[str, Quantity], Doc("The resources of all nodes.")] = {}
    allocatable: Annotated[dict[str, Quantity], Doc("What schedulable nodes offer to pods.")] = {}
    cluster_claims: Annotated[list[Claim], Doc("The cluster's claims, reserved ones first.")] = []
    managed_namespaces: Annotated[
        list[ManagedNamespace], Doc("The namespaces that its sets want.", keys=["clusterSet", "name"])
    ] = []


class ManagedCluster(Object):
    """A cluster that has joined the hub, or asks to. Once accepted, it has a namespace of its name here."""

    spec: ClusterSpec = field(default_factory=ClusterSpec)
    status: ClusterStatus = field(default_factory=ClusterStatus)

    @property
    def lease_seconds(self) -> int:
        return self.spec.lease_duration_seconds if self.spec.lease_duration_seconds > 0 else 60

    @property
    def takes_work(self) -> bool:
        """Whether a controller may write new work for this cluster."""
        return (
            self.spec.hub_accepts_client and not self.deleting and is_true(self.status.conditions, ACCEPTED)
        )


class SetSelector(Model):
    """How the set finds its members."""

    selector_type: Annotated[
        Literal["ExclusiveClusterSetLabel", "LabelSelector"],
        Doc("Either the clusters whose clusterset label names this set, or labelSelector.", required=True),
    ] = "ExclusiveClusterSetLabel"
    label_selector: LabelSelector | None = None


class WantedNamespace(Model):
    """A namespace to create on every member."""

    name: NamespaceName


_EXCLUSIVE = {"selectorType": "ExclusiveClusterSetLabel"}


class SetSpec(Model):
    """The set's members, and what they share."""

    cluster_selector: Annotated[SetSelector, Doc(default=_EXCLUSIVE)] = field(default_factory=SetSelector)
    managed_namespaces: Annotated[list[WantedNamespace], Doc("Created on every member.", keys=["name"])] = []


class SetStatus(Model):
    """What the hub reports."""

    conditions: UnkeyedConditions = []


class ManagedClusterSet(Object):
    """A named group of clusters, which can be bound to namespaces for their placements to choose from."""

    spec: Annotated[SetSpec, Doc(default={"clusterSelector": _EXCLUSIVE})] = field(default_factory=SetSpec)
    status: SetStatus = field(default_factory=SetStatus)


class BindingSpec(Model):
    """The set to bind."""

    cluster_set: Annotated[str, Doc("The set's name, which is also the binding's.", minLength=1)] = ""


class ManagedClusterSetBinding(Object):
    """Lets the placements in its namespace choose from a cluster set."""

    spec: BindingSpec = field(default_factory=BindingSpec)
    status: SetStatus = field(default_factory=SetStatus)


class ClaimSpec(Model):
    """The claim."""

    value: ClaimValue = ""


class ClusterClaim(Object):
    """A fact about this cluster, which its agent reports to the hub."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)


CLUSTERS = Resource(GROUP, "v1", "managedclusters", "ManagedCluster", ManagedCluster, namespaced=False)
SETS = Resource(GROUP, "v1beta2", "managedclustersets", "ManagedClusterSet", ManagedClusterSet, False)
SET_BINDINGS = Resource(
    GROUP, "v1beta2", "managedclustersetbindings", "ManagedClusterSetBinding", ManagedClusterSetBinding
)
CLAIMS = Resource(GROUP, "v1alpha1", "clusterclaims", "ClusterClaim", ClusterClaim, namespaced=False)
