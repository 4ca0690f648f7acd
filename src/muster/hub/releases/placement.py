"""Maintains the Placement that a release's targets become."""

from collections.abc import Collection

from muster.api.cluster import CLUSTERS
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASE_LABEL, Release
from muster.errors import MusterError
from muster.kube.patch import difference
from muster.releases.targets import placement_spec
from muster.runtime.manager import Manager


class OwnPlacement:
    def __init__(self, hub: Manager) -> None:
        self._placements, self._clusters = hub.informers.of(PLACEMENTS), hub.informers.of(CLUSTERS)

    async def reconcile(self, release: Release, holders: Collection[str]) -> None:
        """`holders` are the clusters that have the release."""
        name, namespace, targets = f"release.{release.name}", release.metadata.namespace, release.spec.targets
        present = self._placements.get(name, namespace)
        ours = present is not None and present.metadata.labels.get(RELEASE_LABEL) == release.name
        if targets.placement or release.deleting:
            if present and ours and (release.deleting or release.placement_name != name):
                await self._placements.delete(present)
            return
        wanted = placement_spec(targets, self._clusters, holders)
        if present is None:
            labels = {"labels": {RELEASE_LABEL: release.name}}
            await self._placements.create(PLACEMENTS.body(name, namespace, labels, spec=wanted))
        elif not ours:
            raise MusterError(
                f"the Placement {name} is not this release's; rename it, or name it in the targets"
            )
        elif patch := difference(present.spec, wanted):
            await self._placements.update(present, {"spec": patch})

    def wanted_count(self, release: Release) -> int | None:
        """How many clusters the Placement that the release follows is to select, if not all."""
        placement = self._placements.get(release.placement_name, release.metadata.namespace)
        return placement.spec.number_of_clusters if placement else None
