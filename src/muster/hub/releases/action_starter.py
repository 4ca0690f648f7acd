"""The step Rendering: gives a cluster its render, and records the action that delivers it."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api.cluster_release import ClusterReleaseSpec, ReleaseAction, StoredRender
from muster.api.hook_run import TAKE_OVER
from muster.api.query import FACTS, HOOKS
from muster.api.reasons import release as reasons
from muster.api.release import Release, Revision
from muster.api.work import WorkSummary
from muster.errors import MusterError
from muster.hub.releases.records import ReleaseRecords
from muster.hub.releases.render_queue import RenderQueue
from muster.hub.releases.revision_state import RenderDelay
from muster.hub.releases.work_writer import PendingWrite
from muster.kube.discovery import Discovery
from muster.kube.errors import Conflict
from muster.manifests.hooks import TEST
from muster.manifests.identity import identity
from muster.releases import actions, stamps
from muster.releases.content import PackedContent
from muster.releases.drops import LargeDrop, large_drop
from muster.releases.targets import availability_changed
from muster.releases.variants import Variants
from muster.rendering.choice import choose_render
from muster.rendering.helm import RenderFailed
from muster.rendering.renderer import AgentUnsupported, Renderer
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.controller import MAX_RETRY_SECONDS
from muster.runtime.leader import NotLeader

# A cluster can be Available before its agent has first renewed the lease, where it says what it can do.
FIRST_HEARTBEAT_SECONDS = 10


class ActionStarter:
    def __init__(
        self,
        release: Release,
        history: Sequence[Revision],
        records: ReleaseRecords,
        renders: RenderQueue,
        still_wanted: Callable[[], bool],
    ) -> None:
        self._release, self._records, self._renders = release, records, renders
        self._revisions, self._still_wanted = (
            {revision.number: revision for revision in history},
            still_wanted,
        )

    async def start(self, write: PendingWrite, works: Sequence[WorkSummary]) -> None:
        """A failure that may pass is noted in the revision's state, and tried again later."""
        name, delays = write.cluster.name, write.revision.render_delays
        if self._records.get(name) is not write.record or not self._still_wanted():
            return
        abilities, inputs = (
            self._records.caches.abilities(name),
            write.revision.variants.render(write.cluster).digest,
        )
        try:
            await self._start(write, works, abilities, inputs)
            delays.pop(name, None)
        except NotLeader:
            raise
        except Exception as error:
            if not isinstance(error, MusterError):
                logs.failure("cannot render", error, release=self._release.key, cluster=name)
            last = delays[name] if name in delays and delays[name].inputs == inputs else None
            attempts, now = last.attempts + 1 if last else 1, clock.now()
            delays[name] = RenderDelay(
                inputs,
                "" if isinstance(error, Conflict) else str(error),
                last.since if last else now,
                attempts,
                now + backoff(attempts, 0.5, MAX_RETRY_SECONDS),
                self._release.metadata.generation,
                held_with=abilities if isinstance(error, AgentUnsupported | LargeDrop) else None,
                reason=reasons.LARGE_DROP if isinstance(error, LargeDrop) else reasons.AGENT_UNSUPPORTED,
            )

    async def _start(
        self, write: PendingWrite, works: Sequence[WorkSummary], abilities: Sequence[str], inputs: str
    ) -> None:
        record = actions.concluded(self._records.latest_spec(write.record), works)
        action = ReleaseAction(
            revision=write.revision.number,
            inputs=inputs,
            wave=write.wave,
            failed=write.failed,
            failure=write.failure,
        )
        render = None
        if write.revision.is_recorded:
            if not abilities and clock.now() - availability_changed(write.cluster) < FIRST_HEARTBEAT_SECONDS:
                raise MusterError("waiting for its agent's first heartbeat")
            try:
                record, action, render = await self._rendered(write, works, abilities, record, action)
            except RenderFailed as error:
                action = replace(action, reason=error.reason, message=str(error))
        if self._still_wanted():
            spec = actions.begun(record, action, render, works, self._revisions)
            await self._records.write(write.cluster.name, write.record, spec)

    async def _rendered(
        self,
        write: PendingWrite,
        works: Sequence[WorkSummary],
        abilities: Sequence[str],
        record: ClusterReleaseSpec,
        action: ReleaseAction,
    ) -> tuple[ClusterReleaseSpec, ReleaseAction, StoredRender]:
        state, cluster = write.revision, write.cluster
        state.renderer = state.renderer or Renderer(
            self._release.name,
            state.variants,
            self._renders.helm,
            Discovery(self._records.caches.records.client),
            self._release.metadata.namespace,
        )
        choice = await choose_render(
            state.renderer,
            self._revisions[state.number],
            cluster,
            partial(self._renders.asker.ask, cluster.name, team=self._records.team.name)
            if FACTS in abilities
            else None,
            record,
            works,
            state.store.has,
            rollback=write.rollback,
            take_over=state.settings.take_over,
        )
        if choice.new and not write.rollback:
            self._check_drop(state.variants, choice.new, works)
        pending = (
            actions.events_for(choice.type, choice.render)
            if self._release.runs_hooks_on(cluster.name)
            else []
        )
        if write.test and TEST in choice.render.events and (choice.new or not choice.render.deployed):
            pending.append(TEST)
        if pending and HOOKS not in abilities:
            fix = "" if pending == [TEST] else "; --no-hooks skips them"
            raise AgentUnsupported(f"it has {pending[0]} hooks, which only Muster's agent can run{fix}")
        if state.settings.take_over and choice.record.helm_record:
            pending.append(TAKE_OVER)
        if choice.new:
            await state.store.save(choice.new)
        return (
            choice.record,
            replace(action, type=choice.type, render=choice.render.digest, pending=pending),
            choice.render,
        )

    def _check_drop(self, revision: Variants, render: PackedContent, works: Sequence[WorkSummary]) -> None:
        """What a chart from a source gives is known only now."""
        spec = self._release.spec
        if spec.source and revision.chart and works and spec.approved_content != revision.packed.digest:
            before = {checksum for stamp in stamps.stamps_of(works) for checksum in stamp.checksums()}
            if share := large_drop(before, {stamps.checksum(identity(x)) for x in render.open().objects}):
                raise LargeDrop(
                    f"the chart would drop {share} objects, which waits for `muster approve {self._release.name}`"
                )
