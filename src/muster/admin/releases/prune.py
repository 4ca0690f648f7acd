"""Deletes what a release has let go of, and that is still on its clusters."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from muster.admin.releases import control
from muster.admin.releases.kept import is_unchecked, list_kept
from muster.admin.releases.record import list_works
from muster.admin.releases.unchecked_prune import is_container, prune_unchecked
from muster.admin.waiting import watch_until
from muster.api.kept import KEPT, KeptObject, KeptObjects
from muster.api.meta import Document, Object
from muster.api.reasons import kept as reasons
from muster.api.release import PRUNE_NOW, RELEASES, Release
from muster.api.work import APPLIED, PRUNING, WORK_SUMMARIES, WORKS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import NotFound
from muster.manifests.identity import Identity
from muster.releases import stamps
from muster.releases.release_work import ReleaseWork
from muster.runtime.informer import Informer
from muster.runtime.tasks import map_concurrently
from muster.text import listed
from muster.works.reports import current_conditions, deletion_blocker, retained_ordinals


@dataclass(frozen=True)
class PruneConsent:
    """What the user has asked for by name. `everything` implies `data`."""

    data: bool = False
    everything: bool = False

    def covers(self, entry: KeptObject) -> bool:
        """Whether the object is to go even if the reason for keeping it still holds."""
        may_hold_others = entry.reason == reasons.OCCUPIED or (
            entry.reason == reasons.UNCHECKED and is_container(entry)
        )
        return self.everything or (self.data and not may_hold_others)


@dataclass(frozen=True)
class PrunePlan:
    """What the user is shown. Nothing else is deleted."""

    name: str
    namespace: str
    clusters: Collection[str] | None
    release: Release | None
    kept: Sequence[KeptObjects]
    # By cluster, the dropped objects that wait for the revision's health. They can only go on all clusters at once.
    retained: Mapping[str, Collection[Identity]]


async def plan_prune(hub: Client, name: str, namespace: str, clusters: Collection[str] | None) -> PrunePlan:
    """Raises if the release is paused where something would be deleted."""
    release, retained = None, {}
    with suppress(control.ReleasesNotServed):
        release = await control.find(hub, name, namespace)
    kept = await list_kept(hub, name, namespace, clusters)
    if release and not release.deleting:
        retained = await _read_retained(hub, release)
        affected = {found.metadata.namespace for found in kept} | set(retained if clusters is None else ())
        if paused := sorted(filter(release.is_paused_on, affected)):
            raise MusterError(f"{name} is paused on {listed(paused)}; `muster resume {name}` comes first")
    return PrunePlan(name, namespace, clusters, release, kept, retained)


async def prune(hub: Client, plan: PrunePlan, consent: PruneConsent, timeout: float) -> list[KeptObjects]:
    """Returns what is still kept once the agents have done what they may."""
    lists = plan.kept
    if plan.release and plan.retained and plan.clusters is None:
        await _prune_retained(hub, plan.release, plan.retained.keys(), timeout)
        # Data among those objects has only moved to the lists.
        lists = await list_kept(hub, plan.name, plan.namespace)
    shown = {
        (kept.metadata.namespace, entry.identity, entry.uid)
        for kept in plan.kept
        for entry in kept.spec.objects
    }

    def shown_in(kept: KeptObjects) -> list[KeptObject]:
        cluster = kept.metadata.namespace
        return [
            entry
            for entry in kept.spec.objects
            if (cluster, entry.identity, entry.uid) in shown
            or entry.identity in plan.retained.get(cluster, ())
        ]

    failures: dict[str, MusterError] = {}

    async def prune_list(kept: KeptObjects) -> None:
        try:
            if is_unchecked(kept):
                await prune_unchecked(hub, kept, list(filter(consent.covers, shown_in(kept))), timeout)
            elif uids := [entry.uid for entry in shown_in(kept)]:
                request = {"uids": uids, "deleteData": consent.data, "everything": consent.everything}
                with suppress(NotFound):  # Its last entry has just gone.
                    await hub.patch(KEPT, kept.name, kept.metadata.namespace, {"spec": {"prune": request}})
        except MusterError as error:  # One cluster's failure stops no other.
            failures[kept.metadata.namespace] = error

    await map_concurrently(prune_list, lists)
    if not all(map(is_unchecked, lists)):
        await _until_answered(hub, plan, {kept.key for kept in lists}, timeout)
    if failures:
        raise MusterError(
            f"{plan.name} is not pruned on {listed(sorted(failures))}: {failures[min(failures)]}"
        )
    return await list_kept(hub, plan.name, plan.namespace, plan.clusters)


async def _read_retained(hub: Client, release: Release) -> dict[str, set[Identity]]:
    """Only on the clusters that the annotation would reach."""
    retained: dict[str, set[Identity]] = {}
    revision = release.status.target_revision
    unselected = {cluster.name for cluster in release.status.clusters if not cluster.stage}
    unselected.update(release.spec.targets.keep)

    async def read(work: Object) -> None:
        cluster, stamp = work.metadata.namespace, stamps.last_stamp(work)
        if retained_ordinals(work) and stamp and stamp.revision == revision and cluster not in unselected:
            whole = await hub.get(WORKS.seen_as(Document), work.name, cluster)
            found = (await ReleaseWork.read(hub, whole)).retained
            retained.setdefault(cluster, set()).update(found)

    works = await list_works(hub, release.name, release.metadata.namespace)
    await map_concurrently(read, [work for found in works.values() for work in found])
    return retained


async def _prune_retained(hub: Client, release: Release, clusters: Collection[str], timeout: float) -> None:
    name, namespace, revision = release.name, release.metadata.namespace, release.status.target_revision
    metadata = {"uid": release.metadata.uid, "annotations": {PRUNE_NOW: str(revision)}}
    await hub.patch(RELEASES, name, namespace, {"metadata": metadata})
    works = Informer(hub, WORK_SUMMARIES, label=stamps.selector_for(name, namespace))

    def obstacle() -> str:
        for work in works:
            if (cluster := work.metadata.namespace) not in clusters:
                continue
            if (stamp := stamps.last_stamp(work)) and stamp.revision > revision:
                raise MusterError(f"someone else has changed {name} meanwhile")
            conditions = current_conditions(work)
            if retained_ordinals(work) or work.deleting or APPLIED not in conditions or PRUNING in conditions:
                blocker = deletion_blocker(work)
                return (
                    f"{cluster}: {blocker.message if blocker else 'the dropped objects are not deleted yet'}"
                )
        return ""

    await watch_until(works, obstacle, timeout)


async def _until_answered(hub: Client, plan: PrunePlan, keys: Collection[str], timeout: float) -> None:
    lists = Informer(hub, KEPT, label=stamps.selector_for(plan.name, plan.namespace))

    def obstacle() -> str:
        for kept in lists:
            if kept.key in keys and (request := kept.spec.prune):
                waiting = (entry for entry in kept.spec.objects if entry.uid in request.uids)
                detail = next((f" ({entry.kind} {entry.name}: {entry.message})" for entry in waiting), "")
                return f"the agent of {kept.metadata.namespace} has not finished{detail}; the request stays with it"
        return ""

    await watch_until(lists, obstacle, timeout)
