"""Decides, without writing anything, what happens to the objects that a work lets go of.

The agent's deletions carry out these decisions, and `predict_deletions` reports them, so the two cannot disagree.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from muster.agent.work import ownership
from muster.agent.work.applied_work import applied_work_name, is_work_owner
from muster.agent.work.data import VOLUME_CLAIMS, DataFinder, is_claim_or_volume
from muster.agent.work.foreign_objects import find_foreign_object
from muster.agent.work.resolver import ManifestResolver, ObjectRef, ResolvedManifest, orphan_test
from muster.agent.work.shared_objects import UNREAD, SharedObjects, containers_of, index_of, is_container
from muster.api.kept import DELETE_DATA, KEPT_FROM
from muster.api.meta import Json, Object
from muster.api.reasons import kept as reasons
from muster.api.release import KEEP_OCCUPIED, PAUSED
from muster.api.work import APPLIED_WORKS, ManifestWork
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import ApiError
from muster.works.orphaning import HELM_POLICY


@dataclass(frozen=True)
class DeletionDecision:
    action: Literal["Delete", "Keep", "Wait"]
    reason: str = ""  # From api.reasons.kept, unless it is deleted.
    message: str = ""
    # For a StatefulSet that is deleted: the claims of its volumeClaimTemplates that stay, and those that go too.
    kept_claims: Sequence[Object] = ()
    deleted_claims: Sequence[Object] = ()

    @property
    def is_listed(self) -> bool:
        """Whether the object goes into the work's KeptObjects."""
        return self.action == "Keep" and self.reason in (
            reasons.DATA,
            reasons.HOLDS_DATA,
            reasons.OCCUPIED,
            reasons.NO_ACCESS,
        )


NO_ACCESS = DeletionDecision("Keep", reasons.NO_ACCESS, "its team no longer has this cluster or namespace")


@dataclass(frozen=True)
class DeletionRules:
    """What a work says about deleting its objects. The defaults are for objects whose work is gone."""

    should_orphan: Callable[[ObjectRef], bool] = lambda _: False
    delete_data: bool = False
    # Whether each manifest that is still in the work has DELETE_DATA. For a dropped one, the live object says.
    manifest_consent: Mapping[ObjectRef, bool] = field(default_factory=dict)
    keep_occupied: bool = False  # A Namespace or CRD also stays for objects that no work created.
    # Works that are deleted together arrive one by one. So a Namespace or CRD that contains another work's objects
    # first waits for them to be deleted, and is kept only after that wait.
    wait_until_empty: bool = False
    reaches: Callable[[ObjectRef], bool] = lambda _: True  # A team deletes nothing that it has lost.

    def allows_data(self, ref: ObjectRef, live: Json) -> bool:
        return self.delete_data or self.manifest_consent.get(ref, _consents(live))


def rules_of(work: ManifestWork, manifests: Sequence[ResolvedManifest] = ()) -> DeletionRules:
    """Pass the work's manifests when their objects go too, as when the work is deleted."""
    unowned, is_orphaned = {manifest.ref for manifest in manifests if not manifest.owned}, orphan_test(work)
    return DeletionRules(
        lambda ref: ref in unowned or is_orphaned(ref),
        delete_data=work.metadata.annotations.get(DELETE_DATA) == "true",
        manifest_consent={manifest.ref: _consents(manifest.body) for manifest in manifests},
        keep_occupied=work.metadata.annotations.get(KEEP_OCCUPIED) == "true",
    )


def claim_ref(claim: Object) -> ObjectRef:
    return ObjectRef(VOLUME_CLAIMS.group, VOLUME_CLAIMS.plural, claim.metadata.namespace, claim.name)


async def predict_deletions(
    client: Client,
    discovery: Discovery,
    hub_hash: str,
    work: ManifestWork,
    dropped: Mapping[ObjectRef, Json],
    works: Iterable[ManifestWork],
) -> dict[ObjectRef, DeletionDecision]:
    """What would happen to these live objects if the work dropped them.

    `works` are all of the cluster's works. Their manifests count as staying, but for this work's dropped ones.
    """
    works = list(works)
    applied_work = await client.find(APPLIED_WORKS, applied_work_name(hub_hash, work.name))
    shared = SharedObjects(
        index_of(works), ManifestResolver(discovery), {(work.name, ref) for ref in dropped}
    )
    names = {applied_work_name(hub_hash, other.name) for other in (work, *works)}
    uid = applied_work.metadata.uid if applied_work else ""
    decider = DeletionDecider(client, discovery, shared, names, uid, rules_of(work), dropped)
    decisions = {}
    for ref in sorted(dropped, key=is_container):
        decisions[ref] = await decider.decide(ref, dropped[ref])
    return decisions


