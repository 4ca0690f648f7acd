"""Managed clusters, their sets and claims, and the names that hub and agent agree on."""

import re
from typing import Annotated, Literal

from msgspec import field

from muster.api.conditions import find, is_true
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
# Annotation on a ManagedCluster: the user that was approved as its agent. No other user gets the cluster's access.
AGENT_USER = "fleet.muster.dev/agent"
# Annotation on a ManagedCluster: "true" if it was denied before it had joined.
DENIED = "fleet.muster.dev/denied"
# Annotation on a ManagedCluster that is being removed: "true" stops the hub from waiting for its agent.
AGENT_GONE = "fleet.muster.dev/agent-gone"
# Annotation on a cluster's namespace or a protected CRD: "true" lets it be deleted, whatever that does to clusters.
ALLOW_DELETION = "fleet.muster.dev/allow-deletion"
CLUSTER_REMOVED = "cluster-removed"  # The value that the hub gives it once the namespace's cluster has left.
# Annotation on a work or add-on, from 0 to 100: when its cluster leaves, those with a higher value go later.
CLEANUP_PRIORITY = "open-cluster-management.io/cleanup-priority"
ACCESS_FINALIZER = f"{GROUP}/api-resource-cleanup"
RESOURCE_FINALIZER = f"{GROUP}/resource-cleanup"
UNREACHABLE_TAINT = f"{GROUP}/unreachable"
UNAVAILABLE_TAINT = f"{GROUP}/unavailable"
NODELESS_CLAIM = "nodeless.fleet.muster.dev"

# Condition types
ACCEPTED = "HubAcceptedManagedCluster"
JOINED = "ManagedClusterJoined"
AVAILABLE = "ManagedClusterConditionAvailable"
CLOCK_SYNCED = "ManagedClusterConditionClockSynced"
CERTIFICATE_ROTATED = "ClusterCertificateRotated"
CLAIMS_OMITTED = "ClusterClaimsOmitted"
DELETING = "Deleting"
NAMESPACE_AVAILABLE = "NamespaceAvailable"
SET_EMPTY = "ClusterSetEmpty"
SET_BOUND = "Bound"

LEASE_NAME = "managed-cluster-lease"
HUB_NAMESPACE = "open-cluster-management"
AGENT_NAMESPACE = "open-cluster-management-agent"
BOOTSTRAP_ACCOUNT = "agent-registration-bootstrap"
BOOTSTRAP_GROUP = "system:bootstrappers:managedcluster"
IDENTITY_PREFIX = "system:open-cluster-management:"
ALL_CLUSTERS_GROUP = f"{IDENTITY_PREFIX}managed-clusters"

# The claim in which Muster's agent publishes its key for Secrets. Any other agent drops it with its first report.
SEALING_KEY_CLAIM = "sealing-key.fleet.muster.dev"

# How an agent proves who it is: with a client certificate, or with the token of a service account on the hub.
Driver = Literal["csr", "token"]
ACCOUNTS_NAMESPACE = "muster-clusters"  # Holds those service accounts, and nothing else.
ACCOUNTS_GROUP = f"system:serviceaccounts:{ACCOUNTS_NAMESPACE}"
ACCOUNT_PREFIX = f"system:serviceaccount:{ACCOUNTS_NAMESPACE}:"
MAX_TOKEN_SECONDS = 86400

# A cluster's name is also used for a namespace, a group and a role on the hub, where these are already taken.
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
    "muster-nodes",
    "muster-teams",
    ACCOUNTS_NAMESPACE,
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
    Doc(
        "NoSelect deselects the cluster, NoSelectIfNew only prevents new selection, PreferNoSelect ranks it last."
    ),
]
NamespaceName = Annotated[str, Doc("The namespace's name.", pattern=DNS_LABEL, maxLength=63)]
ClaimValue = Annotated[str, Doc("The claim's value.", minLength=1, maxLength=1024)]


def check_label_name(name: str, what: str) -> None:
    """Raises unless `name` is a DNS label. `what` is the kind of thing that it names."""
    if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
        raise UsageError(
            f"{name!r} is not a valid {what} name: use up to 63 lower-case letters, digits and inner hyphens"
        )


def check_cluster_name(name: str) -> None:
    check_label_name(name, "cluster")
    if name in RESERVED_NAMES:
        raise UsageError(f"the cluster name {name!r} is reserved on the hub; choose another")


def namespace_conflict(namespace: Object | None) -> str:
    """Why no cluster may have the name of this hub namespace. Empty if it is absent, ending, or meant for one."""
    if namespace is None or namespace.deleting or cluster_label_of(namespace) == [namespace.name]:
        return ""
    return (
        f"the hub has a namespace {namespace.name} that is not a cluster's. Join under another name, "
        f"or hand the namespace over by labelling it {CLUSTER_LABEL}={namespace.name}"
    )


def cluster_label_of(obj: Object) -> list[str]:
    """A key function for watches and indexes: the cluster in the object's cluster-name label, if it has one."""
    return [name] if (name := obj.metadata.labels.get(CLUSTER_LABEL)) else []


class Taint(Model):
    """Affects whether placements select this cluster, unless they tolerate it."""

    key: TaintKey
    effect: TaintEffect
    value: TaintValue = ""
    time_added: Annotated[Time | None, Doc("When the taint was added. Set by the hub.", nullable=True)] = None


class ClientConfig(Model):
    """An endpoint of the cluster's API server."""

    url: Annotated[str, Doc("The API server's HTTPS URL.")]
    ca_bundle: Annotated[Base64, Doc("The CA certificates that verify the API server.")] = ""


