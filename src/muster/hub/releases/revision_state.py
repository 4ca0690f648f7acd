"""One revision as it is being delivered, and how far each cluster is with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from muster import clock
from muster.api.cluster import NODELESS_CLAIM, ManagedCluster
from muster.api.cluster_release import ClusterRelease
from muster.api.content import LARGE
from muster.api.meta import Json
from muster.api.reasons import release as reasons
from muster.api.release import PRUNE_NOW, DeletionPolicy, HealthRule, Release, Step
from muster.api.work import PRUNING, WorkSummary
from muster.errors import MusterError
from muster.hub.piece_store import PieceStore
from muster.hub.releases.health_reader import HealthReader
from muster.hub.releases.records import ReleaseRecords
from muster.hub.releases.render_store import RenderStore
from muster.hub.releases.team_access import Obstacle
from muster.kube.client import Client
from muster.manifests.compare import digest
from muster.releases import actions
from muster.releases.action_progress import HOOK_STEPS, with_action, with_events
from muster.releases.cluster_state import ClusterProgress, WorksByCluster, next_step
from muster.releases.content import Content
from muster.releases.hook_runs import hook_cause
from muster.releases.pausing import hides_changes
from muster.releases.stamps import Stamp, last_stamp, stamps_of
from muster.releases.targets import availability_changed, why_unreachable
from muster.releases.variants import Variants
from muster.rendering.renderer import Renderer
from muster.rollout.engine import RolloutState
from muster.runtime.tasks import map_concurrently
from muster.works.health import UNREPORTED, Expected, WorkHealth
from muster.works.refusals import WriteRefusals
from muster.works.reports import current_conditions, deviation
from muster.works.sealing import needs_resealing
from muster.works.teams import TeamScope

_Unread = list[tuple[WorkSummary, Stamp, Expected]]


@dataclass(frozen=True)
class WorkSettings:
    """The parts of a release's spec that go into the works of every revision."""

    deletion: DeletionPolicy
    replace: bool
    health_rules: Sequence[HealthRule]
    take_over: str = ""  # The namespace of helm's record. Only the newest revision takes over.
    team: TeamScope | None = None

    @classmethod
    def of(cls, release: Release, team: TeamScope | None, *, newest: bool) -> Self:
        spec = release.spec
        take_over = spec.take_over.namespace if spec.take_over and newest else ""
        return cls(spec.deletion, spec.replace, spec.health_rules, take_over, team)


class RenderDelay(NamedTuple):
    """Why a cluster's last attempt to render has given no result."""

    inputs: str
    cause: str
    since: float
    attempts: int
    due: float
    generation: int  # The release's.
    held_with: (
        Sequence[str] | None
    )  # What its agent could do, if that is not enough. Only a change there, or in the spec, helps.
    reason: str = ""


class DesiredObjects(NamedTuple):
    """What a cluster's works are to have."""

    digest: str
    manifests: list[Json]
    content: Content


class Wait(NamedTuple):
    """What a cluster's remaining writes are waiting for."""

    step: Step
    versions: list[str]  # Of the cluster and its works.
    cause: str
    since: float

    def still_holds(self, step: Step, versions: list[str]) -> bool:
        """Whether another try is useless. The cache may show these versions only at a later step."""
        return (self.step, self.versions) == (step, versions)


