"""Computes the finalizers, labels, taints and managed namespaces that the hub maintains on a ManagedCluster."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.api import cluster as names
from muster.api.addon import ManagedClusterAddOn
from muster.api.cluster import ManagedCluster, ManagedClusterSet, ManagedNamespace, Taint
from muster.api.conditions import find
from muster.api.meta import Json
from muster.kube.patch import difference
from muster.kube.selectors import SelectorError, set_matcher

ADDON_LABEL_PREFIX = "feature.open-cluster-management.io/addon-"
_ADDON_STATES = {"True": "available", "False": "unhealthy"}


def cluster_patch(cluster: ManagedCluster, addons: Iterable[ManagedClusterAddOn] | None, now: str) -> Json:
    """One patch for finalizers, labels and taints, since a new cluster needs them all. Empty if nothing differs."""
    meta = cluster.metadata
    finalizers = [
        names.RESOURCE_FINALIZER,
        *([names.ACCESS_FINALIZER] if cluster.spec.hub_accepts_client else []),
    ]
    metadata = replace(
        meta, labels=labels(cluster, addons), finalizers=list(dict.fromkeys([*meta.finalizers, *finalizers]))
    )
    spec = replace(cluster.spec, taints=taints(cluster, now))
    parts = {"metadata": difference(meta, metadata), "spec": difference(cluster.spec, spec)}
    return {name: patch for name, patch in parts.items() if patch}


def labels(cluster: ManagedCluster, addons: Iterable[ManagedClusterAddOn] | None) -> dict[str, str]:
    """The cluster's labels. `addons` is None until their cache has synced, and their labels are then kept."""
    wanted = dict(cluster.metadata.labels)
    wanted[names.SET_LABEL] = wanted.get(names.SET_LABEL) or "default"
    if addons is None or find(cluster.status.conditions, names.AVAILABLE) is None:
        return wanted
    wanted = {key: value for key, value in wanted.items() if not key.startswith(ADDON_LABEL_PREFIX)}
    for addon in addons:
        # A label name over 63 characters would fail the whole patch.
        if not addon.deleting and len(f"addon-{addon.name}") <= 63:
            available = find(addon.status.conditions, "Available")
            wanted[ADDON_LABEL_PREFIX + addon.name] = _ADDON_STATES.get(
                available.status if available else "", "unreachable"
            )
    return wanted


def taints(cluster: ManagedCluster, now: str) -> list[Taint]:
    available = find(cluster.status.conditions, names.AVAILABLE)
    wanted_key = {"True": None, "False": names.UNAVAILABLE_TAINT}.get(
        available.status if available else "", names.UNREACHABLE_TAINT
    )

    def is_built_in(taint: Taint) -> bool:
        ours = taint.key in (names.UNREACHABLE_TAINT, names.UNAVAILABLE_TAINT)
        return ours and taint.effect == "NoSelect" and not taint.value

    kept = [taint for taint in cluster.spec.taints if not is_built_in(taint) or taint.key == wanted_key]
    if wanted_key and not any(map(is_built_in, kept)):
        kept.append(Taint(wanted_key, "NoSelect"))
    return [taint if taint.time_added else replace(taint, time_added=now) for taint in kept]


def managed_namespaces(cluster: ManagedCluster, sets: Iterable[ManagedClusterSet]) -> list[ManagedNamespace]:
    """The namespaces that the cluster's sets require. Entries keep the conditions that the agent gave them."""
    current = {(entry.cluster_set, entry.name): entry for entry in cluster.status.managed_namespaces}
    wanted = set()
    for cluster_set in sets:
        namespaces = cluster_set.spec.managed_namespaces
        if namespaces and not cluster_set.deleting:
            try:
                if set_matcher(cluster_set)(cluster.metadata.labels):
                    wanted |= {(cluster_set.name, namespace.name) for namespace in namespaces}
            except SelectorError:  # The set's status reports it. Until it is fixed, its entries stay.
                wanted |= {key for key in current if key[0] == cluster_set.name}
    return [current.get(key) or ManagedNamespace(*key) for key in sorted(wanted)]
