"""Removes a release from clusters. Caches only suggest what to remove: the API server is asked before anything goes."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial

from muster import clock
from muster.api.cluster import ManagedCluster
from muster.api.cluster_release import CLUSTER_RELEASES, ReleaseAction
from muster.api.kept import KEPT, UNCHECKED_LABEL, PruneRequest
from muster.api.release import RELEASES, Release
from muster.api.work import WORK_SUMMARIES
from muster.hub.accidents import is_collateral
from muster.hub.decisions import STABLE_SECONDS, SelectionReader
from muster.hub.pacing import CLUSTERS_PER_RECONCILE, GATHER_SECONDS_PER_WORK
from muster.hub.releases.cache import ReleaseCache, RemovalStep
from muster.hub.releases.hook_steps import HookSteps
from muster.hub.releases.records import ReleaseRecords
from muster.hub.releases.work_writer import ReleaseWriter, versions
from muster.kube.client import Client
from muster.releases import stamps, store
from muster.releases.cluster_state import WorksByCluster
from muster.runtime.cache import Cache
from muster.runtime.tasks import map_concurrently
from muster.scheduling.selection import placement_id


class ReleaseRemover:
    """For one reconcile. `writer` and `hooks` make helpers that stop once the given test is false.

    `awaited` says, by cluster, why the objects stay for another release.
    """

    def __init__(
        self,
        client: Client,
        release: Release,
        cache: ReleaseCache,
        works: WorksByCluster,
        records: ReleaseRecords,
        clusters: Cache[ManagedCluster],
        writer: Callable[[Callable[[], bool]], ReleaseWriter],
        hooks: Callable[[Callable[[], bool]], HookSteps],
        why_needed: Callable[[str], str],
        awaited: Mapping[str, str],
    ) -> None:
        self._client, self._release, self._cache, self._works, self._writer = (
            client,
            release,
            cache,
            works,
            writer,
        )
        self._records, self._clusters, self._hooks = records, clusters, hooks
        self._identity, self._why_needed = (release.name, release.metadata.namespace), why_needed
        self._awaited = awaited

    def causes(self, clusters: Sequence[str]) -> dict[str, str]:
        """Why each of the clusters still has the release. It forgets all others."""
        cache = self._cache
        cache.removals = {name: cache.removals[name] for name in clusters if name in cache.removals}
        cache.removal_refusals.keep_only(set(clusters))
        causes = dict.fromkeys(clusters, "it is being removed") | {
            x: last.cause for x, last in cache.removals.items()
        }
        causes |= self._awaited
        causes |= {name: refusal.cause for name in clusters if (refusal := cache.removal_refusals.get(name))}
        causes |= {name: cause for name in clusters if (cause := self._why_needed(name))}
        return causes | {name: action.message for name, action in self.failed_hooks(clusters).items()}

    def failed_hooks(self, clusters: Iterable[str]) -> dict[str, ReleaseAction]:
        """By cluster, the deletions whose hook has failed and is not to be run again."""
        attempt = self._release.spec.delete_attempt
        records = (self._records.get(name) for name in clusters if self._release.runs_hooks_on(name))
        return {
            record.metadata.namespace: action
            for record in records
            if record
            and (action := record.spec.action).type == "Delete"
            and action.reason
            and action.delete_attempt == attempt
        }

    async def from_unselected(self, clusters: Sequence[str], decisions: SelectionReader) -> float | None:
        """Returns when to look again, if no event will say."""
        if not (due := self._due(clusters)):
            return None
        release = self._release
        # A namespace that is being deleted loses its set bindings one by one, and each deselects clusters.
        if not await self._is_current() or await is_collateral(self._client, RELEASES, release):
            return STABLE_SECONDS
        live = await decisions.confirm(release.placement_name, release.metadata.namespace)
        followed = placement_id(release.placement_name, release.metadata.namespace)

        def allowed(name: str) -> bool:
            unselected = name not in live.clusters and followed not in decisions.placements_selecting(name)
            return name in release.spec.targets.exclude or (live.settled and unselected)

        await self._remove(due, allowed, "its cluster is no longer selected")
        return self._cache.size * GATHER_SECONDS_PER_WORK if all(map(allowed, due)) else STABLE_SECONDS

    async def from_all(self) -> float | None:
        """For a release that has been deleted."""
        if not (due := self._due(sorted(self._works))):
            return self._cache.removal_refusals.recheck()
        if await self._is_current():
            await self._remove(due, lambda _: True, "its release was deleted")
        return len(self._works) * GATHER_SECONDS_PER_WORK + 0.05

    async def finish(self) -> bool:
        """Removes what a deleted release leaves on the hub. False if it still has works after all."""
        selector = stamps.selector_for(*self._identity)
        # The cache may not have the last works that were made, and nothing would remove them later.
        found = await self._client.list(WORK_SUMMARIES, labels=selector)
        if any(map(stamps.owner_of, found)) or not await self._is_current():
            return False
        if await self._client.list(CLUSTER_RELEASES, labels=selector):
            return False
        team = self._records.team
        if self._release.deletes_data:  # Also the data that earlier revisions and removals have left.
            for kept in await self._client.list(KEPT, labels=selector):
                if UNCHECKED_LABEL not in kept.metadata.labels and team.reaches(kept.metadata.namespace):
                    uids, everything = (
                        [x.uid for x in kept.spec.objects],
                        self._release.spec.deletion == "Everything",
                    )
                    await self._client.update(
                        KEPT, kept, {"spec": {"prune": PruneRequest(uids, True, everything, team.name)}}
                    )
        for kind in store.RENDERS, store.REVISIONS:
            await store.discard(self._client, *self._identity, lambda *_: True, kind)
        return True

    def _due(self, clusters: Sequence[str]) -> list[str]:
        def is_due(name: str) -> bool:
            if self._records.team.is_losing(name):  # Or the agent would delete what the team has lost.
                return False
            if self._why_needed(name):
                return False
            if refusal := self._cache.removal_refusals.get(name):
                return refusal.due <= clock.now()
            seen = versions(self._works[name]) + self._records.versions(name)
            step = RemovalStep(seen, self._release.metadata.generation, name in self._awaited)
            return self._cache.removals.get(name) != step

        return list(filter(is_due, clusters))[:CLUSTERS_PER_RECONCILE]

    async def _remove(self, clusters: Sequence[str], allowed: Callable[[str], bool], why: str) -> None:
        async def step(name: str) -> None:
            hooks, works = self._hooks(partial(allowed, name)), self._works[name]
            seen, hook_state, cluster = (
                versions(works),
                self._records.versions(name),
                self._clusters.get(name),
            )
            if name in self._awaited:
                await self._writer(partial(allowed, name)).hand_over(name)
                cause = "it is being removed"
            elif not (cause := await hooks.before_removal(name, cluster, works)):
                seen, cause = await self._writer(partial(allowed, name)).remove(name, why)
                if not seen:
                    cause = await hooks.after_removal(name, cluster) or cause
            self._cache.removals[name] = RemovalStep(
                seen + hook_state, self._release.metadata.generation, name in self._awaited, cause
            )

        def attempt(name: str) -> Awaitable[None]:
            return self._cache.removal_refusals.attempt(name, partial(step, name))

        await map_concurrently(attempt, filter(allowed, clusters))

    async def _is_current(self) -> bool:
        """Whether the API server has this very release, with the spec of the cached one."""
        live = await self._client.find(RELEASES, *self._identity)
        return live is not None and live.spec_version == self._release.spec_version
