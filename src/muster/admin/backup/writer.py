"""Writes saved objects to an API server, and keeps track of their new UIDs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from muster.admin.backup import adapt
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.cluster import ACCEPTED, CLUSTERS
from muster.api.conditions import find
from muster.api.meta import Document, Json, Object
from muster.api.operation import OPERATIONS
from muster.backups.archive import SavedObject
from muster.backups.kinds import stored_resource
from muster.errors import MusterError
from muster.install.ensure import wait_until
from muster.kube.client import MANAGER, Client
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.kube.patch import JSON_PATCH

ATTEMPTS = 5


@dataclass
class RestoreResult:
    restored: Counter[str] = field(default_factory=Counter)  # By kind.
    kept: int = 0  # Objects that already existed, and were left unchanged.
    notes: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


class ObjectWriter:
    def __init__(self, hub: Client, objects: Sequence[SavedObject], merge: bool, resumed: bool) -> None:
        self._hub, self._merge, self._resumed, self._discovery = hub, merge, resumed, Discovery(hub)
        self._saved = {saved.uid: saved for saved in objects}
        self._uids: dict[str, str] = {}  # From old to new.
        self._written: dict[str, int] = {}  # The generation of each written object, by its old UID.
        self._failed: set[str] = set()
        self.result = RestoreResult()

    async def create(self, saved: SavedObject) -> None:
        try:
            body = adapt.creation_body(saved, self._uids, await self._owner_references(saved))
            live, written = await self._write(saved, body)
            if saved.resource.full_name == CRDS.full_name:
                await wait_until(lambda: self._is_served(saved), f"the {saved} is not served")
        except (ApiError, _OwnerRefused) as error:
            self._record_refusal(saved, error)
            return
        self._uids[saved.uid] = live.metadata.uid
        if written:
            self._written[saved.uid] = live.metadata.generation
            self.result.restored[saved.resource.kind] += 1
            if adapt.is_unfinished(saved, OPERATIONS):
                self.result.notes.append(
                    f"{saved} had not finished, and is cancelled; check its nodes before retrying it"
                )
            for type in adapt.open_requests(saved):
                self.result.notes.append(
                    f"{saved} had an open request, {type}; ask again if it is still needed"
                )
        else:
            self.result.kept += 1

    async def restore_status(self, saved: SavedObject) -> None:
        if (generation := self._written.get(saved.uid)) is None:
            return
        meta = saved.object.metadata
        metadata: Json = {}
        try:
            if status := adapt.restored_status(saved, self._uids, generation):
                await self._set_status(saved, status)
            if generation != 1 and (annotations := adapt.generation_annotations(saved, generation)):
                metadata["annotations"] = annotations
            # Creating made Muster the manager of every field, so a server-side apply would now conflict.
            managers = saved.object.json()["metadata"].get("managedFields") or []
            if any(entry.get("operation") == "Apply" for entry in managers):
                metadata["managedFields"] = managers
            if metadata:
                await self._hub.patch(saved.resource, meta.name, meta.namespace, {"metadata": metadata})
        except ApiError as error:
            self._record_refusal(saved, error)

    async def _write(self, saved: SavedObject, body: Json) -> tuple[Object, bool]:
        """Returns the live object, and whether it has the backup's content."""
        resource, meta = saved.resource, saved.object.metadata
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return await self._hub.create(resource, body), True
            except Conflict:
                live = await self._hub.get(resource, meta.name, meta.namespace)
            if live.deleting:
                raise ApiError(409, {"message": "an object of that name is being deleted"})
            if self._merge and self._resumed and _lacks_only_status(live, body):
                return live, True
            replaceable = resource.full_name == CLUSTERS.full_name and is_join_request(live)
            if resource.full_name == CRDS.full_name or (self._merge and not replaceable):
                return live, False
            try:
                return await self._hub.replace(resource, _replacement_body(live, body)), True
            except Conflict:
                if attempt == ATTEMPTS:
                    raise
        raise AssertionError("the last attempt returns or raises")

    async def _is_served(self, crd: SavedObject) -> bool:
        resource = stored_resource(crd.object.json())
        return await self._discovery.current(resource.group, resource.plural) is not None

    async def _owner_references(self, saved: SavedObject) -> list[Json]:
        """The object's new owner references. One to a missing owner would get it garbage-collected, and is dropped."""
        owners = []
        for reference in saved.object.json()["metadata"].get("ownerReferences") or []:
            owner = self._saved.get(reference["uid"])
            if owner and owner.uid in self._failed:
                raise _OwnerRefused(f"its owner, {owner}, was refused")
            if owner and owner.uid in self._uids:
                # Only the storage version is sure to be served. See `muster.install.conversion`.
                owners.append(
                    reference | {"uid": self._uids[owner.uid], "apiVersion": owner.resource.api_version}
                )
            elif live := await self._find_live_owner(reference, saved.object.metadata.namespace):
                owners.append(reference | {"uid": live.metadata.uid})
            else:
                lost = f"{reference['kind']} {reference['name']}"
                self.result.notes.append(
                    f"{saved} is restored without its owner, {lost}, which does not exist here"
                )
        return owners

    async def _find_live_owner(self, reference: Json, namespace: str) -> Object | None:
        try:
            resource = await self._discovery.resolve(
                reference["apiVersion"], reference["kind"], fresh_since=0
            )
        except UnknownKind:
            return None
        live = await self._hub.find(resource, reference["name"], namespace)
        return None if live is None or live.deleting else live

    async def _set_status(self, saved: SavedObject, status: Json) -> None:
        meta, steps = saved.object.metadata, [{"op": "add", "path": "/status", "value": status}]

        async def patch(subresource: str) -> None:
            path = saved.resource.path(meta.name, meta.namespace, subresource)
            await self._hub.request(
                "PATCH", path, steps, params={"fieldManager": MANAGER}, content_type=JSON_PATCH
            )

        try:
            await patch("status")
        except NotFound:  # The kind has no status subresource.
            await patch("")

    def _record_refusal(self, saved: SavedObject, error: MusterError) -> None:
        self._failed.add(saved.uid)
        self.result.refused.append(f"{saved}: {error}")