class DeletionDecider:
    """Lives for one batch of objects. Ask about Namespaces and CRDs last, since they depend on their contents."""

    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        shared: SharedObjects,
        applied_work_names: Container[str],
        applied_work_uid: str,
        rules: DeletionRules,
        batch: Collection[ObjectRef],
    ) -> None:
        """`applied_work_names` are those of all the cluster's works, whose objects are not foreign."""
        self._client, self._discovery, self._shared = client, discovery, shared
        self._applied_work_names, self._uid = applied_work_names, applied_work_uid
        self._rules, self._batch = rules, batch
        self._data = DataFinder(client, discovery)
        self._deleted_uids: set[str] = set()
        # The Namespaces and CRDs that must stay for an object of the batch, each with such an object.
        self._with_orphans = {
            container: ref
            for ref in sorted(batch)
            if rules.should_orphan(ref)
            for container in containers_of(ref)
        }
        self._with_data: dict[ObjectRef, ObjectRef] = {}
        self._with_waiting: set[ObjectRef] = set()

    async def decide(self, ref: ObjectRef, live: Json) -> DeletionDecision:
        try:
            decision = await self._decide(ref, live)
        except ApiError as error:
            decision = DeletionDecision("Wait", reasons.CHECK_FAILED, f"it cannot be checked: {error}")
        if decision.action == "Delete":
            claim_uids = (claim.metadata.uid for claim in decision.deleted_claims)
            self._deleted_uids |= {live["metadata"]["uid"], *claim_uids}
        elif decision.action == "Wait":
            self._with_waiting.update(containers_of(ref))
        elif decision.is_listed or ownership.annotation_of(live, KEPT_FROM):
            for container in containers_of(ref):
                self._with_data[container] = min(ref, self._with_data.get(container, ref))
        return decision

    async def may_still_delete(self, claim: Object) -> bool:
        """For one of a decision's `deleted_claims` that has been read again."""
        if _asks_to_stay(claim) or self._is_spoken_for(claim):
            return False
        return not await self._shared.work_listing(claim_ref(claim))

    async def _decide(self, ref: ObjectRef, live: Json) -> DeletionDecision:
        if not ownership.is_owned_by(live, self._uid):
            return DeletionDecision("Keep", reasons.ADOPTED, "the work does not own it")
        if self._rules.should_orphan(ref):
            return DeletionDecision("Keep", reasons.ORPHANED, "the work says to leave it in place")
        if any(map(is_work_owner, ownership.owners_without(live, self._uid))):
            return DeletionDecision("Keep", reasons.SHARED, "another work owns it too")
        if claim := await self._shared.work_listing(ref):
            if claim.will_own:
                message = UNREAD if claim.is_unread else f"waiting for the work {claim.work_name} to adopt it"
                return DeletionDecision("Wait", reasons.SHARED, message)
            return DeletionDecision("Keep", reasons.SHARED, f"the work {claim.work_name} has it too")
        if not self._rules.reaches(ref):
            return NO_ACCESS
        if live["metadata"].get("deletionTimestamp"):
            return DeletionDecision("Delete")
        if ownership.is_paused_at_cluster(live):
            return DeletionDecision("Wait", reasons.PAUSED, f"it is paused by its annotation {PAUSED}")
        if is_container(ref):
            return await self._decide_container(ref, live)
        allows_data = self._rules.allows_data(ref, live)
        if not allows_data and (data := await self._data.find(live)):
            if is_claim_or_volume(live):
                return DeletionDecision("Keep", reasons.DATA, f"{data} is data")
            return _holds(data)
        claims = [claim for claim in await self._data.template_claims(live) if await self._is_left(claim)]
        deleted = [claim for claim in claims if allows_data and not _asks_to_stay(claim)]
        kept = [claim for claim in claims if claim not in deleted]
        return DeletionDecision("Delete", kept_claims=kept, deleted_claims=deleted)

    async def _decide_container(self, ref: ObjectRef, live: Json) -> DeletionDecision:
        rules = self._rules
        if ref in self._with_waiting:
            return DeletionDecision("Wait", reasons.OCCUPIED, "waiting for its contents to be deleted")
        work_name = await self._shared.work_with_objects_in(ref)
        contents = work_name and f"objects of the work {work_name}"
        if not (contents and rules.wait_until_empty):
            if not rules.allows_data(ref, live) and (data := await self._data.find(live, self._deleted_uids)):
                return _holds(data)
            if ref in self._with_data:
                return _holds(str(self._with_data[ref]))
            if ref in self._with_orphans:
                return DeletionDecision("Keep", reasons.OCCUPIED, f"it contains {self._with_orphans[ref]}")
        if not contents and rules.keep_occupied:
            contents = await find_foreign_object(
                self._client, self._discovery, ref, self._applied_work_names, self._deleted_uids
            )
        if not contents:
            return DeletionDecision("Delete")
        action: Literal["Keep", "Wait"] = "Wait" if rules.wait_until_empty else "Keep"
        return DeletionDecision(action, reasons.OCCUPIED, f"it contains {contents}")

    async def _is_left(self, claim: Object) -> bool:
        """Whether a StatefulSet's claim is left to it, and so has to be listed. In doubt, it is."""
        other = await self._shared.work_listing(claim_ref(claim))
        return not self._is_spoken_for(claim) and (other is None or other.is_unread)

    def _is_spoken_for(self, claim: Object) -> bool:
        """One that a work delivers or orphans is that work's matter."""
        ref = claim_ref(claim)
        return (
            ref in self._batch
            or self._rules.should_orphan(ref)
            or any(owner.kind == APPLIED_WORKS.kind for owner in claim.metadata.owner_references)
        )


def _holds(data: str) -> DeletionDecision:
    return DeletionDecision("Keep", reasons.HOLDS_DATA, f"deleting it would delete {data}")


def _consents(obj: Json) -> bool:
    return ownership.annotation_of(obj, DELETE_DATA) == "true"


def _asks_to_stay(claim: Object) -> bool:
    annotations = claim.metadata.annotations
    return annotations.get(HELM_POLICY, "").strip().lower() == "keep" or annotations.get(PAUSED) == "true"
