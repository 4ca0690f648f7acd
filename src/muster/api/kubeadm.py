"""KubeadmCluster: a cluster that the hub builds on FleetNodes, and reconciles with its spec."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import DNS_LABEL, Conditions, Doc, Int64, Json, Model, Object, Resource, Time
from muster.api.node import GROUP

FINALIZER = f"{GROUP}/reset-nodes"
ID_LABEL = f"{GROUP}/kubeadm-cluster-id"  # On its operations and Secrets, and on its ManagedCluster.
# How it is deleted: "force" skips nodes that are down, and "orphan" leaves the cluster running.
DELETION_ANNOTATION = f"{GROUP}/deletion"
INTENT = f"{GROUP}/intent"  # An annotation on its operations: how each affects the cluster's status.

READY = "Ready"
JOINED_HUB = "JoinedHub"
CERTIFICATES_RENEWED = "CertificatesRenewed"
NODES_CURRENT = "NodesCurrent"

# One-off requests are annotations that the hub removes. In the spec, applying a file again would repeat them.
RequestType = Literal["replan", "restore", "recover", "backup", "delete-backup", "renew-certificates"]
REQUEST_PREFIX = f"request.{GROUP}/"

VERSION_PATTERN = r"^v?1\.[0-9]{1,3}\.[0-9]{1,3}$"
REGISTRY_PATTERN = r"^([a-zA-Z0-9]([-a-zA-Z0-9.]*[a-zA-Z0-9])?(:[0-9]{1,5})?(/[a-z0-9][-a-z0-9._]*)*)?$"
DEFAULT_REPOSITORY = "registry.k8s.io"
PROXY_PORT = 7443
API_PORT = 6443

NodeName = Annotated[str, Doc(pattern=DNS_LABEL, maxLength=63)]


class Network(Model):
    """The cluster's networks. They are immutable once it is built."""

    pod_cidr: Annotated[str, Doc("The pods' IPv4 range.")] = field(default="10.244.0.0/16", name="podCIDR")
    service_cidr: Annotated[str, Doc("The Services' IPv4 range.")] = field(
        default="10.96.0.0/12", name="serviceCIDR"
    )
    dns_domain: Annotated[str, Doc("The Services' DNS domain.")] = "cluster.local"
    manifests_secret: Annotated[
        str,
        Doc(
            "A Secret in muster-nodes whose key `manifests` installs a CNI. Without it, the bridge plugin is used."
        ),
    ] = ""


class Downloads(Model):
    """Where programs are downloaded from. In each URL, {version}, {arch} and {name} are substituted."""

    kubernetes: Annotated[str, Doc("kubeadm, the kubelet and kubectl; checksums at URL.sha256.")] = ""
    containerd: Annotated[str, Doc("containerd's archive; its checksum at URL.sha256sum.")] = ""
    runc: Annotated[str, Doc("runc; its checksum in runc.sha256sum beside it.")] = ""
    cni_plugins: Annotated[str, Doc("The CNI plugins' archive; its checksum at URL.sha256.")] = ""


class Packages(Model):
    """Where the nodes get programs and images."""

    bundle: Annotated[
        str,
        Doc(
            "A file from `muster node bundle`: a URL, a path on the nodes, or a name under their downloadAddress."
        ),
    ] = ""
    sha256: Annotated[
        str, Doc("The bundle's checksum; needed for plain HTTP.", pattern="^([0-9a-f]{64})?$")
    ] = ""
    downloads: Annotated[
        Downloads, Doc("Used when there is no bundle. By default, each project's own releases.")
    ] = field(default_factory=Downloads)


class KubeadmOverrides(Model):
    """Overrides of the configuration that Muster gives kubeadm. The three configurations are merged over it."""

    cluster_configuration: Annotated[
        Json, Doc("kubeadm's ClusterConfiguration. A change takes effect at the next upgrade.")
    ] = {}
    kubelet_configuration: Annotated[Json, Doc("The KubeletConfiguration. Immutable once built.")] = {}
    kube_proxy_configuration: Annotated[Json, Doc("The KubeProxyConfiguration. Immutable once built.")] = {}
    patches: Annotated[
        dict[str, Json], Doc("Strategic merge patches, by kubeadm's target, such as etcd.")
    ] = {}
    ignore_preflight_errors: Annotated[
        list[str], Doc("kubeadm's preflight checks to ignore, such as NumCPU.")
    ] = []


