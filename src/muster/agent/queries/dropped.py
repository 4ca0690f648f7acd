"""Predicts which of the objects that leave an application's works would be deleted, and why the others would stay."""

from collections.abc import Sequence

from msgspec.structs import replace

from muster.agent.work.data import VOLUME_CLAIMS, DataFinder
from muster.agent.work.deletion_decision import NO_ACCESS, DeletionDecision, predict_deletions, rules_of
from muster.agent.work.executor import ExecutorChecker
from muster.agent.work.resolver import ManifestResolver, ResolvedManifest
from muster.api.meta import Json, Object
from muster.api.query import ChangeAction, DroppedObject, ObjectChange
from muster.api.reasons import kept as reasons
from muster.api.work import ManifestWork, Workload
from muster.errors import MusterError
from muster.kube.absence import NotServed, find_strictly
from muster.kube.client import Client
from muster.kube.errors import Unreachable
from muster.manifests.identity import Identity
from muster.manifests.kinds import group_kind
from muster.releases.changes import (
    ADOPTED_CAUSE,
    DATA_CAUSE,
    IN_USE_CAUSE,
    POLICY_CAUSE,
    change_of,
    is_volume,
)
from muster.runtime.cache import Cache


class DropPreview:
    """For one question. `own` are the application's works, and `works` all of the cluster's."""

    def __init__(
        self,
        client: Client,
        resolver: ManifestResolver,
        hub_hash: str,
        own: Sequence[ManifestWork],
        works: Cache[ManifestWork],
    ) -> None:
        self._client, self._resolver, self._hub_hash, self._own = client, resolver, hub_hash, own
        self._data, self._live_works = DataFinder(client, resolver.discovery), works
        # What the application's works hold says nothing about what they would hold. The question says that.
        names = {work.name for work in own}
        self._works = [
            replace(work, spec=replace(work.spec, workload=Workload())) if work.name in names else work
            for work in works
        ]
        self._changes: dict[Identity, ObjectChange] = {}
        self.claims: list[ObjectChange] = []  # Of the StatefulSets that would be deleted.

    async def run(self, dropped: Sequence[DroppedObject]) -> list[ObjectChange]:
        for work in self._own if dropped else ():
            await self._predict_for(work, dropped)
        return [self._changes.get(entry.identity) or change_of(entry.identity, "None") for entry in dropped]

    async def _predict_for(self, work: ManifestWork, dropped: Sequence[DroppedObject]) -> None:
        manifests = {identity_of(manifest): manifest for manifest in await self._resolver.resolve(work)}
        executor, entries, objects = ExecutorChecker(self._client, work, self._live_works), {}, {}
        for entry in dropped:
            # The hub may have given a namespace to a kind that turns out to be cluster-scoped.
            unscoped = None if entry.moved else manifests.get((entry.group, entry.kind, "", entry.name))
            manifest = manifests.get(entry.identity) or unscoped
            if manifest and not executor.reaches(manifest.ref):
                self._changes[entry.identity] = _as_change(entry.identity, NO_ACCESS)
            elif manifest and (live := await self._read(entry, manifest, executor)):
                entries[manifest.ref], objects[manifest.ref] = (entry, manifest), live
        if not objects:
            return
        decisions = await predict_deletions(
            self._client, self._resolver.discovery, self._hub_hash, work, objects, self._works
        )
        rules = rules_of(work)
        for ref, (entry, manifest) in entries.items():
            decision = decisions[ref]
            if rules.should_orphan(ref):
                decision = DeletionDecision("Keep", reasons.ORPHANED, POLICY_CAUSE)
            elif decision.action == "Delete" and entry.in_use:
                decision = DeletionDecision("Keep", reasons.OCCUPIED, IN_USE_CAUSE)
            change = _as_change(identity_of(manifest), decision)
            if change.action == "Delete" and rules.allows_data(ref, objects[ref]):
                change.data = bool(decision.deleted_claims or await self._data.find(objects[ref]))
            self._changes[entry.identity] = change
            self.claims += [_claim(claim, "Delete", "") for claim in decision.deleted_claims]
            self.claims += [_claim(claim, "Keep", DATA_CAUSE) for claim in decision.kept_claims]

    async def _read(
        self, entry: DroppedObject, manifest: ResolvedManifest, executor: ExecutorChecker
    ) -> Json | None:
        """None if the object is absent, or cannot be read. The latter is noted as its change."""
        try:
            if manifest.resource is None:  # The cluster may serve its kind at another version.
                raise manifest.error or MusterError("it names no object")
            await executor.check(manifest.ref, manifest.resource.version, "get")
            document = await find_strictly(self._client, manifest.resource, manifest.name, manifest.namespace)
        except Unreachable:
            raise
        except MusterError as error:
            if not (isinstance(error, NotServed) and manifest.crd_pending):
                message = f"it may be deleted, but cannot be checked: {error}"
                self._changes[entry.identity] = change_of(entry.identity, "Unknown", message=message)
            return None
        return document.json() if document else None


def identity_of(manifest: ResolvedManifest) -> Identity:
    return *group_kind(manifest.body), manifest.namespace, manifest.name


def _as_change(object_id: Identity, decision: DeletionDecision) -> ObjectChange:
    reason = decision.reason
    data = is_volume(object_id) or reason == reasons.HOLDS_DATA
    if decision.action == "Delete":
        return change_of(object_id, "Delete", data=data)
    if decision.action == "Wait" and reason != reasons.SHARED:
        return change_of(
            object_id,
            "Unknown",
            data=data,
            reason=reason,
            message=f"its deletion would wait: {decision.message}",
        )
    message = {reasons.ADOPTED: ADOPTED_CAUSE, reasons.DATA: DATA_CAUSE}.get(reason, decision.message)
    return change_of(object_id, "Keep", data=data, reason=reason, message=message)


def _claim(claim: Object, action: ChangeAction, message: str) -> ObjectChange:
    object_id = VOLUME_CLAIMS.group, VOLUME_CLAIMS.kind, claim.metadata.namespace, claim.name
    return change_of(object_id, action, data=True, message=message)
