"""Pure: finds what prevents a cluster from being built or changed, as far as the hub can tell."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network

import msgspec

from muster.api import cluster as cluster_api
from muster.api import conditions
from muster.api.cluster import ManagedCluster, check_cluster_name
from muster.api.kubeadm import (
    ID_LABEL,
    REGISTRY_PATTERN,
    KubeadmCluster,
    KubeadmSpec,
    Member,
    version_numbers,
)
from muster.api.meta import LabelSelector
from muster.api.node import CLUSTER_LABEL, FleetNode
from muster.errors import MusterError
from muster.install.pods import check_image
from muster.kube.kubeconfig import is_http_url
from muster.kube.selectors import matcher
from muster.kubeadm.backup_schedule import backup_period
from muster.kubeadm.digests import immutable_digests
from muster.text import listed

MIN_VERSION = (1, 31)  # The first whose kubeadm reads v1beta4.
NODE_PREFIX = 24
_RESERVED_SETTINGS = ("etcd.external", "etcd.local.dataDir", "certificatesDir")

FindNode = Callable[[str], FleetNode | None]


class PlanBlocked(MusterError):
    """No operation can be planned until the spec or one of the nodes changes."""


def raise_if_any(problems: Sequence[str]) -> None:
    if problems:
        raise PlanBlocked(listed(problems, separator="; "))


def spec_problems(cluster: KubeadmCluster) -> Iterator[str]:
    spec = cluster.spec
    try:
        check_cluster_name(cluster.name)
        matcher(LabelSelector(spec.hub.labels))
        if spec.hub.agent_image:
            check_image(spec.hub.agent_image)
        if spec.backup.every:
            backup_period(spec.backup.every)
        for labels in spec.node_labels.values():
            matcher(LabelSelector(labels))
    except MusterError as error:
        yield str(error)
    if version_numbers(cluster.version) < MIN_VERSION:
        yield f"Kubernetes {cluster.version} is too old: choose 1.{MIN_VERSION[1]} or later"
    if len(spec.control_plane) not in (1, 3, 5):
        yield f"etcd needs 1, 3 or 5 control-plane nodes, not {len(spec.control_plane)}"
    for name, count in Counter([*spec.control_plane, *spec.workers]).items():
        if count > 1:
            yield f"{name} is named twice"
    endpoint = spec.control_plane_endpoint
    if endpoint and (not re.fullmatch(r"[-.\w]+(:\d+)?", endpoint) or not is_http_url(f"https://{endpoint}")):
        yield f"the control-plane endpoint {endpoint!r} is not HOST or HOST:PORT"
    if spec.hub.server and not (is_http_url(spec.hub.server) and spec.hub.server.startswith("https:")):
        yield "hub.server is not an https URL"
    for name, value in (("mirror", spec.mirror), ("image repository", spec.image_repository)):
        if not re.fullmatch(REGISTRY_PATTERN, value):
            yield f"the {name} {value!r} is not HOST[:PORT][/PATH]; leave out any scheme"
    if spec.packages.bundle.startswith("http:") and not spec.packages.sha256:
        yield "a bundle that comes over plain HTTP needs its checksum"
    downloads = {key: url for key, url in msgspec.to_builtins(spec.packages.downloads).items() if url}
    for name, url in (downloads | {"the bundle": spec.packages.bundle}).items():
        if re.match(r"\w+://[^/]*@", url):
            yield f"the URL of {name} contains a password, which every reader of operations would see"
        elif name in downloads and not re.match("https?://", url):
            yield f"the download address of {name} is not an http or https URL"
    for path in _RESERVED_SETTINGS:
        found: object = spec.kubeadm.cluster_configuration
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if found:
            yield f"kubeadm.clusterConfiguration cannot set {path}: backups, restores and resets rely on it"
    yield from _network_problems(spec)


def change_problems(cluster: KubeadmCluster) -> Iterator[str]:
    """Changes to the spec that are not allowed once the cluster is built."""
    spec, built = cluster.spec, cluster.status.built
    for name, value in immutable_digests(spec).items():
        if built.fixed.get(name, value) != value:
            yield f"{name} cannot change once the cluster is built: revert it"
    current, desired = version_numbers(built.version), version_numbers(cluster.version)
    in_progress = version_numbers(built.moving_to or built.version)
    if desired < current:
        yield f"it runs {built.version}, and cannot be downgraded to {cluster.version}"
    elif built.moving_to and (desired < in_progress or desired[1] != in_progress[1]):
        yield f"the upgrade to {built.moving_to} has started, and must be finished first"
    elif desired[1] > current[1] + 1:
        yield f"an upgrade goes one minor version at a time: from {built.version} to 1.{current[1] + 1} first"
    for member in built.members:
        wanted = member.name in spec.control_plane or member.name in spec.workers
        if wanted and member.phase != "Left" and member.control_plane != (member.name in spec.control_plane):
            yield f"{member.name} cannot change its role: remove it, then add it again"


def node_problems(cluster: KubeadmCluster, joining: Sequence[str], find: FindNode) -> Iterator[str]:
    """What prevents these nodes from joining."""
    others = [
        member
        for member in cluster.status.built.members
        if member.name not in joining and member.phase != "Left"
    ]
    taken = {member.address: member.name for member in others}
    taken |= {node.status.host.machine_id: node.name for member in others if (node := find(member.name))}
    ranges = [
        IPv4Network(cidr) for cidr in (cluster.spec.network.pod_cidr, cluster.spec.network.service_cidr)
    ]
    for name in joining:
        node = find(name)
        if node is None or node.deleting:
            yield f"there is no node {name}: `muster node list` shows those that have joined"
            continue
        host, owner = node.status.host, node.metadata.labels.get(CLUSTER_LABEL, cluster.name)
        if owner != cluster.name:
            yield f"{name} belongs to the cluster {owner}"
        elif not node.ready:
            yield f"{name} is not Ready: is its agent running?"
        elif not _is_address(host.node_ip):
            yield f"{name} reports no IPv4 address: set nodeIPDetect in its agent's config"
        elif overlapping := [network for network in ranges if IPv4Address(host.node_ip) in network]:
            yield f"{name}'s address {host.node_ip} lies in the cluster's range {overlapping[0]}: choose another range"
        else:
            for what, value in (("address", host.node_ip), ("/etc/machine-id", host.machine_id)):
                if value and taken.setdefault(value, name) != name:
                    yield f"{name} has the same {what} as {taken[value]}"


def is_name_taken(cluster: KubeadmCluster, managed: ManagedCluster | None) -> bool:
    """Whether the ManagedCluster of the same name is a different cluster.

    One that was never accepted does not count: it is only a request to join, such as this cluster's agent makes.
    """
    if managed is None or managed.metadata.labels.get(ID_LABEL) == cluster.id:
        return False
    joined = conditions.find(managed.status.conditions, cluster_api.JOINED)
    registered = cluster_api.AGENT_USER in managed.metadata.annotations or joined
    return bool(registered or managed.spec.hub_accepts_client or managed.deleting)


def not_ready(members: Sequence[Member], find: FindNode) -> list[str]:
    return [member.name for member in members if not ((node := find(member.name)) and node.ready)]


def _is_address(text: str) -> bool:
    try:
        return bool(IPv4Address(text))
    except ValueError:
        return False


def _network_problems(spec: KubeadmSpec) -> Iterator[str]:
    try:
        pods, services = IPv4Network(spec.network.pod_cidr), IPv4Network(spec.network.service_cidr)
    except ValueError as error:
        yield f"the pod and service ranges must be IPv4 networks such as 10.244.0.0/16: {error}"
        return
    if pods.overlaps(services):
        yield f"the pod range {pods} overlaps the service range {services}"
    if not 12 <= services.prefixlen <= 28:
        yield f"the service range {services} must be from /12 to /28"
    nodes = len(spec.control_plane) + len(spec.workers)
    if pods.num_addresses >> (32 - NODE_PREFIX) < nodes:
        yield f"the pod range {pods} is too small to give each of {nodes} nodes a /{NODE_PREFIX}"