class BackupPolicy(Model):
    """Snapshots of etcd. Each control-plane node keeps one of its own."""

    every: Annotated[str, Doc("How often to take one, such as 6h; by default only on request.")] = ""
    keep: Annotated[int, Doc("How many scheduled backups to keep.", minimum=1, maximum=200)] = 7
    directory: Annotated[
        str, Doc("The directory for snapshots on the nodes.", pattern="^/[-A-Za-z0-9_./]+$")
    ] = "/var/lib/muster-backups"
    store: Annotated[str, Doc("A BackupStore that gets each backup too, with the cluster's PKI.")] = ""


class HubRegistration(Model):
    """How the finished cluster joins the hub."""

    server: Annotated[str, Doc("The hub's https URL as the nodes see it; by default as the hub does.")] = ""
    labels: Annotated[dict[str, str], Doc("The labels that its ManagedCluster starts with.")] = {}
    agent_image: Annotated[
        str, Doc("Run the agent in the cluster from this image, instead of as a unit.")
    ] = ""


class KubeadmSpec(Model):
    """The desired state of the cluster."""

    version: Annotated[
        str, Doc("The Kubernetes version. Raising it upgrades the cluster.", pattern=VERSION_PATTERN)
    ]
    control_plane: Annotated[list[NodeName], Doc("One, three or five FleetNodes.", minItems=1, maxItems=5)]
    workers: Annotated[list[NodeName], Doc("The FleetNodes that run only workloads.", maxItems=250)] = []
    control_plane_endpoint: Annotated[
        str, Doc("HOST[:PORT] of your load balancer. Without it, each node runs a proxy on its loopback.")
    ] = ""
    network: Annotated[Network, Doc(default={})] = field(default_factory=Network)
    mirror: Annotated[
        str, Doc("A mirror of registry.k8s.io, as HOST[:PORT][/PATH].", pattern=REGISTRY_PATTERN)
    ] = ""
    mirror_plain_http: Annotated[bool, Doc("Reach the mirror without TLS.")] = field(
        default=False, name="mirrorPlainHTTP"
    )
    image_repository: Annotated[
        str, Doc("kubeadm's imageRepository; by default the mirror.", pattern=REGISTRY_PATTERN)
    ] = ""
    packages: Packages = field(default_factory=Packages)
    kubeadm: KubeadmOverrides = field(default_factory=KubeadmOverrides)
    backup: Annotated[BackupPolicy, Doc(default={})] = field(default_factory=BackupPolicy)
    hub: HubRegistration = field(default_factory=HubRegistration)
    node_labels: Annotated[dict[str, dict[str, str]], Doc("Labels for its Kubernetes nodes, by node.")] = {}
    force_drain: Annotated[bool, Doc("Drains also delete pods that have no controller.")] = False
    health_timeout_seconds: Annotated[
        int, Doc("The timeout for a drain, and for the cluster to become healthy.", minimum=10, maximum=7200)
    ] = 600


class Member(Model):
    """A node that the hub has started to change, and has not reset yet."""

    name: Annotated[str, Doc("The FleetNode.")]
    address: Annotated[str, Doc("Its address in the cluster.")]
    phase: Annotated[
        Literal["Joining", "Joined", "Leaving", "Left"],
        Doc("Its membership. Left means out of the cluster, but not reset yet."),
    ]
    control_plane: Annotated[bool, Doc("Whether it runs the control plane.")] = False
    pod_cidr: Annotated[str, Doc("Its pod range, if the bridge network is used.")] = field(
        default="", name="podCIDR"
    )
    settings: Annotated[str, Doc("A digest of the routes, backends and mirror that it was last given.")] = ""
    certificates_expire: Annotated[Time | None, Doc("When its earliest certificate expires.")] = None


class BuiltState(Model):
    """What is installed on the nodes."""

    version: Annotated[str, Doc("The Kubernetes version. Empty until the cluster is built.")] = ""
    moving_to: Annotated[str, Doc("The target version of an unfinished creation or upgrade.")] = ""
    members: Annotated[list[Member], Doc("Its nodes.")] = []
    fixed: Annotated[dict[str, str], Doc("Digests of the immutable fields.")] = {}
    configuration: Annotated[str, Doc("A digest of the configuration that kubeadm was last given.")] = ""
    agent_image: Annotated[str, Doc("The image that its agent was last started from, if any.")] = ""
    node_labels: Annotated[dict[str, dict[str, str]], Doc("The labels that its nodes were last given.")] = {}


