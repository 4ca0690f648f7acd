"""Writes a consistent snapshot of a hub's objects to a backup. It changes nothing on the hub."""

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import msgspec

from muster import __version__
from muster.api.builtin import CRDS, LEASES, NAMESPACES
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE
from muster.api.meta import Document, Json, Resource
from muster.api.team import TEAMS
from muster.api.times import timestamp
from muster.backups import archive, scope
from muster.backups.archive import BackupHeader, SavedObject
from muster.backups.kinds import hub_definitions, stored_resource
from muster.errors import MusterError
from muster.install import crds
from muster.install.hub_setup import joinable_sets_of, require_hub
from muster.kube.client import PAGE_SIZE, Client, Page
from muster.kube.discovery import Discovery
from muster.kube.errors import Expired
from muster.kube.kubeconfig import Connection

RESTORE_HOLDER = "muster-restore/"
_BUILT_IN_CRDS = {definition.versions[0].full_name for definition in crds.HUB}


def ca_digest(connection: Connection) -> str:
    return hashlib.sha256(connection.ca.strip()).hexdigest()


async def unfinished_restore(hub: Client) -> str:
    """The id of the restore that holds the hub's leases, or an empty string."""
    holders = (lease.spec.holder_identity for lease in await hub.list(LEASES, HUB_NAMESPACE))
    return next(
        (holder.removeprefix(RESTORE_HOLDER) for holder in holders if holder.startswith(RESTORE_HOLDER)), ""
    )


async def backup(hub: Client, path: Path) -> Counter[str]:
    """Returns how many objects of each kind were saved."""
    await require_hub(hub)
    if await unfinished_restore(hub):
        raise MusterError(f"{hub.server} is half restored; run `muster restore` again before backing it up")
    header = BackupHeader(
        archive.KIND,
        archive.FORMAT,
        secrets.token_hex(8),
        timestamp(),
        __version__,
        hub.server,
        ca_digest(hub.transport.connection),
        await joinable_sets_of(hub),
    )
    with archive.writing(path, header) as write:
        collector = _Collector(hub, write, await hub.version(NAMESPACES))
        try:
            await collector.run()
        except Expired:
            raise MusterError(
                "the API server compacted its history before the backup finished; try again over a faster connection"
            ) from None
    return collector.counts


class _Collector:
    def __init__(self, hub: Client, write: Callable[[SavedObject], None], version: str) -> None:
        self._hub, self._write, self._resource_version = hub, write, version
        self.counts: Counter[str] = Counter()
        self._uids: set[str] = set()
        self._namespaces: set[str] = set()
        self._whole_namespaces: set[str] = set()  # Those of clusters and teams.
        self._referenced: set[scope.Reference] = set()

    async def run(self) -> None:
        done = {(resource.group, resource.plural) for resource in scope.SHARED_KINDS}
        for crd in await hub_definitions(self._hub):
            resource = stored_resource(crd.json())
            done.add((resource.group, resource.plural))
            if crd.name not in _BUILT_IN_CRDS:
                self._save(SavedObject(CRDS, crd))
            async for saved in self._list(resource):
                self._save(saved)
        for group, plural in sorted({reference[:2] for reference in self._referenced} - done):
            await self._save_configs(group, plural)
        for shared in scope.SHARED_KINDS:
            async for saved in self._list(shared.seen_as(Document)):
                if scope.is_referenced_or_owned(saved, self._referenced, self._uids) or scope.belongs_to_hub(
                    saved, self._whole_namespaces
                ):
                    self._save(saved)
        async for saved in self._list(NAMESPACES.seen_as(Document)):
            if saved.object.name in self._namespaces or saved.object.name in self._whole_namespaces:
                self._save(saved)

    async def _save_configs(self, group: str, plural: str) -> None:
        """Saves the referenced add-on configurations, which may be of any kind."""
        resource = await Discovery(self._hub).current(group, plural)
        if resource is None:
            return
        if crd := await self._hub.find(CRDS, resource.full_name):
            self._save(SavedObject(CRDS, crd))
            resource = stored_resource(crd.json())
        async for saved in self._list(resource):
            if scope.reference_to(saved) in self._referenced:
                self._save(saved)

    def _save(self, saved: SavedObject) -> None:
        if "kubernetes.io/bootstrapping" in saved.object.metadata.labels:
            return  # One of Kubernetes' own roles, which differ from version to version.
        self._write(saved)
        self.counts[saved.resource.kind] += 1
        self._uids.add(saved.uid)
        self._namespaces.add(saved.object.metadata.namespace)
        self._referenced.update(scope.references_from(saved))
        if saved.resource.full_name in (CLUSTERS.full_name, TEAMS.full_name):
            self._whole_namespaces.add(saved.object.name)

    async def _list(self, resource: Resource[Document]) -> AsyncIterator[SavedObject]:
        """Lists at the snapshot's resourceVersion. All kinds share one etcd, so it is the same instant for all."""
        params: dict[str, Any] = {"resourceVersion": self._resource_version, "resourceVersionMatch": "Exact"}
        type = {"apiVersion": resource.api_version, "kind": resource.kind}  # Lists of built-in kinds omit it.
        while True:
            text = await self._hub.request("GET", resource.path(), params=params | {"limit": PAGE_SIZE})
            page = msgspec.json.decode(text, type=Page)
            for item in page.texts():
                body = type | msgspec.json.decode(item, type=Json)
                yield SavedObject(resource, resource.decode(msgspec.json.encode(body)))
                await asyncio.sleep(0)  # In the hub, controllers share the event loop.
            if not page.metadata.next_page:
                return
            params = {"continue": page.metadata.next_page}
