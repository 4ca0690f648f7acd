"""Reads the lists of what an application has left on its clusters, and writes those of `--direct`."""

from collections.abc import Collection, Sequence

from muster.api.kept import (
    KEPT,
    UNCHECKED_LABEL,
    KeptObject,
    KeptObjects,
    KeptObjectsSpec,
    unchecked_list_name,
)
from muster.api.meta import ObjectMeta
from muster.api.release import RELEASE_NAMESPACE
from muster.kube.client import Client
from muster.kube.errors import Forbidden, NotFound
from muster.manifests.identity import Identity
from muster.releases import stamps


async def list_kept(
    hub: Client, name: str, namespace: str, clusters: Collection[str] | None = None
) -> list[KeptObjects]:
    """Those of the given clusters, or of all. They outlive the release."""
    try:
        found = await hub.list(KEPT, labels=stamps.selector_for(name, namespace))
    except NotFound:  # A hub with only OCM's kinds.
        return []
    return [
        kept
        for kept in found
        if kept.spec.objects and (clusters is None or kept.metadata.namespace in clusters)
    ]


def is_unchecked(kept: KeptObjects) -> bool:
    return UNCHECKED_LABEL in kept.metadata.labels


async def remove_entries(hub: Client, kept: KeptObjects, objects: Collection[Identity]) -> None:
    """For an unchecked list, which no agent maintains. Raises Conflict if it changes meanwhile."""
    if live := await hub.find(KEPT, kept.name, kept.metadata.namespace):
        remaining = [entry for entry in live.spec.objects if entry.identity not in objects]
        if not remaining:
            await hub.delete(KEPT, live, unchanged=True)
        elif remaining != live.spec.objects:
            await hub.update(KEPT, live, {"spec": {"objects": remaining}})


class DirectUncheckedLists:
    """What OCM's agent leaves of an application without a release. A release that adopts it continues the lists."""

    def __init__(self, hub: Client, app: str) -> None:
        self._hub, self._name = hub, unchecked_list_name(app)
        self._labels = stamps.labels_for(app, RELEASE_NAMESPACE) | {UNCHECKED_LABEL: "true"}
        self.unsaved: list[KeptObjects] = []  # The hub lacks the kind, or the user may not write it.

    async def add(self, cluster: str, objects: Sequence[KeptObject]) -> None:
        """Call it before the write that lets them go, so that none is lost in between."""
        if not objects:
            return
        try:
            if present := await self._hub.find(KEPT, self._name, cluster):
                entries = {entry.identity: entry for entry in (*present.spec.objects, *objects)}
                await self._hub.update(KEPT, present, {"spec": {"objects": list(entries.values())}})
            else:
                body = KEPT.body(self._name, cluster, {"labels": self._labels}, spec={"objects": objects})
                await self._hub.create(KEPT, body)
        except (NotFound, Forbidden):
            self.unsaved.append(KeptObjects(ObjectMeta(self._name, cluster), KeptObjectsSpec(list(objects))))
