"""Pure: the finalizers, labels, taints and managed namespaces that the hub keeps on a ManagedCluster."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster.api import cluster as names
from muster.api.addon import ManagedClusterAddOn
from muster.api.cluster import ManagedCluster, ManagedClusterSet, ManagedNamespace, Taint
from muster.api.conditions import find
from muster.api.meta import Json
from muster.kube.patch import difference
from muster.kube.selectors import SelectorError, set_matcher

ADDON_PREFIX = "feature.open-cluster-management.io/addon-"
_ADDON_STATES = {"True": "available", "False": "unhealthy"}


def marks_patch(cluster: ManagedCluster, addons: Iterable[ManagedClusterAddOn] | None, now: str) -> Json:
    """One patch for all of them, since a new cluster needs them all. It is empty if nothing differs."""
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
    """While the add-ons are unknown, their labels stay as they are."""
    wanted = dict(cluster.metadata.labels)
    wanted[names.SET_LABEL] = wanted.get(names.SET_LABEL) or "default"
    if addons is None or find(cluster.status.conditions, names.AVAILABLE) is None:
        return wanted
    wanted = {key: value for key, value in wanted.items() if not key.startswith(ADDON_PREFIX)}
    for addon in addons:
        if (
            not addon.deleting and len(f"addon-{addon.name}") <= 63
        ):  # A longer key would fail the whole patch.
            available = find(addon.status.conditions, "Available")
            wanted[ADDON_PREFIX + addon.name] = _ADDON_STATES.get(
                available.status if available else "", "unreachable"
            )
    return wanted


def taints(cluster: ManagedCluster, now: str) -> list[Taint]:
    available = find(cluster.status.conditions, names.AVAILABLE)
    due = {"True": None, "False": names.UNAVAILABLE_TAINT}.get(
        available.status if available else "", names.UNREACHABLE_TAINT
    )

    def built_in(taint: Taint) -> bool:
        ours = taint.key in (names.UNREACHABLE_TAINT, names.UNAVAILABLE_TAINT)
        return ours and taint.effect == "NoSelect" and not taint.value

    kept = [taint for taint in cluster.spec.taints if not built_in(taint) or taint.key == due]
    if due and not any(map(built_in, kept)):
        kept.append(Taint(due, "NoSelect"))
    return [taint if taint.time_added else replace(taint, time_added=now) for taint in kept]


def managed_namespaces(cluster: ManagedCluster, sets: Iterable[ManagedClusterSet]) -> list[ManagedNamespace]:
    """Entries keep the conditions that the agent gave them."""
    listed = {(each.cluster_set, each.name): each for each in cluster.status.managed_namespaces}
    wanted = set()
    for each in sets:
        if each.spec.managed_namespaces and not each.deleting:
            try:
                if set_matcher(each)(cluster.metadata.labels):
                    wanted |= {(each.name, namespace.name) for namespace in each.spec.managed_namespaces}
            except SelectorError:  # The set reports its own mistake. Until it is mended, nothing changes.
                wanted |= {key for key in listed if key[0] == each.name}
    return [listed.get(key) or ManagedNamespace(*key) for key in sorted(wanted)]
