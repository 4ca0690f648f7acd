"""Puts a backup's objects on an API server, owners first, while the hub is held. It deletes nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from muster.admin.backup import adapt, hold
from muster.admin.backup.archive import Header, Saved
from muster.admin.kinds import hub_definitions, stored_resource
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.cluster import ACCEPTED, CLUSTERS, SET_BINDINGS, SETS
from muster.api.conditions import find
from muster.api.meta import Document, Json, Object, object_key
from muster.api.operation import OPERATIONS
from muster.errors import MusterError
from muster.hub.registration.sets import BUILT_IN
from muster.install.setup import install_hub, joinable_sets_of, release_binding, until
from muster.kube.client import MANAGER, Client
from muster.kube.discovery import Discovery, UnknownKind
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.kube.patch import JSON_PATCH
from muster.runtime.tasks import map_concurrently

ATTEMPTS = 5


@dataclass
class Outcome:
    restored: Counter[str] = field(default_factory=Counter)  # By kind.
    kept: int = 0  # Were there already, and were left as they are.
    notes: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


async def check(hub: Client, header: Header, merge: bool) -> None:
    """Raises if this backup may not go there."""
    await hold.refuse_ocm(hub)
    begun = await hold.unfinished(hub)
    if begun == _mark(header, merge) or merge:
        return
    if begun:
        raise MusterError(
            f"another restore of {hub.server} is unfinished; run that again as it was, or add to it with --merge"
        )
    if sign := await _sign_of_use(hub):
        raise MusterError(
            f"{hub.server} is in use: it has the {sign}.\n"
            "Restore to a new hub, or pass --merge to add only the objects that this one lacks."
        )


async def restore(
    hub: Client,
    header: Header,
    objects: Sequence[Saved],
    *,
    merge: bool = False,
    partial: bool = False,
    progress: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """If any object is refused, the hub stays held, unless `partial`. Running it again carries on."""
    await check(hub, header, merge)
    await install_hub(hub, [*header.joinable_sets, *await joinable_sets_of(hub)])
    resumed = bool(await hold.unfinished(hub))
    await hold.take(hub, _mark(header, merge), progress)
    wanted = adapt.with_intents_rebased(adapt.without_leaving(objects))
    writer = _Writer(hub, wanted, merge, resumed)
    progress(f"Restoring {len(wanted)} objects")
    for wave in adapt.waves(wanted):
        await map_concurrently(writer.put, wave)
    await map_concurrently(writer.finish, wanted)  # Last, because a status may hold the UID of any object.
    outcome = writer.outcome
    if left_out := len(objects) - len(wanted):
        outcome.notes.append(f"Left out, since they were being deleted: {left_out} of the backup's objects")
    if partial or not outcome.refused:
        await hold.release(hub)
    return outcome


def _mark(header: Header, merge: bool) -> str:
    return f"{header.id}/merge" if merge else header.id


def _only_asks(cluster: Document) -> bool:
    """An agent that finds an empty hub creates its cluster there again, unaccepted."""
    seen = CLUSTERS.decode(cluster.text)
    return not seen.spec.hub_accepts_client and not find(seen.status.conditions, ACCEPTED)


async def _sign_of_use(hub: Client) -> str:
    binding = release_binding()["metadata"]
    built_in = {(SETS.kind, name) for name in BUILT_IN}
    built_in.add((SET_BINDINGS.kind, object_key(binding["name"], binding["namespace"])))
    for crd in await hub_definitions(hub):
        resource = stored_resource(crd.json())
        async for page in hub.pages(resource):
            for obj in map(resource.decode, page.texts()):
                if (resource.kind, obj.key) not in built_in and not (
                    crd.name == CLUSTERS.full_name and _only_asks(obj)
                ):
                    return f"{resource.kind} {obj.key}"
    return ""


class _Writer:
    def __init__(self, hub: Client, objects: Sequence[Saved], merge: bool, resumed: bool) -> None:
        self._hub, self._merge, self._resumed, self._discovery = hub, merge, resumed, Discovery(hub)
        self._saved = {each.uid: each for each in objects}
        self._uids: dict[str, str] = {}  # From old to new.
        self._written: dict[str, int] = {}  # The generation of each that was written, by its old UID.
        self._failed: set[str] = set()
        self.outcome = Outcome()

    async def put(self, saved: Saved) -> None:
        try:
            body = adapt.body(saved, self._uids, await self._owners(saved))
            live, written = await self._write(saved, body)
            if saved.resource.full_name == CRDS.full_name:
                await until(lambda: self._is_served(saved), f"the {saved} is not served")
        except (ApiError, _NoOwner) as error:
            self._refuse(saved, error)
            return
        self._uids[saved.uid] = live.metadata.uid
        if written:
            self._written[saved.uid] = live.metadata.generation
            self.outcome.restored[saved.resource.kind] += 1
            if adapt.is_unfinished(saved, OPERATIONS):
                self.outcome.notes.append(
                    f"{saved} had not ended, and is cancelled; look before you retry it"
                )
            for type in adapt.open_requests(saved):
                self.outcome.notes.append(
                    f"{saved} had an open request, {type}; ask again if it is still needed"
                )
        else:
            self.outcome.kept += 1

    async def finish(self, saved: Saved) -> None:
        if (generation := self._written.get(saved.uid)) is None:
            return
        meta = saved.object.metadata
        metadata: Json = {}
        try:
            if status := adapt.status(saved, self._uids, generation):
                await self._set_status(saved, status)
            if generation != 1 and (stamps := adapt.stamps(saved, generation)):
                metadata["annotations"] = stamps
            # Creating gave every field to us, and whoever applies the object would now meet conflicts.
            managers = saved.object.json()["metadata"].get("managedFields") or []
            if any(entry.get("operation") == "Apply" for entry in managers):
                metadata["managedFields"] = managers
            if metadata:
                await self._hub.patch(saved.resource, meta.name, meta.namespace, {"metadata": metadata})
        except ApiError as error:
            self._refuse(saved, error)

    async def _write(self, saved: Saved, body: Json) -> tuple[Object, bool]:
        """The live object, and whether it is now the backup's."""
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
            asking = resource.full_name == CLUSTERS.full_name and _only_asks(live)
            if resource.full_name == CRDS.full_name or (self._merge and not asking):
                return live, False
            try:
                return await self._hub.replace(resource, _over(live, body)), True
            except Conflict:
                if attempt == ATTEMPTS:
                    raise
        raise AssertionError("the last attempt returns or raises")

    async def _is_served(self, crd: Saved) -> bool:
        resource = stored_resource(crd.object.json())
        return await self._discovery.current(resource.group, resource.plural) is not None

    async def _owners(self, saved: Saved) -> list[Json]:
        """A reference to an owner that is not there would make the garbage collector delete the object."""
        owners = []
        for reference in saved.object.json()["metadata"].get("ownerReferences") or []:
            owner = self._saved.get(reference["uid"])
            if owner and owner.uid in self._failed:
                raise _NoOwner(f"its owner, {owner}, was refused")
            if owner and owner.uid in self._uids:
                # Only the stored version is sure to be served. See `muster.install.conversion`.
                owners.append(
                    reference | {"uid": self._uids[owner.uid], "apiVersion": owner.resource.api_version}
                )
            elif live := await self._outside_owner(reference, saved.object.metadata.namespace):
                owners.append(reference | {"uid": live.metadata.uid})
            else:
                lost = f"{reference['kind']} {reference['name']}"
                self.outcome.notes.append(f"{saved} is restored without its owner, {lost}, which is not here")
        return owners

    async def _outside_owner(self, reference: Json, namespace: str) -> Object | None:
        try:
            resource = await self._discovery.resolve(
                reference["apiVersion"], reference["kind"], fresh_since=0
            )
        except UnknownKind:
            return None
        live = await self._hub.find(resource, reference["name"], namespace)
        return None if live is None or live.deleting else live

    async def _set_status(self, saved: Saved, status: Json) -> None:
        meta, steps = saved.object.metadata, [{"op": "add", "path": "/status", "value": status}]

        async def patch(subresource: str) -> None:
            path = saved.resource.path(meta.name, meta.namespace, subresource)
            await self._hub.request(
                "PATCH", path, steps, params={"fieldManager": MANAGER}, content_type=JSON_PATCH
            )

        try:
            await patch("status")
        except NotFound:  # The kind keeps its status with the rest.
            await patch("")

    def _refuse(self, saved: Saved, error: MusterError) -> None:
        self._failed.add(saved.uid)
        self.outcome.refused.append(f"{saved}: {error}")


class _NoOwner(MusterError):
    pass


def _lacks_only_status(live: Document, body: Json) -> bool:
    """As a restore that was interrupted leaves it."""
    whole = live.json()
    return "spec" in body and not whole.get("status") and whole.get("spec") == body["spec"]


def _over(live: Document, body: Json) -> Json:
    """`body`, made fit to replace a live object."""
    meta, whole = live.metadata, live.json()
    metadata = body["metadata"] | {"uid": meta.uid, "resourceVersion": meta.resource_version}
    if body["kind"] == NAMESPACES.kind:  # It may have been prepared for this cluster's own rules.
        metadata |= {key: metadata[key] | getattr(meta, key) for key in ("labels", "annotations")}
    if body["kind"] == CLUSTERS.kind:
        # Admission lets a taint that stays keep its time, and a new one have none.
        def same(one: Json, other: Json) -> bool:
            return all(one.get(key) == other.get(key) for key in ("key", "value", "effect"))

        present = whole.get("spec", {}).get("taints") or []
        taints = [
            next((old for old in present if same(old, taint)), taint | {"timeAdded": None})
            for taint in body["spec"].get("taints") or []
        ]
        body = body | {"spec": body["spec"] | {"taints": taints}}
    return body | {"metadata": metadata}
