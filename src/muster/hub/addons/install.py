"""Creates an add-on on the clusters that its placements choose, and deletes it on those that they do not.

A deletion needs every placement settled for a whole grace period, and then the API server's word that the
add-on's strategy and the decisions still say so.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from muster import clock
from muster.api.addon import ADDONS, MANAGEMENT_ADDONS, ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.cluster import CLUSTERS, ManagedCluster
from muster.errors import MusterError
from muster.hub.addons.marks import copied_from, owned_by
from muster.hub.addons.plan import Track
from muster.hub.decisions import STILL_SECONDS, Decisions
from muster.kube.absence import look_up
from muster.kube.errors import ApiError, Conflict
from muster.runtime import logs
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import placement_id

Installed = Mapping[str, ManagedClusterAddOn]


class Installer:
    def __init__(self, hub: Manager, decisions: Decisions, grace: float) -> None:
        self._client, self._decisions, self._grace = hub.client, decisions, grace
        self._addons, self._clusters = hub.informers.of(ADDONS), hub.informers.of(CLUSTERS)
        self._managements = hub.informers.of(MANAGEMENT_ADDONS)
        self._unchosen: dict[str, dict[str, float]] = {}  # By add-on, since when each UID has been so.

    def forget(self, name: str) -> None:
        self._unchosen.pop(name, None)

    def able(self, name: str) -> ManagedCluster | None:
        cluster = self._clusters.get(name)
        return cluster if cluster and cluster.takes_work else None

    async def install(
        self, management: ClusterManagementAddOn, tracks: Sequence[Track], have: Installed
    ) -> None:
        chosen = {name for track in tracks if track.selection.current for name in track.selection.clusters}

        async def create(name: str) -> None:
            if not (cluster := self.able(name)) or not self._is_current(management):
                return
            annotations, namespace = copied_from(cluster, {})
            metadata = {"annotations": annotations, "ownerReferences": [owned_by(management)]}
            spec = {"installNamespace": namespace} if namespace else {}
            try:
                with suppress(Conflict):  # The watch is about to tell.
                    await self._addons.create(ADDONS.body(management.name, name, metadata, spec=spec))
            except ApiError as error:
                raise MusterError(f"cannot install on {name}: {error}") from error

        await map_concurrently(create, sorted(chosen - have.keys()))

    async def uninstall(
        self, management: ClusterManagementAddOn, tracks: Sequence[Track], have: Installed
    ) -> float | None:
        """Returns the seconds until the next grace period ends."""
        before, now = self._unchosen.pop(management.name, {}), clock.monotonic()
        if not tracks or not all(track.selection.settled for track in tracks):
            return None
        # A denied cluster keeps what it has, and one that is leaving is cleared in order as it leaves.
        unwanted = [
            addon
            for name, addon in have.items()
            if not addon.deleting
            and not any(name in x.selection.clusters for x in tracks)
            and self.able(name)
        ]
        since = {addon.metadata.uid: before.get(addon.metadata.uid, now) for addon in unwanted}
        self._unchosen[management.name] = since
        due = [addon for addon in unwanted if now - since[addon.metadata.uid] >= self._grace]
        if due and not await self._delete(management, tracks, due):
            return STILL_SECONDS
        return min(
            (left for began in since.values() if (left := began + self._grace - now) > 0), default=None
        )

    async def _delete(
        self, management: ClusterManagementAddOn, tracks: Sequence[Track], due: Sequence[ManagedClusterAddOn]
    ) -> bool:
        places = [(track.placement.name, track.placement.namespace) for track in tracks]
        selections = await map_concurrently(lambda place: self._decisions.confirm(*place), places)
        live = await look_up(self._client, MANAGEMENT_ADDONS, management.name)
        if not _same_intent(live, management) or not all(selection.settled for selection in selections):
            return False
        followed = {placement_id(*place) for place in places}

        async def delete(addon: ManagedClusterAddOn) -> None:
            cluster = addon.metadata.namespace
            chosen = any(cluster in x.clusters for x in selections) or followed & self._decisions.choosing(
                cluster
            )
            if not chosen and self._is_current(management):
                await self._addons.delete(addon)
                logs.info(
                    "add-on was deleted", addon=addon.name, cluster=cluster, cause="it is no longer chosen"
                )

        await map_concurrently(delete, due)
        return True

    def _is_current(self, management: ClusterManagementAddOn) -> bool:
        return _same_intent(self._managements.get(management.name), management)


def _same_intent(latest: ClusterManagementAddOn | None, known: ClusterManagementAddOn) -> bool:
    if latest is None or latest.deleting or latest.manages_itself:
        return False
    return (latest.metadata.uid, latest.metadata.generation) == (
        known.metadata.uid,
        known.metadata.generation,
    )
