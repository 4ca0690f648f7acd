"""Maintains a ClusterProfile for each cluster in every namespace to which one of its sets is bound.

Watches clusters, sets, bindings and profiles. The key is the profile's: NAMESPACE/CLUSTER.
"""

from collections.abc import Iterable

from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedCluster
from muster.api.inventory import PROFILES, ClusterProfile, ProfileStatus
from muster.api.meta import Json, object_key, split_key
from muster.api.reasons import cluster as reasons
from muster.hub.profiles import desired_state
from muster.hub.profiles.desired_state import MANAGER, MANAGER_LABEL
from muster.kube.absence import find_strictly
from muster.kube.errors import Conflict, Forbidden
from muster.kube.patch import difference
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

EVENT_SOURCE = "profile-controller"
RECHECK_SECONDS = 2
NAME_TAKEN_RECHECK_SECONDS = 300  # Another manager's profile may not be watched, so poll for its deletion.


class ProfileController(Controller):
    name = "profiles"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._events = hub.client, hub.events
        self._clusters, bindings = hub.informers.of(CLUSTERS), hub.informers.of(SET_BINDINGS)
        self._bindings = bindings.by_namespace()
        by_set = bindings.index("spec.clusterSet", lambda binding: [binding.spec.cluster_set])
        self._profiles = self.watch(hub.informers.of(PROFILES, label=MANAGER_LABEL))
        self.watch(
            self._clusters,
            lambda cluster: {object_key(cluster.name, binding.metadata.namespace) for binding in bindings},
            when=_profile_inputs,
        )
        self.watch(
            bindings,
            lambda binding: self._keys_in([binding.metadata.namespace]),
            when=lambda binding: binding.spec,
        )
        self._sets = self.watch(
            hub.informers.of(SETS),
            lambda cluster_set: self._keys_in(
                binding.metadata.namespace for binding in by_set[cluster_set.name]
            ),
            when=lambda cluster_set: cluster_set.spec.cluster_selector,
        )

    async def reconcile(self, key: str) -> float | None:
        name, namespace = split_key(key)
        cluster, profile = self._clusters.get(name), self._profiles.get(key)
        bound_sets = filter(
            None, (self._sets.get(binding.spec.cluster_set) for binding in self._bindings[namespace])
        )
        wanted = desired_state.is_wanted(cluster, bound_sets)
        if cluster is not None and (wanted or (wanted is None and profile is not None)):
            return await self._ensure_profile(cluster, namespace, profile)
        if profile is None or profile.deleting or profile.metadata.labels[MANAGER_LABEL] != MANAGER:
            return None
        if await self._is_wanted_uncached(name, namespace) is not False:
            return RECHECK_SECONDS  # A cache is stale.
        await self._profiles.delete(profile, unchanged=True)
        return None

    async def _ensure_profile(
        self, cluster: ManagedCluster, namespace: str, profile: ClusterProfile | None
    ) -> float | None:
        labels = desired_state.labels(cluster)
        if profile is None:
            spec = {"displayName": cluster.name, "clusterManager": {"name": MANAGER}}
            try:
                profile = await self._profiles.create(
                    PROFILES.body(cluster.name, namespace, {"labels": labels}, spec=spec)
                )
            except Conflict:  # It has lost its label, or belongs to another manager.
                profile = await self._client.get(PROFILES, cluster.name, namespace)
            except Forbidden as error:
                if error.caused_by("NamespaceTerminating"):
                    return None
                raise
        if (owner := profile.spec.cluster_manager.name) != MANAGER:
            message = (
                f"The cluster {cluster.name} has no profile here, since {owner} manages one of that name"
            )
            self._events.record(
                EVENT_SOURCE, PROFILES, profile, reasons.EVENT_PROFILE_NAME_TAKEN, message, warning=True
            )
            return NAME_TAKEN_RECHECK_SECONDS
        if not profile.deleting:
            old: Json = {"metadata": {"labels": profile.metadata.labels}, "spec": {}}
            new: Json = {"metadata": {"labels": profile.metadata.labels | labels}, "spec": {}}
            if profile.spec.display_name != cluster.name:
                new["spec"]["displayName"] = cluster.name
            profile = await self._profiles.update(profile, difference(old, new))
            before = profile.status or ProfileStatus()
            if patch := difference(before, desired_state.status(cluster, before)):
                await self._profiles.update(profile, {"status": patch}, "status")
        return None

    async def _is_wanted_uncached(self, name: str, namespace: str) -> bool | None:
        bindings = await self._client.list(SET_BINDINGS, namespace)
        bound_sets = [
            await find_strictly(self._client, SETS, binding.spec.cluster_set) for binding in bindings
        ]
        return desired_state.is_wanted(
            await find_strictly(self._client, CLUSTERS, name), filter(None, bound_sets)
        )

    def _keys_in(self, namespaces: Iterable[str]) -> list[str]:
        return [object_key(cluster.name, namespace) for namespace in namespaces for cluster in self._clusters]


def _profile_inputs(cluster: ManagedCluster) -> object:
    status = cluster.status
    return cluster.metadata.labels, cluster.deleting, status.conditions, status.version, status.cluster_claims
