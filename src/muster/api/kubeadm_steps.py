"""The parameters of the kubeadm actions: what the hub writes in a step, and a node reads."""

from msgspec import field

from muster.api.kubeadm import Network, Overrides, Packages, Snapshot
from muster.api.meta import Model


class Peer(Model):
    name: str
    address: str
    control_plane: bool = False
    pod_cidr: str = ""


class Description(Model):
    """The whole cluster. Nodes keep the last one, so that most steps need not carry it."""

    name: str
    version: str
    peers: list[Peer]
    repository: str
    mirror: str = ""
    mirror_plain_http: bool = False
    endpoint: str = ""
    network: Network = field(default_factory=Network)
    kubeadm: Overrides = field(default_factory=Overrides)


class InCluster(Model, kw_only=True):
    """A node acts only for the cluster that holds it."""

    cluster: str


class Described(InCluster):
    description: Description


class Prepare(Described):
    packages: Packages
    hub_server: str = ""


class Init(InCluster):
    schedulable: bool = False


class Invite(InCluster):
    control_plane: bool = False


class Join(Init):
    token: str = ""
    ca_hash: str = ""
    certificate_key: str = ""


class Manifests(InCluster):
    manifests: str = ""


class Nodes(InCluster):
    nodes: list[str]
    force: bool = False
    seconds: int = 600


class Check(Nodes):
    version: str = ""  # That their kubelets must report.
    whole: bool = False  # Also etcd's members, every API server and DNS.
    fresh: bool = False  # A restored etcd says that nodes are Ready, so each must be heard from anew.
    token: str = ""  # To revoke.


class Stage(InCluster):
    version: str
    packages: Packages


class Upgrade(InCluster):
    version: str
    first: bool = False


class Save(InCluster):
    directory: str
    name: str


class Snapshots(InCluster):
    snapshots: list[Snapshot]


class Restore(InCluster):
    operation: str
    snapshots: list[Snapshot] = []
    seed: str = ""  # The node whose snapshot is used.


class Agent(InCluster):
    """It has one of the two: a kubeconfig for the unit, or the operator with its Klusterlet."""

    bootstrap: str = ""
    manifests: str = ""