class RevisionState:
    """It lives as long as the revision and its settings do. What it remembers only saves requests."""

    def __init__(
        self,
        client: Client,
        number: int,
        variants: Variants,
        settings: WorkSettings,
        store: RenderStore,
        pieces: PieceStore,
    ) -> None:
        self._pieces = pieces
        self.number, self.variants, self.settings = number, variants, settings
        self.refusals, self.reader = WriteRefusals(), HealthReader(client)
        self.waits: dict[str, Wait] = {}
        self.store, self.is_recorded = store, variants.is_recorded or bool(settings.take_over)
        self.renderer: Renderer | None = None  # While clusters are being rendered for.
        self.render_delays: dict[str, RenderDelay] = {}
        rules = f".{digest(settings.health_rules)[:8]}" if settings.health_rules else ""
        rules += ".team" if settings.team else ""
        self._settings_digest = (
            f"{settings.deletion[0]}{int(settings.replace)}{'T' * bool(settings.take_over)}{rules}"
        )
        self._ruled_kinds = {(rule.group, rule.kind) for rule in settings.health_rules}

    async def desired(self, cluster: ManagedCluster, record: ClusterRelease | None) -> DesiredObjects:
        if record and (stored := record.spec.action.render):
            content = await self.store.load(stored)
            return DesiredObjects(self._digest(stored), content.objects, content)
        render = self.variants.render(cluster)
        return DesiredObjects(
            self._digest(render.digest), self.variants.manifests(render), self.variants.content
        )

    def needs_rewriting(self, work: WorkSummary, cluster: ManagedCluster) -> bool:
        return self._pieces.needs_rewriting(work, cluster, is_large=LARGE in work.metadata.annotations)

    def note_wait(self, cluster: str, step: Step, versions: list[str], cause: str) -> None:
        since = self.waits[cluster].since if cluster in self.waits else clock.now()
        self.waits[cluster] = Wait(step, versions, cause, since)

    def _digest(self, render: str) -> str:
        return f"{render}.{self._settings_digest}"

    async def progress(
        self,
        release: Release,
        clusters: Sequence[ManagedCluster],
        works: WorksByCluster,
        records: ReleaseRecords,
    ) -> dict[str, ClusterProgress]:
        """Forgets every cluster but these."""
        unread: _Unread = []
        self.reader.recheck = None
        found = {x.name: self._progress(release, x, works.get(x.name, ()), records, unread) for x in clusters}
        await map_concurrently(lambda entry: self.reader.read(*entry), unread)
        reread = {work.metadata.namespace for work, _, _ in unread}
        found |= {
            x.name: self._progress(release, x, works[x.name], records, [])
            for x in clusters
            if x.name in reread
        }
        if records.team.name:
            found = {name: _within_team(x, records.team.obstacle(name)) for name, x in found.items()}
        self.refusals.keep_only({name for name, progress in found.items() if progress.due})
        self.waits = {name: wait for name, wait in self.waits.items() if name in found and found[name].due}
        self.render_delays = {
            name: delay
            for name, delay in self.render_delays.items()
            if name in found and found[name].step == "Rendering"
        }
        self.reader.keep_only(found)
        return found

    def _progress(
        self,
        release: Release,
        cluster: ManagedCluster,
        works: Sequence[WorkSummary],
        records: ReleaseRecords,
        unread: _Unread,
    ) -> ClusterProgress:
        base, record = base_progress(release, cluster, works, self.number), records.get(cluster.name)
        try:
            render = self.variants.render(cluster)
        except MusterError as error:
            return replace(base, state=RolloutState.FAILED, reason=error.reason, cause=str(error))
        digest, variant = render.digest, render.variant
        expected = Expected(
            (), variant.namespaces, variant.installs_kinds, self._ruled_kinds, is_nodeless(cluster)
        )
        if record is None and not self.is_recorded:
            return self._works_progress(release, base, cluster, works, digest, expected, unread)
        if record is None or not self._has_begun(record, digest):
            return self._before_render(release, base, cluster, works, digest, records)
        action = record.spec.action
        base = with_action(base, action)
        if stored := actions.render_named(record.spec, action.render):
            digest, expected = (
                stored.digest,
                replace(expected, namespaces=stored.namespaces, custom_kinds=stored.installs_kinds),
            )
        progress = self._works_progress(release, base, cluster, works, digest, expected, unread)
        progress = with_events(release, record, records.run_of(record), base, progress, clock.now())
        if progress.due and progress.step in HOOK_STEPS and (refusal := self.refusals.get(cluster.name)):
            return replace(
                progress, state=refusal.state, reason=refusal.reason, cause=refusal.cause, since=refusal.since
            )
        return progress

    def _has_begun(self, record: ClusterRelease, inputs: str) -> bool:
        """A takeover needs a render even of a revision that has had none."""
        action = record.spec.action
        is_enough = bool(action.render or action.reason) or not self.is_recorded
        return actions.delivers(action, self.number, inputs) and is_enough

    def _before_render(
        self,
        release: Release,
        base: ClusterProgress,
        cluster: ManagedCluster,
        works: Sequence[WorkSummary],
        inputs: str,
        records: ReleaseRecords,
    ) -> ClusterProgress:
        record, delay = records.get(cluster.name), self.render_delays.get(cluster.name)
        current = actions.render_on(record.spec, works) if record else None
        unchanged = current is not None and current.inputs == inputs
        base = replace(
            base, step="Rendering", reason=reasons.RENDERING, since=clock.now(), unchanged=unchanged
        )
        run = records.run_of(record)
        if record and run and not run.status.finished and release.runs_hooks_on(cluster.name):
            # A migration must not be cut off, nor run beside the next one. Its agent ends it at the deadline.
            cause = hook_cause(record.spec.action.pending[0], run.status.message)
            return replace(
                base, reason=reasons.HOOK_RUNNING, cause=f"it waits for an earlier action: {cause}"
            )
        if delay is None or delay.inputs != inputs:
            return replace(base, due=not base.blocked, cause="it is being rendered")
        if (
            delay.held_with == records.caches.abilities(cluster.name)
            and delay.generation == release.metadata.generation
        ):
            return base if base.blocked else replace(base, blocked=delay.reason, blocked_cause=delay.cause)
        due = not base.blocked and (delay.held_with is not None or delay.due <= clock.now())
        since = delay.since if delay.held_with is None else clock.now()
        return replace(
            base,
            state=RolloutState.PROGRESSING,
            due=due,
            cause=delay.cause or "it is being rendered",
            since=since,
        )

    def _works_progress(
        self,
        release: Release,
        base: ClusterProgress,
        cluster: ManagedCluster,
        works: Sequence[WorkSummary],
        render: str,
        expected: Expected,
        unread: _Unread,
    ) -> ClusterProgress:
        wanted = self.number, self._digest(render)
        stamped = [(work, stamp) for work in works if (stamp := last_stamp(work))]
        current = [
            (work, stamp)
            for work, stamp in stamped
            if (stamp.revision, stamp.digest, stamp.generation) == (*wanted, work.metadata.generation)
            and not work.deleting
        ]
        stamps = [stamp for _, stamp in current]
        complete = len(current) == len(works) > 0 and all(len(stamp.parts) == len(works) for stamp in stamps)
        complete &= not any(
            needs_resealing(work, cluster) or self.needs_rewriting(work, cluster) for work in works
        )
        health = self._health(expected, current, unread)
        deleting = next(filter(None, (current_conditions(work).get(PRUNING) for work, _ in current)), None)
        prune_now = release.metadata.annotations.get(PRUNE_NOW) == str(self.number)
        step, due = next_step(stamps, health, complete=complete, deleting=bool(deleting), prune_now=prune_now)
        if due and (refusal := self.refusals.get(cluster.name)):
            health = WorkHealth(refusal.state, refusal.reason, refusal.cause, since=refusal.since)
        elif not complete and (health is UNREPORTED or health.applied):
            wait = self.waits.get(cluster.name)
            state = RolloutState.PROGRESSING if current or wait else RolloutState.NEW
            cause, since = (wait.cause, wait.since) if wait else ("it is being sent", 0)
            # Once it has been healthy, a slow deletion is no reason to roll back.
            health = WorkHealth(
                state, reasons.SENDING, cause, since=clock.now() if step == "Pruning" else since
            )
        elif step in ("Recording", "Pruning") and health.state is RolloutState.SUCCEEDED:
            reason, cause = (
                (deleting.reason, deleting.message) if deleting else (reasons.SENDING, _BUSY[step])
            )
            health = WorkHealth(RolloutState.PROGRESSING, reason, cause, True, clock.now())
        elif health.state is RolloutState.SUCCEEDED:
            differences = filter(None, (deviation(work) for work, _ in current))
            health = next((replace(health, reason=x.reason, message=x.message) for x in differences), health)
        elif deleting:  # The agent holds back an object whose replacement fails, and no manifest shows it.
            health = replace(health, message=f"{health.message}; {deleting.message}")
        return replace(
            base,
            state=health.state,
            step=step,
            due=due,
            reason=health.reason,
            cause=health.message,
            since=max(base.since, health.since),
            applied=health.applied and not due,
            complete=complete,
            unchanged=bool(stamped) and all(stamp.digest == wanted[1] for _, stamp in stamped),
        )

    def _health(
        self,
        expected: Expected,
        current: Sequence[tuple[WorkSummary, Stamp]],
        unread: _Unread,
    ) -> WorkHealth:
        """That of the work which is worst off."""
        found = []
        for work, stamp in current:
            if (health := self.reader.health(work, expected)) is None:
                unread.append((work, stamp, expected))
            elif health.state is RolloutState.SUCCEEDED and hides_changes(work) and not stamp.verified:
                health = _PAUSED
            found.append(health or UNREPORTED)
        return min(
            found,
            key=lambda x: (x.state is not RolloutState.FAILED, x.state is RolloutState.SUCCEEDED, x.applied),
            default=UNREPORTED,
        )


