"""Creates a ManagedClusterAddOn on each cluster that its Placements select, and deletes it on the others.

A deletion requires that every Placement has been settled for a whole grace period. The API server must then
confirm that the install strategy and the decisions have not changed.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from muster import clock
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS, ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.errors import MusterError
from muster.hub.addons.cluster_annotations import copy_from_cluster
from muster.hub.addons.owners import owner_reference
from muster.hub.addons.rollout import PlacementRollout
from muster.hub.decisions import STABLE_SECONDS, SelectionReader
from muster.kube.absence import find_strictly
from muster.kube.errors import ApiError, Conflict
from muster.runtime import logs
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import placement_id

AddOnsByCluster = Mapping[str, ManagedClusterAddOn]


class AddOnInstaller:
    def __init__(self, hub: Manager, decisions: SelectionReader, grace_seconds: float) -> None:
        self._client, self._decisions, self._grace_seconds = hub.client, decisions, grace_seconds
        self._addons, self._clusters = hub.informers.of(ADDONS), hub.informers.of(CLUSTERS)
        self._managements = hub.informers.of(MANAGEMENT_ADDONS)
        # By add-on name, and then by the ManagedClusterAddOn's UID.
        self._deselected_since: dict[str, dict[str, float]] = {}

    def forget(self, name: str) -> None:
        self._deselected_since.pop(name, None)

    def accepted_cluster(self, name: str) -> ManagedCluster | None:
        cluster = self._clusters.get(name)
        return cluster if cluster and cluster.takes_work else None

    async def install(
        self,
        management: ClusterManagementAddOn,
        rollouts: Sequence[PlacementRollout],
        installed: AddOnsByCluster,
    ) -> None:
        current = [rollout for rollout in rollouts if rollout.selection.current]
        selected = {name for rollout in current for name in rollout.selection.clusters}

        async def create(name: str) -> None:
            if not (cluster := self.accepted_cluster(name)) or not self._is_current(management):
                return
            selecting = (rollout.placement for rollout in current if name in rollout.selection.clusters)
            if not any(self._decisions.is_bound(name, placement.namespace) for placement in selecting):
                return
            annotations, namespace = copy_from_cluster(cluster, {})
            metadata = {"annotations": annotations, "ownerReferences": [owner_reference(management)]}
            spec = {"installNamespace": namespace} if namespace else {}
            try:
                with suppress(Conflict):  # It exists, and the watch will report it.
                    await self._addons.create(ADDONS.body(management.name, name, metadata, spec=spec))
            except ApiError as error:
                raise MusterError(f"cannot install on {name}: {error}") from error

        await map_concurrently(create, sorted(selected - installed.keys()))

    async def uninstall(
        self,
        management: ClusterManagementAddOn,
        rollouts: Sequence[PlacementRollout],
        installed: AddOnsByCluster,
    ) -> float | None:
        """Returns the seconds until the next grace period ends."""
        before, now = self._deselected_since.pop(management.name, {}), clock.monotonic()
        if not rollouts or not all(rollout.selection.settled for rollout in rollouts):
            return None
        # A denied cluster keeps its add-ons. Those of a cluster that is being removed are deleted by its removal.
        deselected = [
            addon
            for cluster, addon in installed.items()
            if not addon.deleting
            and not any(cluster in rollout.selection.clusters for rollout in rollouts)
            and self.accepted_cluster(cluster)
        ]
        since = {addon.metadata.uid: before.get(addon.metadata.uid, now) for addon in deselected}
        self._deselected_since[management.name] = since
        due = [addon for addon in deselected if now - since[addon.metadata.uid] >= self._grace_seconds]
        if due and not await self._confirm_and_delete(management, rollouts, due):
            return STABLE_SECONDS
        remaining = (start + self._grace_seconds - now for start in since.values())
        return min((seconds for seconds in remaining if seconds > 0), default=None)

    async def _confirm_and_delete(
        self,
        management: ClusterManagementAddOn,
        rollouts: Sequence[PlacementRollout],
        due: Sequence[ManagedClusterAddOn],
    ) -> bool:
        """Returns False, and deletes nothing, if the API server does not confirm what the caches say."""
        placements = [(rollout.placement.name, rollout.placement.namespace) for rollout in rollouts]
        selections = await map_concurrently(lambda placement: self._decisions.confirm(*placement), placements)
        live = await find_strictly(self._client, MANAGEMENT_ADDONS, management.name)
        if not _is_unchanged(live, management) or not all(selection.settled for selection in selections):
            return False
        placement_ids = {placement_id(*placement) for placement in placements}

        async def delete(addon: ManagedClusterAddOn) -> None:
            cluster = addon.metadata.namespace
            selected = any(cluster in selection.clusters for selection in selections)
            selected_since = placement_ids & self._decisions.placements_selecting(cluster)
            if not selected and not selected_since and self._is_current(management):
                await self._addons.delete(addon)
                logs.info(
                    "add-on deleted", addon=addon.name, cluster=cluster, cause="its cluster was deselected"
                )

        await map_concurrently(delete, due)
        return True

    def _is_current(self, management: ClusterManagementAddOn) -> bool:
        return _is_unchanged(self._managements.get(management.name), management)


def _is_unchanged(latest: ClusterManagementAddOn | None, known: ClusterManagementAddOn) -> bool:
    if latest is None or latest.deleting or latest.manages_itself:
        return False
    return (
        latest.metadata.uid == known.metadata.uid and latest.metadata.generation == known.metadata.generation
    )
