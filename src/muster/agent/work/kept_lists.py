"""Adds to the KeptObjects in the cluster's namespace on the hub."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from muster.agent.work.resolver import ObjectRef
from muster.agent.work.tracker import WRITE_ATTEMPTS
from muster.api.kept import KEPT, KeptObject, KeptObjects
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, NotFound
from muster.kube.patch import difference
from muster.runtime import logs
from muster.runtime.informer import Informer
from muster.text import listed


def ref_of(entry: KeptObject) -> ObjectRef:
    return ObjectRef(entry.group, entry.resource, entry.namespace, entry.name)


class KeptLists:
    def __init__(self, hub: Client, cluster_name: str) -> None:
        # Not the Manager's, whose caches must all sync for the agent to be ready. A hub may not serve this kind.
        self.informer = Informer(hub, KEPT, cluster_name)
        self._namespace = cluster_name
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def get(self, name: str) -> KeptObjects | None:
        return self.informer.get(name, self._namespace)

    def lock(self, name: str) -> asyncio.Lock:
        """Hold it from judging a list's entries to writing it, or an object that is kept meanwhile could be dropped."""
        return self._locks.setdefault(name, asyncio.Lock())

    async def add(self, name: str, labels: Mapping[str, str], entries: Sequence[KeptObject]) -> None:
        """If the hub does not serve or allow the kind, or the cluster's namespace is going, it only logs them."""
        async with self.lock(name):
            try:
                for _ in range(WRITE_ATTEMPTS):
                    with suppress(Conflict):
                        if await self._write(name, labels, entries):
                            return
            except (NotFound, Forbidden) as error:
                objects = listed((str(ref_of(entry)) for entry in entries), 20)
                logs.warning(
                    "objects are kept, but the hub cannot list them",
                    work=name,
                    objects=objects,
                    error=str(error),
                )
                return
        raise MusterError(f"the KeptObjects {name} on the hub keeps changing")

    async def _write(self, name: str, labels: Mapping[str, str], entries: Sequence[KeptObject]) -> bool:
        """False if the list was deleted in between."""
        present = await self.informer.client.find(KEPT, name, self._namespace)
        by_ref = {ref_of(entry): entry for entry in [*(present.spec.objects if present else ()), *entries]}
        objects = [by_ref[ref] for ref in sorted(by_ref)]
        if present is None:
            await self.informer.create(
                KEPT.body(name, self._namespace, {"labels": labels}, spec={"objects": objects})
            )
            return True
        patch = difference(
            {"metadata": {"labels": present.metadata.labels}, "spec": {"objects": present.spec.objects}},
            {"metadata": {"labels": {**present.metadata.labels, **labels}}, "spec": {"objects": objects}},
        )
        with suppress(NotFound):
            await self.informer.update(present, patch)
            return True
        return False
