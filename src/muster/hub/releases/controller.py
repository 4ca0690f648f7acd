"""Maintains each Release's Placement, works and status.

Watches releases, their placements and decisions, their works, records, hook runs and kept objects, and the labels,
claims and availability of clusters. Each decision is in the status before any work is written for it, so the hub
may be killed at any instant.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.cluster import CLUSTERS, ManagedCluster, check_label_name
from muster.api.kept import KEPT
from muster.api.meta import Object
from muster.api.release import PRUNE_NOW, RELEASE_FINALIZER, RELEASES, Phase, Release, ReleaseStatus
from muster.api.work import WORK_SUMMARIES, WorkSummary
from muster.errors import MusterError
from muster.hub.accidents import is_collateral
from muster.hub.decisions import STABLE_SECONDS, SelectionReader
from muster.hub.pacing import CLUSTERS_PER_RECONCILE, GATHER_SECONDS_PER_WORK, MAX_TIMER_SECONDS
from muster.hub.piece_store import PieceStore
from muster.hub.releases.action_starter import ActionStarter
from muster.hub.releases.cache import ReleaseCache
from muster.hub.releases.dependencies import Dependencies
from muster.hub.releases.gate_runner import GateRunner
from muster.hub.releases.hook_steps import HookSteps
from muster.hub.releases.inline_secrets import withhold_secrets
from muster.hub.releases.placement import OwnPlacement
from muster.hub.releases.planner import RolloutPlanner
from muster.hub.releases.records import RecordCaches, ReleaseRecords
from muster.hub.releases.removal import ReleaseRemover
from muster.hub.releases.render_queue import RenderQueue
from muster.hub.releases.successors import Successors
from muster.hub.releases.team_access import TeamCaches
from muster.hub.releases.waits import Waits
from muster.hub.releases.work_writer import Locks, PendingWrite, ReleaseWriter, versions
from muster.kube.errors import Forbidden, Invalid, KubeError
from muster.kube.patch import difference
from muster.releases import build_request, health_rules, history, stamps, store, targets, waves
from muster.releases.action_progress import HOOK_STEPS
from muster.releases.cluster_removal import PlacementChoice, plan_removal
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.kept import kept_statuses
from muster.releases.pausing import has_stopped, is_paused
from muster.releases.status import status_of, status_while_deleting, with_failed_hooks, with_kept, with_phase
from muster.runtime import logs
from muster.runtime.controller import MAX_RETRY_SECONDS, Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import PlacementId, PlacementSelection, SelectionProblem, placement_id
from muster.works.sealer import Sealer
from muster.works.sealing import key_id_of

RENDERING_SLOWDOWN = 10
SCHEDULING_SECONDS = 5  # A Placement is often between two states for a moment, which is not worth reporting.


class Releases(Controller):
    name = "releases"
    fair = True

    def __init__(self, hub: Manager, renders: RenderQueue, gates: GateRunner) -> None:
        super().__init__()
        self._client, self._started, self._locks = hub.client, clock.now(), Locks()
        self._caches: dict[str, ReleaseCache] = {}
        self._sealer = Sealer(hub.client)
        self._releases = self.watch(hub.informers.of(RELEASES), when=_intent)
        self._pieces = PieceStore(hub, self._sealer)
        self._pieces.on_loss = lambda: self._gather(set(self._caches))
        self.needs(self._pieces.informer)
        self._by_placement = self._releases.index("placement", _placement)
        self._counting = self._releases.index("counting", lambda release: [bool(release.spec.targets.count)])
        self._works = self.needs(hub.informers.of(WORK_SUMMARIES))
        self._works_by_owner = self._works.index("release", stamps.owner_of)
        self._works_by_cluster = self._works.by_namespace()
        self._works.listen(self._work_changed)
        self._kept = self.watch(hub.informers.of(KEPT), stamps.release_of)
        self._kept_by_release = self._kept.index("release", stamps.release_of)
        self._placement, self._decisions = OwnPlacement(hub), SelectionReader(hub)
        self._decisions.wake(self, self._following)
        self._clusters = self.needs(hub.informers.of(CLUSTERS))
        self._clusters.listen(self._cluster_changed)
        self._records, self._renders = RecordCaches(hub, self), renders
        self._records.listen(self._gather, self._gather_for_cluster)
        self._teams, in_namespace = (
            TeamCaches(hub, self, self._records.abilities),
            self._releases.by_namespace(),
        )
        self._teams.listen(lambda team: self._gather({release.key for release in in_namespace[team]}))
        self._gates, self._dependencies = gates, Dependencies(self._releases, self._is_on, self._gather)
        self._successors = Successors(
            hub.client, self._releases, self._decisions, self._works_of, self._gather
        )
        self._records.records.listen(self._record_changed)
        renders.on_progress = gates.on_verdict = lambda key: self._gather({key})

    async def reconcile(self, key: str) -> float | None:
        release = self._releases.get(key)
        if release is None or release.deleting:
            self._renders.submit(key, {})
            self._gates.ask(key, None)
            self._dependencies.forget(key)
        if release is None:  # Absence is no order to delete. The finalizer is what removes works.
            self._caches.pop(key, None)
            self._teams.forget(key)
            return None
        cache = self._caches.get(key)
        if cache is None or cache.uid != release.metadata.uid:
            cache = self._caches[key] = ReleaseCache(self._client, self._pieces, release)
        try:
            records = ReleaseRecords(self._records, release, await self._teams.access_of(release))
            if release.deleting:
                return await self._finalize(release, cache, records)
            check_label_name(release.name, "release")
            release = await self._releases.add_finalizers(release, RELEASE_FINALIZER)
            await self._set_paused(release, cache)  # First, so that it works whatever else is wrong.
            if await withhold_secrets(self._client, release):
                return None
            if records.team.name and not records.team.scope:
                raise MusterError(
                    f"the team {records.team.name} no longer exists; its workloads stay as they are"
                )
            timers = [await self._roll_out(release, cache, records), cache.pause_refusals.recheck()]
            return _soonest(timers)
        except MusterError as error:
            if isinstance(error, KubeError) and not isinstance(error, Invalid | Forbidden):
                raise
            await self._report_phase(release, "Deleting" if release.deleting else "Blocked", str(error))
            return MAX_RETRY_SECONDS if isinstance(error, KubeError | store.NotStored) else None

    async def _roll_out(self, release: Release, cache: ReleaseCache, records: ReleaseRecords) -> float | None:
        spec = release.spec
        targets.check(spec.targets)
        waves.check(spec.rollout)
        health_rules.check(spec.health_rules)
        build_request.check(spec)
        self._dependencies.check(release)
        if spec.is_built and not build_request.is_built_as_asked(spec):
            return await self._await_build(release)
        admits, content = targets.admits(spec.targets), await cache.content(release)
        await self._placement.reconcile(release, self._works_of(release) if spec.targets.count else ())
        selection = self._decisions.of(release.placement_name, release.metadata.namespace)
        if not selection.whole:
            return await self._await_scheduler(release, cache, selection)
        cache.doubted_since, works, now = None, self._works_of(release), clock.now()
        known = filter(None, map(self._clusters.get, sorted(selection.clusters)))
        selected = [x for x in known if admits(x) and (x.takes_work or x.name in works)]
        cache.size = len(selected)
        sent = max((stamp.revision for same in works.values() for stamp in stamps.stamps_of(same)), default=0)
        sent = max([sent, *(render.revision for record in records.all() for render in record.spec.renders)])
        sent = max([sent, *(record.spec.action.revision for record in records.all())])
        revisions = history.with_content(release, content.packed.digest, content.objects, now, after=sent)
        waits, watching_since = (
            Waits(release, works, self._dependencies, self._successors, now),
            max(self._started, cache.last_paused),
        )
        planner = RolloutPlanner(
            release, cache, selected, works, records, waits, self._gates, watching_since, now
        )
        plan = await planner.plan(revisions)

        progress = plan.snapshot.clusters
        choice = PlacementChoice(selection.clusters, self._placement.wanted_count(release), selection.problem)
        unselected = list(filter(None, map(self._clusters.get, sorted(works.keys() - progress.keys()))))
        cache.guard.begun &= {cluster.name for cluster in unselected}
        removal = plan_removal(release, choice, unselected, works, progress, cache.guard, now)
        unnamed = filter(None, map(self._clusters.get, set(removal.remove) - set(spec.targets.exclude)))
        awaited = await self._successors.causes_to_stay(release, list(unnamed), works)
        remover = self._remover(release, cache, works, records, awaited)
        removal.waiting |= remover.causes(removal.remove)
        status = status_of(
            release, plan.history, plan.snapshot, plan.failed_stages, removal, works, choice.doubt
        )
        status = with_failed_hooks(status, remover.failed_hooks(removal.remove))
        if (
            written := await self._report(release, replace(status, previous_revisions=plan.previous))
        ) is not release:
            await cache.delete_old_content(release, written)
        cache.guard.begun.update(removal.remove)
        self._gates.ask(release.key, plan.gate_check)
        self._dependencies.publish(release, plan.history[-1], plan.snapshot)
        if PRUNE_NOW in release.metadata.annotations and not any(map(_retains, progress.values())):
            # The request is done. Clusters that get the revision later wait for health as usual.
            await self._releases.update(written, {"metadata": {"annotations": {PRUNE_NOW: None}}})
            return 0

        starter = ActionStarter(release, plan.history, records, self._renders, self._wanted(release))
        self._renders.submit(
            release.key,
            {
                write.cluster.name: partial(starter.start, write, works.get(write.cluster.name, ()))
                for write in plan.writes
                if write.step == "Rendering"
            },
        )
        writes = [
            write for write in plan.writes if write.step != "Rendering" and _is_worth_trying(write, works)
        ]
        busy = bool(writes) or not self._renders.is_idle(release.key)
        try:
            await map_concurrently(
                partial(self._write, release, cache, works, records), writes[:CLUSTERS_PER_RECONCILE]
            )
            unsure = await remover.from_unselected(removal.remove, self._decisions)
        finally:
            cache.keep_only(plan.revisions, busy=busy)
        if writes:  # A refusal or a wait brings no event, and must show in the status.
            return self._gather_seconds(release.key)
        if not busy:
            await cache.renders.collect(records.all())
        timers = [plan.snapshot.stages.recheck, removal.recheck, cache.removal_refusals.recheck(), unsure]
        timers += [waits.recheck, MAX_RETRY_SECONDS if awaited else None]
        timers += [revision.reader.recheck for revision in plan.revisions]
        timers += [
            delay.due - clock.now()
            for revision in plan.revisions
            for delay in revision.render_delays.values()
            if delay.held_with is None and delay.due > now
        ]
        retrying = {write.revision for write in plan.writes if write.cluster.takes_work}
        return _soonest(timers + [revision.refusals.recheck() for revision in retrying])

    async def _await_build(self, release: Release) -> float | None:
        build = release.status.build
        if build and build.reason and build.request == build_request.request_of(release.spec):
            await self._report_phase(
                release, "AwaitingApproval" if build.approval else "Blocked", build.message
            )
        else:
            await self._report_phase(release, "Pending", "its content is being built")
        return None

    async def _await_scheduler(
        self, release: Release, cache: ReleaseCache, selection: PlacementSelection
    ) -> float | None:
        cache.doubted_since = cache.doubted_since or clock.now()
        if (left := cache.doubted_since + SCHEDULING_SECONDS - clock.now()) > 0:
            return left
        if selection.doubt is SelectionProblem.MISSING:
            await self._report_phase(release, "Blocked", selection.problem)
        else:
            await self._report_phase(
                release, "Pending", f"{selection.problem}; is the placement controller running?"
            )
        return None

    def _write(
        self,
        release: Release,
        cache: ReleaseCache,
        works: WorksByCluster,
        records: ReleaseRecords,
        write: PendingWrite,
    ) -> Awaitable[None]:
        name, writer = write.cluster.name, self._writer(release)
        own = works.get(name, ())

        async def act() -> None:
            if write.record is None or write.step not in HOOK_STEPS:
                return await writer.act(write, own)
            if write.step == "PreHooks" and own:
                render = await cache.renders.load(write.record.spec.action.render)
                await writer.freeze_hooks(name, own, render.hooks)
            await self._hooks(release, cache, records).advance(write.record, own, write.revision_time)

        return write.revision.refusals.attempt(name, act)

    async def _set_paused(self, release: Release, cache: ReleaseCache) -> None:
        differing = {
            work.metadata.namespace
            for work in self._works_by_owner[release.key]
            if is_paused(work) != release.is_paused_on(work.metadata.namespace) and not work.deleting
        }
        due = [
            name for name in sorted(differing) if (cluster := self._clusters.get(name)) and cluster.takes_work
        ]
        cache.pause_refusals.keep_only(set(due))
        if due:
            cache.last_paused, writer = clock.now(), self._writer(release)
            await map_concurrently(
                lambda x: cache.pause_refusals.attempt(x, partial(writer.set_paused, x)), due
            )

    async def _finalize(self, release: Release, cache: ReleaseCache, records: ReleaseRecords) -> float | None:
        if RELEASE_FINALIZER not in release.metadata.finalizers:
            return None
        works = self._works_of(release)
        remover = self._remover(release, cache, works, records, awaited={})
        if await is_collateral(self._client, RELEASES, release):
            logs.warning("a release went with its namespace or CRD; its works stay", release=release.key)
        elif works:
            causes = remover.causes(list(works))
            for name in works:
                if (cluster := self._clusters.get(name)) and (
                    unreachable := targets.why_unreachable(cluster)
                ):
                    causes[name] = f"{unreachable}; its objects are deleted when it is back"
            status = status_while_deleting(release, works, causes)
            await self._report(release, with_failed_hooks(status, remover.failed_hooks(works)))
            return await remover.from_all()
        elif not self._renders.is_idle(release.key):
            return None  # The end of each job wakes it.
        elif not await remover.finish():
            return STABLE_SECONDS
        await self._placement.reconcile(release, ())
        await self._releases.remove_finalizers(release, RELEASE_FINALIZER)
        return None

    def _remover(
        self,
        release: Release,
        cache: ReleaseCache,
        works: WorksByCluster,
        records: ReleaseRecords,
        awaited: Mapping[str, str],
    ) -> ReleaseRemover:
        writer, hooks = partial(self._writer, release), partial(self._hooks, release, cache, records)
        needed = partial(self._dependencies.why_needed, release)
        return ReleaseRemover(
            self._client, release, cache, works, records, self._clusters, writer, hooks, needed, awaited
        )

    def _writer(self, release: Release, allowed: Callable[[], bool] = lambda: True) -> ReleaseWriter:
        wanted = self._wanted(release, allowed)
        return ReleaseWriter(
            self._works, self._kept, self._locks, self._sealer, self._pieces, release, wanted
        )

    def _hooks(
        self,
        release: Release,
        cache: ReleaseCache,
        records: ReleaseRecords,
        allowed: Callable[[], bool] = lambda: True,
    ) -> HookSteps:
        return HookSteps(release, records, cache.renders, self._wanted(release, allowed))

    def _wanted(self, release: Release, allowed: Callable[[], bool] = lambda: True) -> Callable[[], bool]:
        def still_wanted() -> bool:
            latest = self._releases.get(release.key)
            return latest is not None and latest.spec_version == release.spec_version and allowed()

        return still_wanted

    async def _report_phase(self, release: Release, phase: Phase, message: str) -> None:
        self._dependencies.forget(release.key)
        latest = self._releases.get(release.key)
        if latest and latest.spec_version == release.spec_version:
            await self._report(
                latest, with_phase(latest, latest.status, phase, message[:1].upper() + message[1:])
            )

    async def _report(self, release: Release, status: ReleaseStatus) -> Release:
        pausing = {
            name
            for work in self._works_by_owner[release.key]
            if release.is_paused_on(name := work.metadata.namespace) and not has_stopped(work)
            if (cluster := self._clusters.get(name)) and not targets.why_unreachable(cluster)
        }
        status = with_kept(
            replace(status, pausing=len(pausing), build=release.status.build),
            kept_statuses(self._kept_by_release[release.key]),
        )
        if status == release.status:
            return release
        # The counts are written whole, so that a count of zero shows as 0.
        patch = difference(release.status, status) | {"counts": status.counts}
        return await self._releases.update(release, {"status": patch}, "status")

    def _works_of(self, release: Release) -> WorksByCluster:
        works: dict[str, list[WorkSummary]] = {}
        for work in self._works_by_owner[release.key]:
            works.setdefault(work.metadata.namespace, []).append(work)
        for record in self._records.by_release[
            release.key
        ]:  # Hooks run before the first work, and after the last.
            works.setdefault(record.metadata.namespace, [])
        for same in works.values():
            same.sort(key=lambda work: work.name)
        return works

    def _following(self, placement: PlacementId) -> list[str]:
        return [release.key for release in self._by_placement[placement]]

    def _work_changed(self, old: WorkSummary | None, new: WorkSummary | None) -> None:
        self._gather({key for work in (old, new) if work for key in stamps.owner_of(work)})
        for key in stamps.owner_of(old) if old and not new else ():
            self._dependencies.left(key)

    def _record_changed(self, old: Object | None, new: Object | None) -> None:
        for key in stamps.release_of(old) if old and not new else ():
            self._dependencies.left(key)

    def _is_on(self, release: Release, cluster: str) -> bool:
        record = self._records.records.get(
            stamps.base_name(release.name, release.metadata.namespace), cluster
        )
        return bool(record) or any(release.key in stamps.owner_of(x) for x in self._works_by_cluster[cluster])

    def _cluster_changed(self, old: ManagedCluster | None, new: ManagedCluster | None) -> None:
        if (cluster := new or old) and not (old and new and _facts(old) == _facts(new)):
            self._gather_for_cluster(cluster.name)

    def _gather_for_cluster(self, name: str) -> None:
        keys = {
            key
            for placement in self._decisions.placements_selecting(name)
            for key in self._following(placement)
        }
        keys.update(key for work in self._works_by_cluster[name] for key in stamps.owner_of(work))
        self._gather(keys | {release.key for release in self._counting[True]})

    def _gather(self, keys: set[str]) -> None:
        for key in keys:
            if self._releases.get(key):
                self.queue.add_after(key, self._gather_seconds(key))

    def _gather_seconds(self, key: str) -> float:
        """While clusters wait for helm, looking at all of them again only takes CPU from it."""
        size = cache.size if (cache := self._caches.get(key)) else 0
        return size * GATHER_SECONDS_PER_WORK * (1 if self._renders.is_idle(key) else RENDERING_SLOWDOWN)


def _is_worth_trying(write: PendingWrite, works: WorksByCluster) -> bool:
    cluster = write.cluster
    wait, refusal = write.revision.waits.get(cluster.name), write.revision.refusals.get(cluster.name)
    if refusal:
        return cluster.takes_work and refusal.due <= clock.now()
    unchanged = wait and wait.still_holds(write.step, versions([cluster, *works.get(cluster.name, ())]))
    return cluster.takes_work and not unchanged


def _retains(progress: ClusterProgress) -> bool:
    return bool(progress.retained) and progress.wave is not None and not progress.blocked


def _soonest(timers: list[float | None]) -> float | None:
    due = [timer for timer in timers if timer is not None]
    return min(MAX_TIMER_SECONDS, *due) if due else None


def _intent(release: Release) -> object:
    return (
        release.spec_version,
        release.metadata.annotations,
        release.metadata.finalizers,
        release.status.build,
    )


def _placement(release: Release) -> list[PlacementId]:
    return [placement_id(release.placement_name, release.metadata.namespace)]


def _facts(cluster: ManagedCluster) -> object:
    return (
        cluster.metadata.labels,
        cluster.status.cluster_claims,
        cluster.spec.taints,
        key_id_of(cluster),
        targets.why_unreachable(cluster),
    )
