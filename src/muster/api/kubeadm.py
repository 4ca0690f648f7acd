"""KubeadmCluster: a cluster that the hub builds on FleetNodes, and keeps as it is described."""

from typing import Annotated, Literal

from msgspec import field

from muster.api.meta import DNS_LABEL, Conditions, Doc, Int64, Json, Model, Object, Resource, Time
from muster.api.node import GROUP

FINALIZER = f"{GROUP}/reset-nodes"
ID_LABEL = f"{GROUP}/kubeadm-cluster-id"  # On its operations and Secrets, and on its ManagedCluster.
# What deleting it does: "force" does not wait for nodes that are gone, and "orphan" leaves the cluster running.
DELETION = f"{GROUP}/deletion"
READY = "Ready"

# One-off requests are annotations, which the hub takes off: in the spec, applying a file again would repeat them.
RequestType = Literal["replan", "restore", "backup", "delete-backup", "renew-certificates"]
REQUEST_PREFIX = f"request.{GROUP}/"

VERSION = r"^v?1\.[0-9]{1,3}\.[0-9]{1,3}$"
REGISTRY = r"^([a-zA-Z0-9]([-a-zA-Z0-9.]*[a-zA-Z0-9])?(:[0-9]{1,5})?(/[a-z0-9][-a-z0-9._]*)*)?$"
DEFAULT_REPOSITORY = "registry.k8s.io"
PROXY_PORT = 7443
API_PORT = 6443

NodeName = Annotated[str, Doc(pattern=DNS_LABEL, maxLength=63)]


class Network(Model):
    """The cluster's networks, which are fixed once it is built."""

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
    """Where programs are fetched from. Each is a URL in which {version}, {arch} and {name} are filled in."""

    kubernetes: Annotated[str, Doc("kubeadm, the kubelet and kubectl; checksums at URL.sha256.")] = ""
    containerd: Annotated[str, Doc("containerd's archive; its checksum at URL.sha256sum.")] = ""
    runc: Annotated[str, Doc("runc; its checksum in runc.sha256sum beside it.")] = ""
    cni_plugins: Annotated[str, Doc("The CNI plugins' archive; its checksum at URL.sha256.")] = ""


class Packages(Model):
    """Where the nodes get programs and images."""

    bundle: Annotated[
        str,
        Doc("From `muster node bundle`: a URL, a path on the nodes, or a name at their download address."),
    ] = ""
    sha256: Annotated[
        str, Doc("The bundle's checksum; needed for plain HTTP.", pattern="^([0-9a-f]{64})?$")
    ] = ""
    downloads: Annotated[Downloads, Doc("Used without a bundle; by default each project's own releases.")] = (
        field(default_factory=Downloads)
    )


class Overrides(Model):
    """Changes to what Muster tells kubeadm. The three configurations are merged over Muster's own."""

    cluster_configuration: Annotated[Json, Doc("A later change takes effect at the next upgrade.")] = {}
    kubelet_configuration: Annotated[Json, Doc("Fixed once the cluster is built.")] = {}
    kube_proxy_configuration: Annotated[Json, Doc("Fixed once the cluster is built.")] = {}
    patches: Annotated[
        dict[str, Json], Doc("Strategic merge patches, by kubeadm's target, such as etcd.")
    ] = {}
    ignore_preflight_errors: Annotated[list[str], Doc("kubeadm's checks to pass over, such as NumCPU.")] = []


class BackupPolicy(Model):
    """Snapshots of etcd. Each control-plane node keeps one of its own."""

    every: Annotated[str, Doc("How often to take one, such as 6h; by default only on request.")] = ""
    keep: Annotated[int, Doc("How many scheduled ones to keep.", minimum=1, maximum=200)] = 7
    directory: Annotated[str, Doc("Where, on the nodes.", pattern="^/[-A-Za-z0-9_./]+$")] = (
        "/var/lib/muster-backups"
    )


class Membership(Model):
    """How the finished cluster joins the hub."""

    server: Annotated[str, Doc("The hub's https URL as the nodes see it; by default as the hub does.")] = ""
    labels: Annotated[dict[str, str], Doc("The labels that its ManagedCluster starts with.")] = {}
    agent_image: Annotated[
        str, Doc("Run the agent in the cluster from this image, instead of as a unit.")
    ] = ""


class KubeadmSpec(Model):
    """The cluster that is wanted."""

    version: Annotated[str, Doc("Of Kubernetes. Raising it upgrades the cluster.", pattern=VERSION)]
    control_plane: Annotated[list[NodeName], Doc("One, three or five FleetNodes.", minItems=1, maxItems=5)]
    workers: Annotated[list[NodeName], Doc("More FleetNodes.", maxItems=250)] = []
    control_plane_endpoint: Annotated[
        str, Doc("HOST[:PORT] of your load balancer. Without it, each node runs a proxy on its loopback.")
    ] = ""
    network: Annotated[Network, Doc(default={})] = field(default_factory=Network)
    mirror: Annotated[
        str, Doc("HOST[:PORT][/PATH] that stands in for registry.k8s.io.", pattern=REGISTRY)
    ] = ""
    mirror_plain_http: Annotated[bool, Doc("The mirror has no TLS.")] = field(
        default=False, name="mirrorPlainHTTP"
    )
    image_repository: Annotated[str, Doc("kubeadm's; by default the mirror.", pattern=REGISTRY)] = ""
    packages: Packages = field(default_factory=Packages)
    kubeadm: Overrides = field(default_factory=Overrides)
    backup: Annotated[BackupPolicy, Doc(default={})] = field(default_factory=BackupPolicy)
    hub: Membership = field(default_factory=Membership)
    force_drain: Annotated[bool, Doc("Drains also delete pods that no controller would make again.")] = False
    health_timeout_seconds: Annotated[
        int, Doc("How long a drain may take, and the cluster to turn healthy.", minimum=10, maximum=7200)
    ] = 600