class ClusterSpec(Model):
    """The settings that the hub's administrator controls."""

    hub_accepts_client: Annotated[bool, Doc("Whether the cluster's agent may use this hub.")] = False
    lease_duration_seconds: Annotated[Int32, Doc("Seconds between heartbeats.")] = 60
    managed_cluster_client_configs: Annotated[list[ClientConfig], Doc("The cluster's API endpoints.")] = []
    taints: Annotated[list[Taint], Doc("Taints that placements must tolerate.")] = []


class Claim(Model):
    """A property that the cluster reports about itself."""

    name: Annotated[str, Doc("The claim's name.", minLength=1, maxLength=253)] = ""
    value: ClaimValue = ""


class ManagedNamespace(Model):
    """A namespace that a cluster set requires on this cluster."""

    cluster_set: Annotated[str, Doc("The cluster set that requires the namespace.")]
    name: NamespaceName
    conditions: Conditions = []


class ClusterVersion(Model):
    """The versions that the cluster runs."""

    kubernetes: Annotated[str, Doc("The version of Kubernetes.")] = ""


class ClusterStatus(Model):
    """The cluster's state, as reported by its agent and the hub."""

    conditions: Conditions = []
    version: ClusterVersion = field(default_factory=ClusterVersion)
    capacity: Annotated[dict[str, Quantity], Doc("The total capacity of all nodes.")] = {}
    allocatable: Annotated[dict[str, Quantity], Doc("The allocatable resources of schedulable nodes.")] = {}
    cluster_claims: Annotated[list[Claim], Doc("The cluster's claims, reserved ones first.")] = []
    managed_namespaces: Annotated[
        list[ManagedNamespace],
        Doc("The namespaces that the cluster's sets require.", keys=["clusterSet", "name"]),
    ] = []


class ManagedCluster(Object):
    """A cluster that has joined the hub or asked to join. Once accepted, it has a hub namespace of the same name."""

    spec: ClusterSpec = field(default_factory=ClusterSpec)
    status: ClusterStatus = field(default_factory=ClusterStatus)

    @property
    def lease_seconds(self) -> int:
        return self.spec.lease_duration_seconds if self.spec.lease_duration_seconds > 0 else 60

    @property
    def agent_user(self) -> str:
        """The user that was approved as its agent. Empty if none is recorded, or if it is not one of its users."""
        user = self.metadata.annotations.get(AGENT_USER, "")
        own = f"{IDENTITY_PREFIX}{self.name}:", f"{ACCOUNT_PREFIX}{self.name}."
        return user if user.startswith(own) else ""

    @property
    def has_unrecorded_agent(self) -> bool:
        """Whether an agent has joined and no annotation names it, as on OCM's hub."""
        return (
            AGENT_USER not in self.metadata.annotations and find(self.status.conditions, JOINED) is not None
        )

    @property
    def takes_work(self) -> bool:
        """Whether a controller may write new work for this cluster."""
        return (
            self.spec.hub_accepts_client and not self.deleting and is_true(self.status.conditions, ACCEPTED)
        )


class SetSelector(Model):
    """How the set selects its member clusters."""

    selector_type: Annotated[
        Literal["ExclusiveClusterSetLabel", "LabelSelector"],
        Doc("Select by the clusterset label, which must name this set, or by labelSelector.", required=True),
    ] = "ExclusiveClusterSetLabel"
    label_selector: LabelSelector | None = None


class RequiredNamespace(Model):
    """A namespace to create on every member cluster."""

    name: NamespaceName


_EXCLUSIVE = {"selectorType": "ExclusiveClusterSetLabel"}


class SetSpec(Model):
    """The set's member clusters, and the namespaces that they must have."""

    cluster_selector: Annotated[SetSelector, Doc(default=_EXCLUSIVE)] = field(default_factory=SetSelector)
    managed_namespaces: Annotated[
        list[RequiredNamespace], Doc("Namespaces to create on every member cluster.", keys=["name"])
    ] = []


class SetStatus(Model):
    """The state reported by the hub."""

    conditions: UnkeyedConditions = []


class ManagedClusterSet(Object):
    """A named group of clusters. Bind it to a namespace to let the placements there select from it."""

    spec: Annotated[SetSpec, Doc(default={"clusterSelector": _EXCLUSIVE})] = field(default_factory=SetSpec)
    status: SetStatus = field(default_factory=SetStatus)


class BindingSpec(Model):
    """The set to bind."""

    cluster_set: Annotated[str, Doc("The set's name. It must equal the binding's name.", minLength=1)] = ""


class ManagedClusterSetBinding(Object):
    """Lets the placements in its namespace select from a cluster set."""

    spec: BindingSpec = field(default_factory=BindingSpec)
    status: SetStatus = field(default_factory=SetStatus)


class ClaimSpec(Model):
    """The content of the claim."""

    value: ClaimValue = ""


class ClusterClaim(Object):
    """A property of this cluster, which its agent reports to the hub."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)


# The cluster sets that every hub has.
BUILT_IN_SETS = {"default": SetSelector(), "global": SetSelector("LabelSelector", LabelSelector())}

CLUSTERS = Resource(GROUP, "v1", "managedclusters", "ManagedCluster", ManagedCluster, namespaced=False)
SETS = Resource(GROUP, "v1beta2", "managedclustersets", "ManagedClusterSet", ManagedClusterSet, False)
SET_BINDINGS = Resource(
    GROUP, "v1beta2", "managedclustersetbindings", "ManagedClusterSetBinding", ManagedClusterSetBinding
)
CLAIMS = Resource(GROUP, "v1alpha1", "clusterclaims", "ClusterClaim", ClusterClaim, namespaced=False)
