"""Computes whether a namespace gets a cluster's profile, and the profile's labels and status."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.api.cluster import AVAILABLE, CLUSTER_LABEL, JOINED, SET_LABEL, ManagedCluster, ManagedClusterSet
from muster.api.conditions import find, merged
from muster.api.inventory import ProfileProperty, ProfileStatus
from muster.api.meta import Condition
from muster.kube.selectors import SelectorError, set_matcher

MANAGER_LABEL = "x-k8s.io/cluster-manager"
MANAGER = "open-cluster-management"
_COPIED_CONDITIONS = {AVAILABLE: "ControlPlaneHealthy", JOINED: "Joined"}


def is_wanted(cluster: ManagedCluster | None, bound_sets: Iterable[ManagedClusterSet]) -> bool | None:
    """Whether any of the sets selects the cluster. None if an invalid selector makes that unknown."""
    if cluster is None or cluster.deleting:
        return False
    wanted: bool | None = False
    for cluster_set in bound_sets:
        try:
            if set_matcher(cluster_set)(cluster.metadata.labels):
                return True
        except SelectorError:
            wanted = None
    return wanted


def labels(cluster: ManagedCluster) -> dict[str, str]:
    return {
        MANAGER_LABEL: MANAGER,
        CLUSTER_LABEL: cluster.name,
        "multicluster.x-k8s.io/clusterset": cluster.metadata.labels.get(SET_LABEL, ""),
    }


def status(cluster: ManagedCluster, old: ProfileStatus) -> ProfileStatus:
    """The profile's status. Access providers and conditions that other programs have added are kept."""
    copies = [
        Condition(type, found.status, found.reason, found.message)
        for source, type in _COPIED_CONDITIONS.items()
        if (found := find(cluster.status.conditions, source))
    ]
    return replace(
        old,
        conditions=merged(old.conditions, *copies),
        version=cluster.status.version,
        properties=[
            ProfileProperty(claim.name, claim.value)
            for claim in cluster.status.cluster_claims
            if claim.name and claim.value
        ],
    )
