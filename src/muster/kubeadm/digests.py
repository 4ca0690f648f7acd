"""The digests in a KubeadmCluster's status, by which the hub detects changes. They are a stored format."""

import hashlib

import msgspec

from muster.api.kubeadm import KubeadmSpec
from muster.api.kubeadm_steps import ClusterDescription


def _digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:12]


def immutable_digests(spec: KubeadmSpec) -> dict[str, str]:
    fields = {
        "network": spec.network,
        "controlPlaneEndpoint": spec.control_plane_endpoint,
        "kubeadm.kubeletConfiguration": spec.kubeadm.kubelet_configuration,
        "kubeadm.kubeProxyConfiguration": spec.kubeadm.kube_proxy_configuration,
        "hub.agentImage": bool(spec.hub.agent_image),
    }
    return {name: _digest(value) for name, value in fields.items()}


def settings_digest(description: ClusterDescription) -> str:
    """Covers what is sent to a node again when it changes. With a custom CNI, that excludes the workers."""
    routed = not description.network.manifests_secret
    peers = sorted(
        (peer for peer in description.peers if routed or peer.control_plane), key=lambda peer: peer.name
    )
    return _digest(
        peers, description.mirror, description.mirror_plain_http, configuration_digest(description)
    )


def configuration_digest(description: ClusterDescription) -> str:
    return _digest(description.repository, description.kubeadm)
