"""The parameters of the kubeadm actions: what the hub writes in a step, and a node reads."""

from msgspec import field

from muster.api.kubeadm import KubeadmOverrides, Network, Packages, Snapshot
from muster.api.meta import Model


class Peer(Model):
    name: str
    address: str
    control_plane: bool = False
    pod_cidr: str = ""


class ClusterDescription(Model):
    """The cluster as its nodes know it. They store the latest one, so most steps need not carry it."""

    name: str
    version: str
    peers: list[Peer]
    repository: str
    mirror: str = ""
    mirror_plain_http: bool = False
    endpoint: str = ""
    network: Network = field(default_factory=Network)
    kubeadm: KubeadmOverrides = field(default_factory=KubeadmOverrides)


class StepParameters(Model, kw_only=True):
    """What every step carries: the cluster's ID, since a node acts only for the cluster that it belongs to."""

    cluster: str


class ConfigureParameters(StepParameters):
    description: ClusterDescription


class PrepareParameters(ConfigureParameters):
    packages: Packages
    hub_server: str = ""


class InitParameters(StepParameters):
    schedulable: bool = False


class InviteParameters(StepParameters):
    control_plane: bool = False


class JoinParameters(InitParameters):
    token: str = ""
    ca_hash: str = ""
    certificate_key: str = ""


class ApplyParameters(StepParameters):
    manifests: str = ""


class NodesParameters(StepParameters):
    nodes: list[str]
    force: bool = False
    seconds: int = 600


class CheckParameters(NodesParameters):
    version: str = ""  # The version that their kubelets must report.
    # Also check etcd's members, every API server, kube-proxy and DNS.
    check_components: bool = field(default=False, name="whole")
    # A restored etcd reports nodes as Ready, so each kubelet must be seen to renew its lease.
    require_heartbeat: bool = field(default=False, name="fresh")
    token: str = ""  # A bootstrap token to revoke once the check passes.


class StageParameters(StepParameters):
    version: str
    packages: Packages


class UpgradeParameters(StepParameters):
    version: str
    first: bool = False


class SaveParameters(StepParameters):
    directory: str
    name: str


class PruneParameters(StepParameters):
    snapshots: list[Snapshot]


class RestoreParameters(StepParameters):
    operation: str
    snapshots: list[Snapshot] = []
    seed: str = ""  # The node whose snapshot is used.
    transfer: str = ""  # How to get the backup from its store, for a node without a good snapshot.


class UploadParameters(SaveParameters):
    transfer: str = ""


class RecoverParameters(InitParameters, kw_only=True):
    operation: str
    backup: str
    lost: list[Peer] = []  # The earlier control-plane nodes.
    transfer: str = ""


class LabelParameters(StepParameters):
    labels: dict[str, dict[str, str | None]]  # By node. None removes one.


class AgentParameters(StepParameters):
    """Has one of two: a bootstrap kubeconfig for the systemd unit, or manifests of the operator and Klusterlet."""

    bootstrap: str = ""
    manifests: str = ""
