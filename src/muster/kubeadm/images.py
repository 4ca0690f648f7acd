"""Pure: the names of images that differ from what kubeadm would ask for."""

import re

from muster.api.meta import Json

_FIRST_WITH_ETCDUTL = "3.6.5-0"


def with_mirrored_dns(cluster_configuration: Json, mirror: str) -> Json:
    """Upstream has CoreDNS in a folder of its own, which kubeadm leaves out for any other repository."""
    dns = {"imageRepository": f"{mirror}/coredns"} | (cluster_configuration.get("dns") or {})
    return cluster_configuration | {"dns": dns}


def etcd_version(image: str) -> tuple[int, ...]:
    found = re.search(r":v?(\d+)\.(\d+)\.(\d+)[^/]*$", image)
    return tuple(map(int, found.groups())) if found else (3, 6, 0)


def etcd_restore_image(image: str) -> str:
    """An image that can restore this etcd's snapshots. Kubernetes' first images of 3.6 lack etcdutl."""
    return re.sub(r"(?<=/etcd:)3\.6\.[0-4]-\d+$", _FIRST_WITH_ETCDUTL, image)
