"""The copy of a ManagedCluster that the hub keeps in the namespace of a cluster with the token driver.

RBAC can let a user read one cluster-scoped object only through a ClusterRoleBinding of its own, and the API server
walks all of those for every request. So such an agent reads this copy, and writes its status to the original.
"""

import msgspec

from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.api.meta import Document, Json, Object, Resource
from muster.kube.client import Client
from muster.kube.errors import Unreadable
from muster.pki.identity import Identity

NAME = "managed-cluster"
MIRRORS = Resource("", "v1", "configmaps", "ConfigMap", Document)
_KEY = "v1.json"
_SOURCE = "fleet.muster.dev/copy-of"  # Annotation: the original's UID and resourceVersion.


def manifest(cluster: ManagedCluster) -> Json:
    metadata = {"annotations": {_SOURCE: _source(cluster)}}
    return MIRRORS.body(NAME, cluster.name, metadata, data={_KEY: msgspec.json.encode(cluster).decode()})


def is_mirror(config_map: Object) -> bool:
    return _SOURCE in config_map.metadata.annotations


def is_current(mirror: Object | None, cluster: ManagedCluster) -> bool:
    return mirror is not None and mirror.metadata.annotations.get(_SOURCE) == _source(cluster)


def decode(mirror: Document) -> ManagedCluster:
    try:
        return CLUSTERS.decode(mirror.json().get("data", {}).get(_KEY, "").encode())
    except msgspec.DecodeError as error:
        raise Unreadable(f"cannot read the ConfigMap {mirror.key}: {error}") from None


async def find_own_cluster(hub: Client, identity: Identity) -> ManagedCluster | None:
    """Reads the ManagedCluster in the way that its agent's credential may."""
    if identity.driver == "csr":
        return await hub.find(CLUSTERS, identity.cluster_name)
    mirror = await hub.find(MIRRORS, NAME, identity.cluster_name)
    return decode(mirror) if mirror else None


def _source(cluster: ManagedCluster) -> str:
    return f"{cluster.metadata.uid}/{cluster.metadata.resource_version}"
