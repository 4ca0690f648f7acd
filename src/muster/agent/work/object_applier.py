"""Creates or updates one object from its manifest, and repairs its drift.

The server's response to a write is the manifest plus this cluster's defaults and admission changes. That response
is the baseline, and only a difference from the baseline counts as drift.
"""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from muster import clock
from muster.agent.work.applied_work import is_work_owner
from muster.agent.work.drift_backoff import DriftBackoff
from muster.agent.work.failures import failure_reason
from muster.agent.work.ignore_fields import ignored_paths, with_live_values
from muster.agent.work.resolver import ResolvedManifest
from muster.agent.work.tracker import WRITE_ATTEMPTS, TrackedObject
from muster.api.meta import Document, Json
from muster.api.reasons import work as reasons
from muster.api.work import FIELD_MANAGER, ServerSideApply
from muster.kube.errors import ApiError, Conflict, Invalid, NotFound
from muster.manifests import compare, immutable, managed_fields, prepare
from muster.manifests.compare import Location
from muster.manifests.manifest import ManifestError
from muster.manifests.update_strategy import create_body, update_body

SPEC_HASH = "open-cluster-management.io/config-spec-hash"
_STRICT = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"}


@dataclass(slots=True)
class ApplyState:
    """What is cached about an object between reconciles. Losing it costs one request that changes nothing."""

    written_digest: str = ""  # Of the manifest and strategy that the baseline is for.
    baseline: str = ""
    owned: bool = False
    adopted: bool | None = None  # None until this process creates or adopts the object.
    note: str = ""  # For status: what a rollback went around, and which fields are left to others.
    backoff: DriftBackoff = field(default_factory=DriftBackoff)