class _OwnerRefused(MusterError):
    """The object's owner could not be restored."""


def _lacks_only_status(live: Document, body: Json) -> bool:
    """Whether the object is as an interrupted restore leaves it: created, but without its status."""
    current = live.json()
    return "spec" in body and not current.get("status") and current.get("spec") == body["spec"]


def _replacement_body(live: Document, body: Json) -> Json:
    """Adjusts `body` so that it can replace the live object."""
    meta, current = live.metadata, live.json()
    metadata = body["metadata"] | {"uid": meta.uid, "resourceVersion": meta.resource_version}
    if body["kind"] == NAMESPACES.kind:  # It may have been prepared for this cluster's own rules.
        metadata |= {key: metadata[key] | getattr(meta, key) for key in ("labels", "annotations")}
    if body["kind"] == CLUSTERS.kind:
        # Admission requires an existing taint to keep its time, and a new one to have none.
        def same(first: Json, second: Json) -> bool:
            return all(first.get(key) == second.get(key) for key in ("key", "value", "effect"))

        present = current.get("spec", {}).get("taints") or []
        taints = [
            next((old for old in present if same(old, taint)), taint | {"timeAdded": None})
            for taint in body["spec"].get("taints") or []
        ]
        body = body | {"spec": body["spec"] | {"taints": taints}}
    return body | {"metadata": metadata}


def is_join_request(cluster: Document) -> bool:
    """Whether the cluster was never accepted. An agent that finds an empty hub recreates its cluster that way."""
    decoded = CLUSTERS.decode(cluster.text)
    return not decoded.spec.hub_accepts_client and not find(decoded.status.conditions, ACCEPTED)
