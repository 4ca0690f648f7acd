"""Pure: why a cluster cannot be built or changed as it is described, as far as the hub can tell."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network

import msgspec

from muster.api.cluster import check_cluster_name
from muster.api.kubeadm import REGISTRY, KubeadmCluster, KubeadmSpec, Member, version_numbers
from muster.api.meta import LabelSelector
from muster.api.node import CLUSTER_LABEL, FleetNode
from muster.api.times import duration
from muster.errors import MusterError
from muster.install.pods import check_image
from muster.kube.kubeconfig import is_http_url
from muster.kube.selectors import matcher

OLDEST = (1, 31)  # The first whose kubeadm reads v1beta4.
MIN_BACKUP_SECONDS = 60
NODE_PREFIX = 24
_OURS = ("etcd.external", "etcd.local.dataDir", "certificatesDir")

FindNode = Callable[[str], FleetNode | None]


class Blocked(MusterError):
    """Nothing is done until the spec, or one of the nodes, changes."""


def refuse(problems: Sequence[str]) -> None:
    if problems:
        raise Blocked("; ".join(problems[:5]) + (f"; and {len(problems) - 5} more" if problems[5:] else ""))


def digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:12]


def fixed_fields(spec: KubeadmSpec) -> dict[str, str]:
    fields = {
        "network": spec.network,
        "controlPlaneEndpoint": spec.control_plane_endpoint,
        "kubeadm.kubeletConfiguration": spec.kubeadm.kubelet_configuration,
        "kubeadm.kubeProxyConfiguration": spec.kubeadm.kube_proxy_configuration,
        "hub.agentImage": bool(spec.hub.agent_image),
    }
    return {name: digest(value) for name, value in fields.items()}


def spec_problems(cluster: KubeadmCluster) -> Iterator[str]:
    spec = cluster.spec
    try:
        check_cluster_name(cluster.name)
        matcher(LabelSelector(spec.hub.labels))
        if spec.hub.agent_image:
            check_image(spec.hub.agent_image)
        if spec.backup.every and duration(spec.backup.every) < MIN_BACKUP_SECONDS:
            yield "backups can be no closer than 1m"
    except MusterError as error:
        yield str(error)
    if version_numbers(cluster.version) < OLDEST:
        yield f"Kubernetes {cluster.version} is too old: choose 1.{OLDEST[1]} or later"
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
        if not re.fullmatch(REGISTRY, value):
            yield f"the {name} {value!r} is not HOST[:PORT][/PATH]; leave out any scheme"
    if spec.packages.bundle.startswith("http:") and not spec.packages.sha256:
        yield "a bundle that comes over plain HTTP needs its checksum"
    downloads = {key: url for key, url in msgspec.to_builtins(spec.packages.downloads).items() if url}
    for name, url in (downloads | {"the bundle": spec.packages.bundle}).items():
        if re.match(r"\w+://[^/]*@", url):
            yield f"the URL of {name} holds a password, which every reader of operations would see"
        elif name in downloads and not re.match("https?://", url):
            yield f"the download address of {name} is no http or https URL"
    for path in _OURS:
        found: object = spec.kubeadm.cluster_configuration
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if found:
            yield f"kubeadm.clusterConfiguration cannot set {path}: backups, restores and resets rely on it"
    yield from _network_problems(spec)


def change_problems(cluster: KubeadmCluster) -> Iterator[str]:
    """For a cluster that is built."""
    spec, built = cluster.spec, cluster.status.built
    for name, value in fixed_fields(spec).items():
        if built.fixed.get(name, value) != value:
            yield f"{name} cannot change once the cluster is built: put it back"
    have, want = version_numbers(built.version), version_numbers(cluster.version)
    begun = version_numbers(built.moving_to or built.version)
    if want < have:
        yield f"it runs {built.version}, and cannot go back to {cluster.version}"
    elif built.moving_to and (want < begun or want[1] != begun[1]):
        yield f"the upgrade to {built.moving_to} has begun, and must be finished first"
    elif want[1] > have[1] + 1:
        yield f"an upgrade goes one minor version at a time: from {built.version} to 1.{have[1] + 1} first"
    for member in built.members:
        wanted = member.name in spec.control_plane or member.name in spec.workers
        if wanted and member.phase != "Left" and member.control_plane != (member.name in spec.control_plane):
            yield f"{member.name} cannot change its role: remove it, then add it again"


def node_problems(cluster: KubeadmCluster, joining: Sequence[str], find: FindNode) -> Iterator[str]:
    """Of the nodes that are to join."""
    others = [
        each for each in cluster.status.built.members if each.name not in joining and each.phase != "Left"
    ]
    taken = {each.address: each.name for each in others}
    taken |= {node.status.host.machine_id: node.name for each in others if (node := find(each.name))}
    ranges = [
        IPv4Network(each) for each in (cluster.spec.network.pod_cidr, cluster.spec.network.service_cidr)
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
        elif inside := [each for each in ranges if IPv4Address(host.node_ip) in each]:
            yield f"{name}'s address {host.node_ip} lies in the cluster's range {inside[0]}: choose another range"
        else:
            for what, value in (("address", host.node_ip), ("/etc/machine-id", host.machine_id)):
                if value and taken.setdefault(value, name) != name:
                    yield f"{name} has the same {what} as {taken[value]}"


def absent(members: Sequence[Member], find: FindNode) -> list[str]:
    return [each.name for each in members if not ((node := find(each.name)) and node.ready)]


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