class Snapshot(Model):
    """One node's file of a backup."""

    node: Annotated[str, Doc("The node that holds the file.")]
    path: Annotated[str, Doc("The file's path.")]
    sha256: Annotated[str, Doc("Its checksum.")]
    size: Annotated[Int64, Doc("Its size in bytes.")]


class Backup(Model):
    """The state of the cluster's etcd at one time."""

    name: Annotated[str, Doc("The backup's name, unique in the cluster.")]
    time: Annotated[Time, Doc("When it was taken.")]
    version: Annotated[str, Doc("The Kubernetes version at that time.")]
    snapshots: Annotated[list[Snapshot], Doc("Its snapshot files. Any one of them is enough for a restore.")]
    scheduled: Annotated[
        bool, Doc("Whether it was scheduled, and so is pruned once enough newer ones exist.")
    ] = False
    store: Annotated[str, Doc("The BackupStore that has a verified copy, if any.")] = ""


class RequestResult(Model):
    """The result of a request that was made with an annotation."""

    request: Annotated[str, Doc("The annotation's value.")]
    operation: Annotated[str, Doc("The operation that carries it out.")] = ""
    refusal: Annotated[str, Doc("Why the request was rejected, if it was.")] = ""


class KubeadmStatus(Model):
    """The observed state of the cluster. It is the only record of which nodes to reset on deletion."""

    id: Annotated[str, Doc("The ID by which the nodes identify the cluster.")] = ""
    conditions: Conditions = []
    built: BuiltState = field(default_factory=BuiltState)
    sequence: Annotated[int, Doc("How many operations have been created.")] = 0
    operation: Annotated[str, Doc("The name of the latest operation.")] = ""
    settled: Annotated[
        str, Doc("Which run of that operation this status reflects. Empty until it has ended.")
    ] = ""
    planned_generation: Annotated[Int64, Doc("The generation that the last change was planned for.")] = 0
    failure: Annotated[
        str,
        Doc("Why the last change failed. It is not retried until the spec changes or a retry is requested."),
    ] = ""
    restoring: Annotated[
        bool, Doc("Set after a restore stopped etcd and then failed. Backups are paused.")
    ] = False
    answers: Annotated[dict[str, RequestResult], Doc("The result of the latest request of each type.")] = {}
    backups: Annotated[list[Backup], Doc("The backups, oldest first.")] = []
    not_before: Annotated[
        dict[str, Time], Doc("The earliest next automatic run of each maintenance operation.")
    ] = {}
    catch_ups: Annotated[int, Doc("Consecutive failed attempts to update nodes that missed a change.")] = 0
    agent_key: Annotated[
        str, Doc("The fingerprint of the agent's key. Its request to join the hub is approved.")
    ] = ""


class KubeadmCluster(Object):
    """A cluster that the hub builds with kubeadm. Deleting it wipes the cluster from its nodes."""

    spec: KubeadmSpec
    status: KubeadmStatus = field(default_factory=KubeadmStatus)

    @property
    def id(self) -> str:
        """The cluster's stable ID. The UID alone would change when the hub is restored from a backup."""
        return self.status.id or self.metadata.uid

    @property
    def version(self) -> str:
        return self.spec.version.removeprefix("v")

    @property
    def last_backup_time(self) -> str | None:
        """Of the newest backup that is wherever the spec wants it."""
        wanted = self.spec.backup.store
        return max(
            (backup.time for backup in self.status.backups if wanted in ("", backup.store)), default=None
        )

    def request(self, type: RequestType) -> str:
        """The value of the request annotation, or "" if there is none or it has been handled."""
        value = self.metadata.annotations.get(REQUEST_PREFIX + type, "")
        result = self.status.answers.get(type)
        return "" if result and result.request == value else value


KUBEADM_CLUSTERS = Resource(GROUP, "v1alpha1", "kubeadmclusters", "KubeadmCluster", KubeadmCluster, False)


def kubeconfig_secret(cluster: str) -> str:
    return f"{cluster}.kubeconfig"


def bootstrap_secret(cluster: str) -> str:
    return f"{cluster}.bootstrap"


def transfer_secret(cluster: str) -> str:
    return f"{cluster}.transfer"


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.removeprefix("v").split(".")))
