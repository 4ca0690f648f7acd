"""Creates or updates one object from its manifest, and repairs its drift.

The server's response to a write is the manifest plus this cluster's defaults and admission changes. That response
is the baseline, and only a difference from the baseline counts as drift.
"""

from dataclasses import dataclass, field

import msgspec

from muster import clock
from muster.agent.work.applied_work import is_work_owner
from muster.agent.work.autoscalers import AutoscalerFinder, Track
from muster.agent.work.drift_backoff import DriftBackoff
from muster.agent.work.object_writer import ObjectWriter, Replacement, terminating_error
from muster.agent.work.resolver import ResolvedManifest
from muster.agent.work.tracker import WRITE_ATTEMPTS, TrackedObject
from muster.agent.work.write_requests import WriteRequests
from muster.api.meta import Document, Json
from muster.api.reasons import work as reasons
from muster.kube.client import Client
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.manifests import compare, managed_fields, one_way
from muster.manifests.compare import Location
from muster.manifests.manifest import ManifestError


@dataclass(slots=True)
class ApplyState:
    """What is cached about an object between reconciles. Losing it costs one request that changes nothing."""

    written_digest: str = ""  # Of the manifest and strategy that the baseline is for.
    baseline: str = ""
    applied_digest: str = ""  # Of the last manifest that was applied without an error.
    owned: bool = False
    adopted: bool | None = None  # None until this process creates or adopts the object.
    note: str = ""  # For status: what a rollback went around, and which fields are left to others.
    autoscalers: AutoscalerFinder = field(default_factory=AutoscalerFinder)
    backoff: DriftBackoff = field(default_factory=DriftBackoff)


class ObjectApplier:
    """Applies one manifest in one reconcile. `owner` is the reference to the work's AppliedManifestWork.

    With `track`, an autoscaler that controls the object is watched, and otherwise it is looked up at each write.
    """

    def __init__(
        self,
        manifest: ResolvedManifest,
        tracked: TrackedObject,
        state: ApplyState,
        owner: Json,
        *,
        keep_adopted: bool,
        writer: Client | None = None,
        track: Track | None = None,
    ) -> None:
        self._manifest, self._tracked, self._state, self._owner = manifest, tracked, state, owner
        self._client, self._resource = writer or tracked.watch.client, tracked.resource
        self._keep_adopted, self._track = keep_adopted, track
        self._requests = WriteRequests(tracked.watch.client, self._client, self._resource, tracked)
        self._writer = ObjectWriter(
            self._requests, manifest, state.autoscalers if track else AutoscalerFinder()
        )
        rollback = manifest.rollback and one_way.has_one_way_changes(manifest.body)
        self._digest = compare.digest(manifest.digest, manifest.strategy, manifest.autoscaler, rollback)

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

    async def _attempt(self, finished: bool, *, may_repeat: bool = True) -> None:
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
            raise terminating_error(live)
        owners = self._desired_owners(live)
        await self._watch_autoscaler()
        drifted = not repairing or self._fingerprint(live) != state.baseline
        if may_write and drifted and self._manifest.strategy.type != "CreateOnly":
            desired = await self._writer.desired_state(live)
            difference = compare.first_difference(compare.without_status(desired.body), live)
            before = live
            if not (repairing and desired.preserved and difference is None):
                work_owners = list(filter(is_work_owner, live["metadata"].get("ownerReferences", [])))
                result = await self._writer.update(
                    desired,
                    live,
                    owners,
                    sole_owner=work_owners == [self._owner],
                    changed=state.written_digest not in ("", self._digest),
                )
                if isinstance(result, Replacement):
                    return await self._replace(live, result, repairing)
                live = result
            if repairing and not compare.same_content(before, live):
                state.backoff.record_repair(
                    now, _describe_drift(self._writer.our_managers, before, difference)
                )
            self._record(live)
            # An autoscaler can go between the list that found it and the start of its watch.
            if await self._watch_autoscaler() and may_repeat:
                return await self._attempt(finished, may_repeat=False)
        await self._set_owners(live)

    async def _watch_autoscaler(self) -> bool:
        """Returns whether it has stopped controlling the object, whose replicas must then be checked again."""
        changed = self._track is not None and await self._state.autoscalers.has_changed(
            self._manifest, self._track
        )
        if changed:
            self._state.baseline = ""
        return changed

    async def _replace(self, live: Json, replacement: Replacement, repairing: bool) -> None:
        old = self._resource.decode(msgspec.json.encode(live))
        if await self._tracked.write(self._client.delete(self._resource, old, unchanged=True)):
            raise ManifestError("it is being deleted; it will then be recreated", reason=reasons.TERMINATING)
        if replacement.body is None:
            return await self._create()
        created = await self._requests.create(replacement.body)
        if repairing:
            self._state.backoff.record_repair(clock.monotonic(), "an immutable field keeps being changed")
        self._record(created)
        await self._set_owners(created)

    async def _set_owners(self, live: Json) -> Json:
        owners = self._desired_owners(live)
        if owners != live["metadata"].get("ownerReferences", []):
            live = self._as_json(await self._tracked.patch_metadata(live, ownerReferences=owners))
        self._state.owned = self._owner in owners
        return live

    async def _create(self) -> None:
        manifest, state = self._manifest, self._state
        self._record(await self._writer.create([self._owner] if manifest.owned else []))
        state.owned, state.adopted = manifest.owned, False

    def _record(self, live: Json) -> None:
        """Makes the server's response the baseline."""
        state = self._state
        state.written_digest, state.baseline = self._digest, self._fingerprint(live)
        state.note = "; ".join(self._writer.notes)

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
        # Whoever changes an atomic map becomes its manager, which shows in managedFields.
        if self._writer.server_side:
            return compare.digest(declared, managed_fields.written_fields(live, self._writer.our_managers))
        return compare.digest(compare.without_status(live) | {"metadata": declared["metadata"]})

    def _as_json(self, response: Document | None) -> Json:
        assert response is not None, "only a delete returns no object"
        return self._tracked.json(response)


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
