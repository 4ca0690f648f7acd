"""Keeps each Release's Placement, works and status.

It watches releases, their placements and decisions, their works, and the labels, claims and reach of clusters.
Each decision is in the status before any work is written for it, so the hub may be killed at any instant.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from muster import clock
from muster.api.cluster import CLUSTERS, ManagedCluster, check_label_name
from muster.api.placement import PLACEMENTS
from muster.api.release import RELEASE_FINALIZER, RELEASE_LABEL, RELEASES, Phase, Release, ReleaseStatus
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.errors import MusterError
from muster.hub.decisions import STABLE_SECONDS, SelectionReader
from muster.hub.pacing import GATHER_SECONDS_PER_WORK, MAX_TIMER_SECONDS
from muster.hub.releases.cache import ReleaseCache
from muster.hub.releases.planner import PendingWrite, RolloutPlanner
from muster.hub.releases.work_writer import Locks, ReleaseWriter, versions
from muster.kube.errors import Forbidden, Invalid, KubeError
from muster.kube.patch import difference
from muster.releases import history, stamps, store, targets, waves
from muster.releases.cluster_removal import Choice, plan_removal
from muster.releases.cluster_state import WorksByCluster
from muster.releases.status import announced, status_of, status_while_deleting
from muster.runtime.controller import MAX_RETRY_SECONDS, Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import PlacementId, PlacementSelection, SelectionProblem, placement_id

CLUSTERS_PER_PASS = 500  # So that a failure is seen while the rest of a large wave is still unsent.
SCHEDULING_SECONDS = 5  # A Placement is often between two states for a moment, which is not worth reporting.


class Releases(Controller):
    name = "releases"

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._started, self._locks = hub.client, clock.now(), Locks()
        self._memories: dict[str, ReleaseCache] = {}
        self._releases = self.watch(hub.informers.of(RELEASES), when=_intent)
        self._by_placement = self._releases.index("placement", _placement)
        self._counting = self._releases.index("counting", lambda each: [bool(each.spec.targets.count)])
        self._works = self.needs(hub.informers.of(WORK_SUMMARIES))
        self._works_by_owner = self._works.index("release", stamps.owner_of)
        self._works_by_cluster = self._works.by_namespace()
        self._works.listen(self._work_changed)
        self._placements, self._decisions = hub.informers.of(PLACEMENTS), SelectionReader(hub)
        self._decisions.wake(self, self._following)
        self._clusters = self.needs(hub.informers.of(CLUSTERS))
        self._clusters.listen(self._cluster_changed)

    async def reconcile(self, key: str) -> float | None:
        release = self._releases.get(key)
        if release is None:  # Absence is no order to delete. The finalizer is what removes works.
            self._memories.pop(key, None)
            return None
        memory = self._memories.get(key)
        if memory is None or memory.uid != release.metadata.uid:
            memory = self._memories[key] = ReleaseCache(self._client, release)
        try:
            if release.deleting:
                return await self._finalize(release, memory)
            check_label_name(release.name, "release")
            return await self._roll_out(
                await self._releases.add_finalizers(release, RELEASE_FINALIZER), memory
            )
        except MusterError as error:
            if isinstance(error, KubeError) and not isinstance(error, Invalid | Forbidden):
                raise
            await self._announce(release, "Deleting" if release.deleting else "Blocked", str(error))
            return MAX_RETRY_SECONDS if isinstance(error, KubeError | store.NotStored) else None

    async def _roll_out(self, release: Release, memory: ReleaseCache) -> float | None:
        spec = release.spec
        targets.check(spec.targets)
        waves.check(spec.rollout)
        admits, content = targets.admits(spec.targets), await memory.content(release)
        await self._place(release)
        selection = self._decisions.of(release.placement_name, release.metadata.namespace)
        if not selection.whole:
            return await self._await_scheduler(release, memory, selection)
        memory.doubted_since, works, now = None, self._works_of(release), clock.now()
        known = filter(None, map(self._clusters.get, sorted(selection.clusters)))
        chosen = [each for each in known if admits(each) and (each.takes_work or each.name in works)]
        memory.size = len(chosen)
        revisions = history.with_content(release, content.packed.digest, content.objects, now)
        decision = await RolloutPlanner(release, memory, chosen, works, self._started, now).decide(revisions)

        standings = decision.picture.standings
        placement = self._placements.get(selection.placement, _namespace(release))
        wanted = placement.spec.number_of_clusters if placement else None
        choice = Choice(selection.clusters, wanted, selection.problem)
        unchosen = [x for name in sorted(works.keys() - standings.keys()) if (x := self._clusters.get(name))]
        memory.let_through &= {each.name for each in unchosen}
        leaving = plan_removal(release, choice, unchosen, works, standings, memory.let_through, now)
        leaving.waiting |= self._withdrawal_causes(memory, leaving.go)
        status = status_of(
            release, decision.history, decision.picture, decision.failed_stages, leaving, works, choice.doubt
        )
        if (written := await self._report(release, status)) is not release:
            await memory.tidy(release, written)
        memory.let_through.update(leaving.go)

        sendings = [] if spec.paused else [x for x in decision.sendings if self._is_worth_trying(x, works)]
        try:
            await map_concurrently(partial(self._send, release), sendings[:CLUSTERS_PER_PASS])
            unsure = await self._withdraw_unchosen(release, memory, leaving.go, works)
        finally:
            memory.keep_only(decision.editions, busy=bool(sendings))
        if sendings:  # A refusal or a wait brings no event, and must show in the status.
            return len(chosen) * GATHER_SECONDS_PER_WORK
        timers = [decision.picture.course.recheck, leaving.recheck, memory.refusals.recheck(), unsure]
        timers += [
            timer
            for x in decision.editions
            for timer in (x.recheck, None if spec.paused else x.refusals.recheck())
        ]
        due = [each for each in timers if each is not None]
        return min(MAX_TIMER_SECONDS, *due) if due else None

    async def _place(self, release: Release) -> None:
        name, namespace = f"release.{release.name}", _namespace(release)
        present = self._placements.get(name, namespace)
        ours = present is not None and present.metadata.labels.get(RELEASE_LABEL) == release.name
        if release.spec.targets.placement or release.deleting:
            if present and ours and (release.deleting or release.placement_name != name):
                await self._placements.delete(present)
            return
        holders = self._works_of(release) if release.spec.targets.count else ()
        wanted = targets.placement_spec(
            release.spec.targets, self._clusters if release.spec.targets.count else (), holders
        )
        if present is None:
            labels = {"labels": {RELEASE_LABEL: release.name}}
            await self._placements.create(PLACEMENTS.body(name, namespace, labels, spec=wanted))
        elif not ours:
            raise MusterError(
                f"the Placement {name} is not this release's; rename it, or name it in the targets"
            )
        elif patch := difference(present.spec, wanted):
            await self._placements.update(present, {"spec": patch})

    async def _await_scheduler(
        self, release: Release, memory: ReleaseCache, selection: PlacementSelection
    ) -> float | None:
        memory.doubted_since = memory.doubted_since or clock.now()
        if (left := memory.doubted_since + SCHEDULING_SECONDS - clock.now()) > 0:
            return left
        if selection.doubt is SelectionProblem.MISSING:
            await self._announce(release, "Blocked", selection.problem)
        else:
            await self._announce(
                release, "Pending", f"{selection.problem}; is the placement controller running?"
            )
        return None

    def _is_worth_trying(self, sending: PendingWrite, works: WorksByCluster) -> bool:
        edition, cluster, _ = sending
        wait, refusal = edition.waits.get(cluster.name), edition.refusals.get(cluster.name)
        if refusal:
            return cluster.takes_work and refusal.due <= clock.now()
        return cluster.takes_work and not (
            wait and wait[0] == versions([cluster, *works.get(cluster.name, ())])
        )

    async def _send(self, release: Release, sending: PendingWrite) -> None:
        edition, cluster, _ = sending
        await edition.refusals.attempt(cluster.name, partial(self._courier(release).deliver, *sending))

    async def _withdraw_unchosen(
        self, release: Release, memory: ReleaseCache, going: Sequence[str], works: WorksByCluster
    ) -> float | None:
        """Asks the API server before anything goes. Returns when to look again, if no event will say."""
        if not (due := self._due_withdrawals(release, memory, going, works)):
            return None
        if not await self._stands(release):
            return STABLE_SECONDS
        live = await self._decisions.confirm(release.placement_name, _namespace(release))
        excluded = release.spec.targets.exclude
        followed = placement_id(release.placement_name, _namespace(release))

        def allowed(name: str) -> bool:
            unchosen = name not in live.clusters and followed not in self._decisions.choosing(name)
            return name in excluded or (live.settled and unchosen)

        await self._withdraw(release, memory, due, allowed, "its cluster is no longer chosen")
        return memory.size * GATHER_SECONDS_PER_WORK if all(map(allowed, due)) else STABLE_SECONDS

    async def _finalize(self, release: Release, memory: ReleaseCache) -> float | None:
        if RELEASE_FINALIZER not in release.metadata.finalizers:
            return None
        works, place = self._works_of(release), (release.name, _namespace(release))
        if not works:
            # The cache may not have the last works that were made, and nothing would remove them later.
            found = await self._client.list(WORK_SUMMARIES, labels=stamps.selector_for(*place))
            if any(stamps.owner_of(work) for work in found) or not await self._stands(release):
                return STABLE_SECONDS
            await self._place(release)
            await store.discard(self._client, *place, lambda *_: True)
            await self._releases.remove_finalizers(release, RELEASE_FINALIZER)
            return None
        causes = self._withdrawal_causes(memory, list(works))
        for name in works:
            if (cluster := self._clusters.get(name)) and (away := targets.why_unreachable(cluster)):
                causes[name] = f"{away}; its objects are deleted when it is back"
        await self._report(release, status_while_deleting(release, works, causes))
        due = self._due_withdrawals(release, memory, sorted(works), works)
        if due and await self._stands(release):
            await self._withdraw(release, memory, due, lambda _: True, "its release was deleted")
        return len(works) * GATHER_SECONDS_PER_WORK + 0.05 if due else memory.refusals.recheck()

    def _withdrawal_causes(self, memory: ReleaseCache, clusters: Sequence[str]) -> dict[str, str]:
        memory.withdrawals = {name: x for name in clusters if (x := memory.withdrawals.get(name))}
        memory.refusals.keep_only(set(clusters))
        causes = dict.fromkeys(clusters, "it is being removed") | {
            x: y[2] for x, y in memory.withdrawals.items()
        }
        return causes | {name: refusal.cause for name in clusters if (refusal := memory.refusals.get(name))}

    def _due_withdrawals(
        self, release: Release, memory: ReleaseCache, clusters: Sequence[str], works: WorksByCluster
    ) -> list[str]:
        def is_due(name: str) -> bool:
            if refusal := memory.refusals.get(name):
                return refusal.due <= clock.now()
            last = memory.withdrawals.get(name)
            return not last or last[:2] != (versions(works[name]), release.metadata.generation)

        return list(filter(is_due, clusters))[:CLUSTERS_PER_PASS]

    async def _withdraw(
        self,
        release: Release,
        memory: ReleaseCache,
        clusters: Sequence[str],
        allowed: Callable[[str], bool],
        why: str,
    ) -> None:
        async def step(name: str) -> None:
            seen, cause = await self._courier(release, partial(allowed, name)).withdraw(name, why)
            memory.withdrawals[name] = seen, release.metadata.generation, cause

        def attempt(name: str) -> Awaitable[None]:
            return memory.refusals.attempt(name, partial(step, name))

        await map_concurrently(attempt, filter(allowed, clusters))

    def _courier(self, release: Release, allowed: Callable[[], bool] = lambda: True) -> ReleaseWriter:
        def still_wanted() -> bool:
            latest = self._releases.get(release.key)
            return latest is not None and _version(latest) == _version(release) and allowed()

        return ReleaseWriter(self._works, self._locks, release, still_wanted)

    async def _stands(self, release: Release) -> bool:
        """Whether the API server has this very release, saying what the cached one says."""
        live = await self._client.find(RELEASES, release.name, _namespace(release))
        return live is not None and _version(live) == _version(release)

    async def _announce(self, release: Release, phase: Phase, message: str) -> None:
        latest = self._releases.get(release.key)
        if latest and _version(latest) == _version(release):
            await self._report(
                latest, announced(latest, latest.status, phase, message[:1].upper() + message[1:])
            )

    async def _report(self, release: Release, status: ReleaseStatus) -> Release:
        if status == release.status:
            return release
        # The counts are written whole, so that a count of zero shows as 0.
        patch = difference(release.status, status) | {"counts": status.counts}
        return await self._releases.update(release, {"status": patch}, "status")

    def _works_of(self, release: Release) -> WorksByCluster:
        works: dict[str, list[WorkSummary]] = {}
        for work in self._works_by_owner[release.key]:
            works.setdefault(work.metadata.namespace, []).append(work)
        for same in works.values():
            same.sort(key=lambda work: work.name)
        return works

    def _following(self, placement: PlacementId) -> list[str]:
        return [each.key for each in self._by_placement[placement]]

    def _work_changed(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        self._gather({key for work in (old, new) if work for key in stamps.owner_of(work)})

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if (cluster := new or old) is None or (old and new and _facts(old) == _facts(new)):
            return
        keys = {key for each in self._decisions.choosing(cluster.name) for key in self._following(each)}
        keys.update(key for work in self._works_by_cluster[cluster.name] for key in stamps.owner_of(work))
        self._gather(keys | {each.key for each in self._counting[True]})

    def _gather(self, keys: set[str]) -> None:
        for key in keys:
            if self._releases.get(key):
                memory = self._memories.get(key)
                self.queue.add_after(key, memory.size * GATHER_SECONDS_PER_WORK if memory else 0)


def _namespace(release: Release) -> str:
    return release.metadata.namespace


def _version(release: Release) -> tuple[str, int]:
    return release.metadata.uid, release.metadata.generation


def _intent(release: Release) -> object:
    return _version(release), release.metadata.annotations, release.metadata.finalizers


def _placement(release: Release) -> list[PlacementId]:
    return [placement_id(release.placement_name, _namespace(release))]


def _facts(cluster: ManagedCluster) -> object:
    return (
        cluster.metadata.labels,
        cluster.status.cluster_claims,
        cluster.spec.taints,
        targets.why_unreachable(cluster),
    )