class ObjectApplier:
    """Applies one manifest in one reconcile. `owner` is the reference to the work's AppliedManifestWork."""

    def __init__(
        self,
        manifest: ResolvedManifest,
        tracked: TrackedObject,
        state: ApplyState,
        owner: Json,
        *,
        keep_adopted: bool,
    ) -> None:
        self._manifest, self._tracked, self._state, self._owner = manifest, tracked, state, owner
        self._client, self._resource = tracked.watch.client, tracked.resource
        self._keep_adopted = keep_adopted
        self._settings = manifest.strategy.server_side_apply or ServerSideApply()
        self._our_managers = {FIELD_MANAGER, self._settings.field_manager}
        self._server_side = manifest.strategy.type == "ServerSideApply"
        self._digest = compare.digest(manifest.digest, manifest.strategy)

    async def apply(self, *, probably_absent: bool, finished: bool) -> None:
        """An object that has `finished` running is neither updated nor recreated."""
        async with self._tracked.lock:
            # Creating first saves a read. Server-side apply cannot do that: it would change an existing object.
            if (
                probably_absent
                and self._tracked.synced_at is None
                and self._manifest.strategy.type in ("Update", "CreateOnly")
            ):
                try:
                    return await self._create()
                except ApiError:
                    if await self._tracked.read() is None:
                        raise
            for attempt in range(1, WRITE_ATTEMPTS + 1):
                try:
                    return await self._attempt(finished)
                except (Conflict, NotFound) as error:
                    if attempt == WRITE_ATTEMPTS or not self._lost_race(error):
                        raise
                    self._tracked.synced_at = None

    def _lost_race(self, error: Conflict | NotFound) -> bool:
        if isinstance(error, NotFound):
            return error.details.get("name") == self._manifest.name
        return not error.caused_by("FieldManagerConflict")

    async def _attempt(self, finished: bool) -> None:
        document, state, now = await self._tracked.read(), self._state, clock.monotonic()
        repairing = state.written_digest == self._digest
        read_only = finished or self._manifest.strategy.type == "ReadOnly"
        may_write = not read_only and not (repairing and now < state.backoff.next_repair_at)
        if document is None:
            if may_write:
                await self._create()
                if repairing:
                    state.backoff.record_repair(now, "the object keeps being deleted")
            return
        live = self._tracked.json(document)
        if not self._manifest.owned:  # Orphan it first, so that it is safe even if its manifest fails.
            live = await self._set_owners(live)
        if document.deleting and not read_only:
            blockers = ", ".join(document.metadata.finalizers) or "its contents or its grace period"
            raise ManifestError(
                f"it is being deleted, waiting for {blockers}; it will then be recreated",
                reason=reasons.TERMINATING,
            )
        owners = self._desired_owners(live)
        drifted = not repairing or self._fingerprint(live) != state.baseline
        if may_write and drifted and self._manifest.strategy.type != "CreateOnly":
            preserved = await self._preserved_paths(live)
            body = (
                with_live_values(self._manifest.body, live, preserved) if preserved else self._manifest.body
            )
            difference = compare.first_difference(compare.without_status(body), live)
            before = live
            if not (repairing and preserved and difference is None):
                write = self._apply_server_side if self._server_side else self._update
                try:
                    live = await write(body, live, owners)
                except Invalid as error:
                    if not (fields := immutable.rejected_fields(error)):
                        raise
                    return await self._replace(document, live, fields)
            if repairing and not compare.same_content(before, live):
                state.backoff.record_repair(now, _describe_drift(self._our_managers, before, difference))
            state.written_digest, state.baseline = self._digest, self._fingerprint(live)
        await self._set_owners(live)

    async def _replace(self, document: Document, live: Json, immutable_fields: list[str]) -> None:
        """Deletes and recreates the object to change immutable fields, if that is allowed and safe.

        The work's permission is checked last, so that IMMUTABLE_FIELD means that nothing else is in the way.
        """
        body, cause = self._manifest.body, immutable.describe(immutable_fields)
        if not immutable.may_replace(body, work_allows=True):
            raise ManifestError(cause)
        if list(filter(is_work_owner, live["metadata"].get("ownerReferences", []))) != [self._owner]:
            raise ManifestError(f"{cause}, and this work is not its only owner")
        try:
            with suppress(Conflict):  # The server checks the name after everything else.
                await self._client.create(self._resource, create_body(body), dryRun="All", **_STRICT)
        except ApiError as error:
            message = f"{cause}, and the replacement cannot be created: {error}"
            raise ManifestError(message, reason=failure_reason(error)) from error
        if not self._manifest.replaceable:
            raise ManifestError(cause, reason=reasons.IMMUTABLE_FIELD)
        if await self._tracked.write(self._client.delete(self._resource, document, unchanged=True)):
            raise ManifestError("it is being deleted; it will then be recreated", reason=reasons.TERMINATING)
        await self._create()

    async def _set_owners(self, live: Json) -> Json:
        owners = self._desired_owners(live)
        if owners != live["metadata"].get("ownerReferences", []):
            live = self._as_json(await self._tracked.patch_metadata(live, ownerReferences=owners))
        self._state.owned = self._owner in owners
        return live

    async def _create(self) -> None:
        manifest, state = self._manifest, self._state
        owners = [self._owner] if manifest.owned else []
        if self._server_side:
            # Reports a broken ignoreFields selector at creation, and not at the first change.
            await self._preserved_paths({"metadata": {}})
            live = await self._apply_server_side(manifest.body, None, owners)
        else:
            body = _with_metadata(create_body(manifest.body), ownerReferences=owners)
            live = self._as_json(
                await self._tracked.write(self._client.create(self._resource, body, **_STRICT))
            )
        state.written_digest, state.baseline = self._digest, self._fingerprint(live)
        state.owned, state.adopted = manifest.owned, False

    async def _update(self, desired: Json, live: Json, owners: list[Json]) -> Json:
        body = _with_metadata(update_body(desired, live, FIELD_MANAGER), ownerReferences=owners)
        if compare.same_content(body, live):
            return live
        try:
            # Unless the manifest is known to have changed, the difference may be only the server's defaults.
            if self._state.written_digest in ("", self._digest):
                dry_run = await self._client.replace(self._resource, body, dryRun="All", **_STRICT)
                if compare.same_content(self._as_json(dry_run), live):
                    return live
            return self._as_json(
                await self._tracked.write(self._client.replace(self._resource, body, **_STRICT))
            )
        except Invalid as error:
            if not immutable.update_recreates(desired, error):
                raise
        return await self._recreate(body, live)

    async def _recreate(self, body: Json, live: Json) -> Json:
        body = prepare.normalized(body)
        try:  # The old object is deleted only once a dry run shows that the new one is valid.
            await self._client.create(self._resource, body, dryRun="All", **_STRICT)
        except Conflict:
            old = self._resource.decode(msgspec.json.encode(live))
            await self._tracked.write(self._client.delete(self._resource, old, unchanged=True))
        return self._as_json(await self._tracked.write(self._client.create(self._resource, body, **_STRICT)))

    async def _apply_server_side(self, desired: Json, live: Json | None, owners: list[Json]) -> Json:
        manager = self._settings.field_manager
        if live and (entries := managed_fields.transferred_to_applier(live, FIELD_MANAGER, manager)):
            live = self._as_json(await self._tracked.patch_metadata(live, managedFields=entries))
        # Works that share an object apply as one field manager, so each must list the other works as owners too.
        declared = [
            owner for owner in desired["metadata"].get("ownerReferences") or [] if not is_work_owner(owner)
        ]
        body = _with_metadata(desired, ownerReferences=declared + list(filter(is_work_owner, owners)))
        if any(entry.condition == "OnSpokeChange" for entry in self._settings.ignore_fields):
            annotations = (body["metadata"].get("annotations") or {}) | {SPEC_HASH: self._manifest.digest}
            body = _with_metadata(body, annotations=annotations)
        if live:
            body = _with_metadata(body, resourceVersion=live["metadata"]["resourceVersion"])
        request = self._client.apply(self._resource, body, force=self._settings.force, fieldManager=manager)
        return self._as_json(await self._tracked.write(request))

    async def _preserved_paths(self, live: Json) -> list[Location]:
        """The fields in which the live value wins over the manifest's."""
        body = self._manifest.body
        paths = [
            path
            for path in prepare.placeholders(body)
            if set(managed_fields.managers_of(live, path)) - self._our_managers
        ]
        unchanged = live["metadata"].get("annotations", {}).get(SPEC_HASH) == self._manifest.digest
        for entry in self._settings.ignore_fields if self._server_side else ():
            ignored = await ignored_paths(body, entry)
            if entry.condition == "OnSpokePresent" or unchanged:
                paths += ignored
        return paths

    def _desired_owners(self, live: Json) -> list[Json]:
        """The owner references that the object should have. Also notes whether it is being adopted."""
        owners: list[Json] = live["metadata"].get("ownerReferences", [])
        ours = [owner for owner in owners if is_work_owner(owner) and owner["name"] == self._owner["name"]]
        others = [owner for owner in owners if owner not in ours]
        foreign = not self._state.owned and not any(map(is_work_owner, owners))
        if foreign and self._manifest.owned and not self._state.written_digest:
            self._state.adopted = True
        if not self._manifest.owned or (foreign and self._keep_adopted):
            return others
        return owners if ours == [self._owner] else [*others, self._owner]

    def _fingerprint(self, live: Json) -> str:
        declared = compare.projection(live, compare.without_status(self._manifest.body))
        if (
            self._server_side
        ):  # Whoever changes an atomic map becomes its manager, which shows in managedFields.
            return compare.digest(declared, managed_fields.applied_fields(live, self._settings.field_manager))
        return compare.digest(compare.without_status(live) | {"metadata": declared["metadata"]})

    def _as_json(self, response: Document | None) -> Json:
        assert response is not None, "only a delete returns no object"
        return self._tracked.json(response)


def _with_metadata(body: Json, **fields: object) -> Json:
    metadata = body["metadata"] | fields
    return body | {"metadata": {key: value for key, value in metadata.items() if value or key not in fields}}


def _describe_drift(our_managers: set[str], live: Json, location: Location | None) -> str:
    """Says which field drifted, and which field manager changed it."""
    if location is None:
        entries = [
            entry for entry in live["metadata"].get("managedFields", []) if not entry.get("subresource")
        ]
        latest: Json = max(
            entries,
            key=lambda entry: (entry.get("manager") not in our_managers, entry.get("time", "")),
            default={},
        )
        manager = latest.get("manager", "an unknown manager")
        return f"fields that are not in the manifest keep being added, last by {manager}"
    # The agent can still own a map whose only field another manager has taken.
    others = ", ".join(
        name for name in managed_fields.managers_of(live, location) if name not in our_managers
    )
    return f"{compare.format_location(location)} keeps being changed" + (
        f" by {others}" if others else " or removed"
    )
