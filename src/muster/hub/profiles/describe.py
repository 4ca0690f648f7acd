"""Pure: whether a namespace gets a cluster's profile, and what the profile says."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.api.cluster import AVAILABLE, CLUSTER_LABEL, JOINED, SET_LABEL, ManagedCluster, ManagedClusterSet
from muster.api.conditions import find, merged
from muster.api.inventory import ProfileStatus, Property
from muster.api.meta import Condition
from muster.kube.selectors import SelectorError, set_matcher

MANAGER_LABEL = "x-k8s.io/cluster-manager"
MANAGER = "open-cluster-management"
_COPIED = {AVAILABLE: "ControlPlaneHealthy", JOINED: "Joined"}


def is_wanted(cluster: ManagedCluster | None, bound: Iterable[ManagedClusterSet]) -> bool | None:
    """None if an invalid selector leaves it open."""
    if cluster is None or cluster.deleting:
        return False
    verdict: bool | None = False
    for each in bound:
        try:
            if set_matcher(each)(cluster.metadata.labels):
                return True
        except SelectorError:
            verdict = None
    return verdict


def labels(cluster: ManagedCluster) -> dict[str, str]:
    return {
        MANAGER_LABEL: MANAGER,
        CLUSTER_LABEL: cluster.name,
        "multicluster.x-k8s.io/clusterset": cluster.metadata.labels.get(SET_LABEL, ""),
    }


def status(cluster: ManagedCluster, old: ProfileStatus) -> ProfileStatus:
    """Other programs add the ways to get access, and conditions of their own. Those stay."""
    copies = [
        Condition(type, found.status, found.reason, found.message)
        for source, type in _COPIED.items()
        if (found := find(cluster.status.conditions, source))
    ]
    return replace(
        old,
        conditions=merged(old.conditions, *copies),
        version=cluster.status.version,
        properties=[Property(x.name, x.value) for x in cluster.status.cluster_claims if x.name and x.value],
    )
