"""Makes one object match its manifest, and keeps it so.

What the server answers to our write is the manifest as this cluster understands it, with its defaults and what
admission changed. That answer is the baseline, and only a departure from the baseline is drift.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from muster import clock
from muster.agent.work.contest import Contest
from muster.agent.work.ignore import ignored_paths, keep_live
from muster.agent.work.plan import Item
from muster.agent.work.records import is_record_reference
from muster.agent.work.tracker import Slot
from muster.api.meta import Document, Json
from muster.api.work import FIELD_MANAGER, ServerSideApply
from muster.kube.errors import ApiError, Conflict, Invalid, NotFound
from muster.manifests import compare, managers, prepare, replace
from muster.manifests.compare import Location

ATTEMPTS = 4
SPEC_HASH = "open-cluster-management.io/config-spec-hash"
_STRICT = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}


@dataclass(slots=True)
class Memo:
    """What is remembered of an object between passes. Losing it costs one request that changes nothing."""

    written: str = ""  # The digest of the manifest and strategy that the baseline is for.
    baseline: str = ""
    owned: bool = False
    adopted: bool = False
    contest: Contest = field(default_factory=Contest)


class Applier:
    """For one item in one pass. `owner` is the reference to the work's record."""

    def __init__(self, item: Item, slot: Slot, memo: Memo, owner: Json, *, keep_adopted: bool) -> None:
        self._item, self._slot, self._memo, self._owner = item, slot, memo, owner
        self._client, self._resource = slot.watch.client, slot.resource
        self._keep_adopted = keep_adopted
        self._settings = item.strategy.server_side_apply or ServerSideApply()
        self._by_apply = item.strategy.type == "ServerSideApply"
        self._version = compare.digest(item.digest, item.strategy)

    async def apply(self, *, probably_absent: bool, finished: bool) -> None:
        """A finished object is neither changed nor made again."""
        async with self._slot.lock:
            # Creating first saves a read. Server-side apply cannot: it would change an object that is there.
            if (
                probably_absent
                and self._slot.known_at is None
                and self._item.strategy.type in ("Update", "CreateOnly")
            ):
                try:
                    return await self._create()
                except ApiError:
                    if await self._slot.read() is None:
                        raise
            for attempt in range(1, ATTEMPTS + 1):
                try:
                    return await self._attempt(finished)
                except (Conflict, NotFound) as error:
                    vanished = error.details.get("name") == self._item.name
                    raced = (
                        vanished
                        if isinstance(error, NotFound)
                        else not error.caused_by("FieldManagerConflict")
                    )
                    if attempt == ATTEMPTS or not raced:
                        raise
                    self._slot.known_at = None

    async def _attempt(self, finished: bool) -> None:
        document, memo, now = await self._slot.read(), self._memo, clock.monotonic()
        repairing = memo.written == self._version
        hands_off = finished or self._item.strategy.type == "ReadOnly"
        may_write = not hands_off and not (repairing and now < memo.contest.next_repair_at)
        if document is None:
            if may_write:
                await self._create()
                if repairing:
                    memo.contest.repaired(now, "the object keeps being deleted")
            return
        live = self._slot.json(document)
        if not self._item.owned:  # First, so that the object is safe even if its manifest fails.
            live = await self._set_owners(live)
        if document.deleting and not hands_off:
            blockers = ", ".join(document.metadata.finalizers) or "its contents or its grace period"
            raise prepare.ManifestError(
                f"it is being deleted, waiting for {blockers}; it is made anew after that"
            )
        references = self._references(live)
        drifted = not repairing or self._fingerprint(live) != memo.baseline
        if may_write and drifted and self._item.strategy.type != "CreateOnly":
            kept = await self._kept_paths(live)
            manifest = keep_live(self._item.body, live, kept) if kept else self._item.body
            difference = compare.first_difference(compare.without_status(manifest), live)
            before = live
            if not (repairing and kept and difference is None):
                write = self._server_side if self._by_apply else self._update
                try:
                    live = await write(manifest, live, references)
                except Invalid as error:
                    return await self._replace(document, live, error)
            if repairing and not compare.same_content(before, live):
                memo.contest.repaired(
                    now, _blame({FIELD_MANAGER, self._settings.field_manager}, before, difference)
                )
            memo.written, memo.baseline = self._version, self._fingerprint(live)
        await self._set_owners(live)

    async def _replace(self, document: Document, live: Json, refusal: Invalid) -> None:
        """Makes the object anew if only that can change it, that is allowed, and it is this work's alone."""
        if not replace.immutable_fields(str(refusal)):
            raise refusal
        cause = replace.briefly(str(refusal))
        if not self._item.replaceable:
            raise prepare.ManifestError(cause)
        if list(filter(is_record_reference, live["metadata"].get("ownerReferences", []))) != [self._owner]:
            raise prepare.ManifestError(f"{cause}, and it is not this work's alone to delete")
        with suppress(Conflict):  # The name is checked after everything else.
            await self._client.create(
                self._resource, replace.creation(self._item.body), dryRun="All", **_STRICT
            )
        if await self._slot.write(self._client.delete(self._resource, document, unchanged=True)):
            raise prepare.ManifestError("it is being deleted; it is made anew after that")
        await self._create()

    async def _set_owners(self, live: Json) -> Json:
        references = self._references(live)
        if references != live["metadata"].get("ownerReferences", []):
            live = self._answer(await patch_metadata(self._slot, live, ownerReferences=references))
        self._memo.owned = self._owner in references
        return live

    async def _create(self) -> None:
        item, memo = self._item, self._memo
        references = [self._owner] if item.owned else []
        if self._by_apply:
            await self._kept_paths(
                {"metadata": {}}
            )  # A broken selector is reported now, not at the first change.
            live = await self._server_side(item.body, None, references)
        else:
            body = _with_metadata(replace.creation(item.body), ownerReferences=references)
            live = self._answer(await self._slot.write(self._client.create(self._resource, body, **_STRICT)))
        memo.written, memo.baseline = self._version, self._fingerprint(live)
        memo.owned, memo.adopted = item.owned, False

    async def _update(self, manifest: Json, live: Json, references: list[Json]) -> Json:
        body = _with_metadata(replace.replacement(manifest, live, FIELD_MANAGER), ownerReferences=references)
        if compare.same_content(body, live):
            return live
        try:
            # Unless the manifest is known to have changed, the difference may be only the server's defaults.
            if self._memo.written in ("", self._version):
                rehearsal = await self._client.replace(self._resource, body, dryRun="All", **_STRICT)
                if compare.same_content(self._answer(rehearsal), live):
                    return live
            return self._answer(await self._slot.write(self._client.replace(self._resource, body, **_STRICT)))
        except Invalid as error:
            if not replace.must_recreate(manifest, str(error)):
                raise
        return await self._recreate(body, live)

    async def _recreate(self, body: Json, live: Json) -> Json:
        body = prepare.cleaned(body)
        try:  # The old object goes only once the server has said that it would take the new one.
            await self._client.create(self._resource, body, dryRun="All", **_STRICT)
        except Conflict:
            old = self._resource.decode(msgspec.json.encode(live))
            await self._slot.write(self._client.delete(self._resource, old, unchanged=True))
        return self._answer(await self._slot.write(self._client.create(self._resource, body, **_STRICT)))

    async def _server_side(self, manifest: Json, live: Json | None, references: list[Json]) -> Json:
        manager = self._settings.field_manager
        if live and (entries := managers.handed_over(live, FIELD_MANAGER, manager)):
            live = self._answer(await patch_metadata(self._slot, live, managedFields=entries))
        # Works that share an object apply as one manager, so each must name the others' records too.
        given = [
            each
            for each in manifest["metadata"].get("ownerReferences") or []
            if not is_record_reference(each)
        ]
        body = _with_metadata(manifest, ownerReferences=given + list(filter(is_record_reference, references)))
        if any(entry.condition == "OnSpokeChange" for entry in self._settings.ignore_fields):
            annotations = (body["metadata"].get("annotations") or {}) | {SPEC_HASH: self._item.digest}
            body = _with_metadata(body, annotations=annotations)
        if live:
            body = _with_metadata(body, resourceVersion=live["metadata"]["resourceVersion"])
        request = self._client.apply(self._resource, body, force=self._settings.force, fieldManager=manager)
        return self._answer(await self._slot.write(request))

    async def _kept_paths(self, live: Json) -> list[Location]:
        """The fields in which the live value wins over the manifest's."""
        body, ours = self._item.body, {FIELD_MANAGER, self._settings.field_manager}
        paths = [path for path in prepare.placeholders(body) if set(managers.managers_of(live, path)) - ours]
        unchanged = live["metadata"].get("annotations", {}).get(SPEC_HASH) == self._item.digest
        for entry in self._settings.ignore_fields if self._by_apply else ():
            named = await ignored_paths(body, entry)
            if entry.condition == "OnSpokePresent" or unchanged:
                paths += named
        return paths

    def _references(self, live: Json) -> list[Json]:
        """The owners that the object should have."""
        present: list[Json] = live["metadata"].get("ownerReferences", [])
        ours = [each for each in present if is_record_reference(each) and each["name"] == self._owner["name"]]
        foreign = not self._memo.owned and not any(map(is_record_reference, present))
        self._memo.adopted |= foreign and self._item.owned and not self._memo.written
        if not self._item.owned or (foreign and self._keep_adopted):
            return [each for each in present if each not in ours]
        return (
            present
            if ours == [self._owner]
            else [each for each in present if each not in ours] + [self._owner]
        )

    def _fingerprint(self, live: Json) -> str:
        stated = compare.projection(live, compare.without_status(self._item.body))
        if self._by_apply:  # Whoever changes a map that counts as one value takes it over, which shows here.
            return compare.digest(stated, managers.applied_fields(live, self._settings.field_manager))
        return compare.digest(compare.without_status(live) | {"metadata": stated["metadata"]})

    def _answer(self, document: Document | None) -> Json:
        assert document is not None, "only a delete has no answer"
        return self._slot.json(document)


async def patch_metadata(slot: Slot, live: Json, **fields: object) -> Document | None:
    """Raises Conflict if the object is no longer as in `live`."""
    guard = {key: live["metadata"][key] for key in ("uid", "resourceVersion")}
    patch = {"metadata": fields | guard}
    return await slot.write(slot.watch.client.patch(slot.resource, slot.name, slot.namespace, patch))


def _with_metadata(body: Json, **fields: object) -> Json:
    metadata = body["metadata"] | fields
    return body | {"metadata": {key: value for key, value in metadata.items() if value or key not in fields}}


def _blame(ours: set[str], live: Json, location: Location | None) -> str:
    if location is None:
        entries = [each for each in live["metadata"].get("managedFields", []) if not each.get("subresource")]
        latest: Json = max(
            entries, key=lambda each: (each.get("manager") not in ours, each.get("time", "")), default={}
        )
        return f"fields that the manifest lacks keep being added, last by {latest.get('manager', 'an unknown manager')}"
    # We can still own a map whose only field another has taken.
    others = ", ".join(each for each in managers.managers_of(live, location) if each not in ours)
    return f"{compare.spell(location)} keeps being changed" + (f" by {others}" if others else " or removed")
