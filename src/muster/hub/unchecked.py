"""Lists what OCM's agent leaves on a cluster. Muster's agent lists what it keeps by itself."""

from collections.abc import Collection, Sequence

from muster.api.kept import KEPT, UNCHECKED_LABEL, KeptObject, KeptObjects, unchecked_list_name
from muster.manifests.identity import Identity
from muster.releases.stamps import base_name, labels_for
from muster.runtime.informer import Informer


class UncheckedList:
    """One application's list on one cluster."""

    def __init__(self, lists: Informer[KeptObjects], release: str, namespace: str, cluster: str) -> None:
        self._lists, self._cluster = lists, cluster
        self._name = unchecked_list_name(base_name(release, namespace))
        self._labels = labels_for(release, namespace) | {UNCHECKED_LABEL: "true"}

    async def add(self, objects: Sequence[KeptObject]) -> None:
        """Call it before the write that lets them go, so that none is lost in between."""
        present = self._lists.get(self._name, self._cluster)
        if present:
            known = {kept.identity for kept in present.spec.objects}
            await self._write(present, present.spec.objects + [x for x in objects if x.identity not in known])
        elif objects:
            body = KEPT.body(self._name, self._cluster, {"labels": self._labels}, spec={"objects": objects})
            await self._lists.create(body)

    async def remove(self, adopted: Collection[Identity]) -> None:
        if present := self._lists.get(self._name, self._cluster):
            await self._write(
                present, [kept for kept in present.spec.objects if kept.identity not in adopted]
            )

    async def _write(self, present: KeptObjects, objects: list[KeptObject]) -> None:
        if not objects:
            await self._lists.delete(present, unchanged=True)
        elif objects != present.spec.objects:
            await self._lists.update(present, {"spec": {"objects": objects}})