_PAUSED = WorkHealth(RolloutState.PROGRESSING, reasons.PAUSED, "it was paused before it became healthy")
_BUSY = {"Recording": "it is healthy, which is being recorded", "Pruning": "dropped objects are being pruned"}


def _within_team(progress: ClusterProgress, obstacle: Obstacle | None) -> ClusterProgress:
    """Holds back a write that is due. No deadline runs meanwhile, since the revision is not at fault."""
    if obstacle is None or not progress.due or progress.step == "Recording":
        return progress
    waiting = replace(progress, state=RolloutState.PROGRESSING, due=False, since=clock.now())
    if obstacle.lasting and not progress.blocked:
        return replace(waiting, blocked=obstacle.reason, blocked_cause=obstacle.cause)
    return replace(waiting, reason=obstacle.reason, cause=obstacle.cause)


def is_nodeless(cluster: ManagedCluster) -> bool:
    return any(claim.name == NODELESS_CLAIM for claim in cluster.status.cluster_claims)


def base_progress(
    release: Release, cluster: ManagedCluster, works: Sequence[WorkSummary], revision: int
) -> ClusterProgress:
    """What the cluster and its stamps say, without the revision's content."""
    stamps = stamps_of(works)
    ours = [stamp for stamp in stamps if stamp.revision == revision]
    written, unreachable = min((stamp.written for stamp in ours), default=0), why_unreachable(cluster)
    blocked, cause = "", unreachable
    if unreachable:
        blocked = reasons.UNREACHABLE if cluster.takes_work else reasons.NOT_ACCEPTED
    elif cluster.name in release.spec.paused_clusters:
        blocked, cause = reasons.PAUSED, "the release is paused on it"
    return ClusterProgress(
        RolloutState.NEW,
        since=max([written, *(stamp.resumed for stamp in ours)]),
        revision=stamps[0].revision if stamps else 0,
        retained=sum(stamp.retained for stamp in stamps),
        wave=ours[0].wave if ours else None,
        blocked=blocked,
        blocked_cause=cause,
        lost=bool(ours) and blocked == reasons.UNREACHABLE and availability_changed(cluster) > written,
    )