class Member(Model):
    """A node that the hub has begun to change, and has not yet cleaned."""

    name: Annotated[str, Doc("The FleetNode.")]
    address: Annotated[str, Doc("Its address in the cluster.")]
    phase: Annotated[
        Literal["Joining", "Joined", "Leaving", "Left"], Doc("Left is out of the cluster, but not cleaned.")
    ]
    control_plane: Annotated[bool, Doc("Whether it runs the control plane.")] = False
    pod_cidr: Annotated[str, Doc("Its pods' range, on the bridge network.")] = field(
        default="", name="podCIDR"
    )
    settings: Annotated[str, Doc("A digest of the routes, backends and mirror that it was last given.")] = ""
    certificates_expire: Annotated[Time | None, Doc("When the first of its certificates does.")] = None


class Built(Model):
    """What is on the machines."""

    version: Annotated[str, Doc("Of Kubernetes; empty until the cluster is built.")] = ""
    moving_to: Annotated[str, Doc("The version of an unfinished creation or upgrade.")] = ""
    members: Annotated[list[Member], Doc("Its nodes.")] = []
    fixed: Annotated[dict[str, str], Doc("Digests of the fields that cannot change.")] = {}
    configuration: Annotated[str, Doc("A digest of what kubeadm was last told.")] = ""
    agent_image: Annotated[str, Doc("The image that its agent was last started from, if any.")] = ""


class Snapshot(Model):
    """One node's file of a backup."""

    node: Annotated[str, Doc("Where it is.")]
    path: Annotated[str, Doc("The file.")]
    sha256: Annotated[str, Doc("Its checksum.")]
    size: Annotated[Int64, Doc("Its size in bytes.")]


class Backup(Model):
    """The state of the cluster's etcd at one time."""

    name: Annotated[str, Doc("Unique in the cluster.")]
    time: Annotated[Time, Doc("When it was taken.")]
    version: Annotated[str, Doc("Of Kubernetes, at the time.")]
    snapshots: Annotated[list[Snapshot], Doc("Any one of them is enough.")]
    scheduled: Annotated[bool, Doc("It is deleted when enough newer ones exist.")] = False


class Answer(Model):
    """What became of a request."""

    request: Annotated[str, Doc("The annotation's value.")]
    operation: Annotated[str, Doc("The operation that carries it out.")] = ""
    refusal: Annotated[str, Doc("Or why none does.")] = ""


class KubeadmStatus(Model):
    """What the hub has done. It holds the only record of which machines to clean."""

    id: Annotated[str, Doc("By which the nodes know the cluster.")] = ""
    conditions: Conditions = []
    built: Built = field(default_factory=Built)
    sequence: Annotated[int, Doc("How many operations have been made.")] = 0
    operation: Annotated[str, Doc("The last of them.")] = ""
    settled: Annotated[str, Doc("Which run of it has had its outcome recorded here, if any has.")] = ""
    planned_generation: Annotated[Int64, Doc("The generation that the last change was planned for.")] = 0
    failure: Annotated[str, Doc("Why the last change failed. No other is made until someone asks.")] = ""
    restoring: Annotated[bool, Doc("A restore has stopped etcd and not succeeded, so backups pause.")] = False
    answers: Annotated[dict[str, Answer], Doc("To the last request of each type.")] = {}
    backups: Annotated[list[Backup], Doc("Oldest first.")] = []
    not_before: Annotated[dict[str, Time], Doc("When the hub may next begin each chore by itself.")] = {}
    catch_ups: Annotated[int, Doc("Attempts in a row to bring absent nodes up to date.")] = 0
    agent_key: Annotated[str, Doc("The fingerprint of the key whose request to join will be approved.")] = ""


class KubeadmCluster(Object):
    """A cluster that the hub builds with kubeadm. Deleting it wipes the cluster from its nodes."""

    spec: KubeadmSpec
    status: KubeadmStatus = field(default_factory=KubeadmStatus)

    @property
    def id(self) -> str:
        """Not the UID itself, which a hub that is restored from a backup gives anew."""
        return self.status.id or self.metadata.uid

    @property
    def version(self) -> str:
        return self.spec.version.removeprefix("v")

    def request(self, type: RequestType) -> str:
        """The value of that request, if it has no answer yet."""
        value, answer = (
            self.metadata.annotations.get(REQUEST_PREFIX + type, ""),
            self.status.answers.get(type),
        )
        return "" if answer and answer.request == value else value


KUBEADM_CLUSTERS = Resource(GROUP, "v1alpha1", "kubeadmclusters", "KubeadmCluster", KubeadmCluster, False)


def kubeconfig_secret(cluster: str) -> str:
    return f"{cluster}.kubeconfig"


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.removeprefix("v").split(".")))
