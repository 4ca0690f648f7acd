"""One revision as it is delivered now, and how each cluster stands with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from muster import clock
from muster.api.cluster import NODELESS_CLAIM, ManagedCluster
from muster.api.reasons import release as reasons
from muster.api.release import DeletionPolicy
from muster.api.work import PRUNING, WORKS, WorkSummary
from muster.errors import MusterError
from muster.kube.client import Client
from muster.releases.cluster_state import ClusterProgress, WorksByCluster
from muster.releases.stamps import Stamp, last_stamp
from muster.releases.targets import availability_changed, why_unreachable
from muster.releases.variants import Render, Variants
from muster.rollout.engine import RolloutState
from muster.runtime.tasks import map_concurrently
from muster.works.health import UNREPORTED, Expected, WorkHealth, judge, summary_suffices
from muster.works.refusals import WriteRefusals
from muster.works.reports import AnyWork, current_conditions, transition_time

# A report on a work that was written this long before the hub started has settled while the hub was away.
OLD_SECONDS = 60


@dataclass(slots=True)
class _Reading:
    version: str
    generation: int
    verdict: WorkHealth
    since: float


class RevisionState:
    """It lives as long as the revision and its settings do. What it remembers only saves requests, or adds care."""

    def __init__(
        self, client: Client, number: int, variants: Variants, deletion: DeletionPolicy, replace: bool
    ) -> None:
        self.number, self.variants, self.deletion, self.replace = number, variants, deletion, replace
        self.refusals = WriteRefusals()
        self.waits: dict[str, tuple[list[str], str, float]] = {}  # The works' versions, why, and since when.
        self.recheck: float | None = None  # Seconds until a verdict has settled.
        self._client, self._made = client, clock.now()
        self._readings: dict[str, _Reading] = {}
        self._unreported: set[str] = set()

    def digest(self, tailoring: Render) -> str:
        return f"{tailoring.digest}.{self.deletion[0]}{int(self.replace)}"

    async def standings(
        self, clusters: Sequence[ManagedCluster], works: WorksByCluster
    ) -> dict[str, ClusterProgress]:
        unread: list[tuple[WorkSummary, Stamp, Render, ManagedCluster]] = []
        self.recheck = None
        found = {x.name: self._standing(x, works.get(x.name, ()), unread) for x in clusters}
        await map_concurrently(lambda entry: self._read(*entry[:3]), unread)
        for *_, cluster in unread:
            found[cluster.name] = self._standing(cluster, works[cluster.name], [])
        self.refusals.keep_only({name for name, standing in found.items() if standing.due})
        self.waits = {name: wait for name, wait in self.waits.items() if name in found and found[name].due}
        self._readings = {key: x for key, x in self._readings.items() if key.partition("/")[0] in found}
        return found

    def _standing(
        self,
        cluster: ManagedCluster,
        works: Sequence[WorkSummary],
        unread: list[tuple[WorkSummary, Stamp, Render, ManagedCluster]],
    ) -> ClusterProgress:
        stamps = [(work, stamp) for work in works if (stamp := last_stamp(work))]
        ours = [stamp for _, stamp in stamps if stamp.revision == self.number]
        written, away = min((each.written for each in ours), default=0), why_unreachable(cluster)
        digest = ""

        def standing(verdict: WorkHealth, *, due: bool, since: float = written) -> ClusterProgress:
            return ClusterProgress(
                verdict.state,
                verdict.message,
                max(since, verdict.since),
                verdict.applied and not due,
                due,
                max((stamp.revision for _, stamp in stamps), default=0),
                ours[0].wave if ours else None,
                away,
                bool(away and ours and cluster.takes_work and availability_changed(cluster) > written),
                all(work.metadata.generation == 1 for work in works),
                bool(stamps) and all(stamp.digest == digest for _, stamp in stamps),
                verdict.reason,
                cluster.takes_work,
            )

        try:
            tailoring = self.variants.tailoring(cluster)
        except MusterError as error:
            return standing(WorkHealth(RolloutState.FAILED, error.reason, str(error)), due=False)
        digest = self.digest(tailoring)
        current = [
            (work, stamp)
            for work, stamp in stamps
            if (stamp.revision, stamp.digest, stamp.generation)
            == (self.number, digest, work.metadata.generation)
            and not work.deleting
        ]
        whole = bool(current) and len(current) == len(works) and all(len(x.parts) == len(works) for x in ours)
        if not whole and (refusal := self.refusals.get(cluster.name)):
            return standing(
                WorkHealth(refusal.state, refusal.reason, refusal.cause, since=refusal.since), due=True
            )
        nodeless = any(claim.name == NODELESS_CLAIM for claim in cluster.status.cluster_claims)
        found = []
        for work, stamp in current:
            if (verdict := self._verdict(work, nodeless)) is None:
                unread.append((work, stamp, tailoring, cluster))
            found.append(verdict or UNREPORTED)
        unwell = sorted(
            (each for each in found if each.state is not RolloutState.SUCCEEDED),
            key=lambda each: (each.state is not RolloutState.FAILED, each.applied),
        )
        if whole or (unwell and unwell[0] is not UNREPORTED and not unwell[0].applied):
            return standing((unwell or found)[0], due=not whole)
        if wait := self.waits.get(cluster.name):
            return standing(
                WorkHealth(RolloutState.PROGRESSING, reasons.SENDING, wait[1]), due=True, since=wait[2]
            )
        return standing(
            WorkHealth(
                RolloutState.PROGRESSING if current else RolloutState.NEW, reasons.SENDING, "it is being sent"
            ),
            due=True,
        )

    def _verdict(self, work: WorkSummary, nodeless: bool) -> WorkHealth | None:
        """None if the work has to be read whole first."""
        if summary_suffices(work, expected := Expected(nodeless=nodeless)):
            verdict = _unless_pruning(work, judge(work, expected))
            self._readings.pop(work.key, None)
            (self._unreported.add if verdict is UNREPORTED else self._unreported.discard)(work.key)
            return verdict
        reading = self._readings.get(work.key)
        if reading is None or reading.version != work.metadata.resource_version:
            return None
        verdict, left = reading.verdict, reading.since + reading.verdict.settle - clock.now()
        if left <= 0:
            return verdict
        self.recheck = min(left, self.recheck or left)
        return WorkHealth(
            RolloutState.PROGRESSING,
            verdict.reason,
            verdict.message or "its health is being confirmed",
            verdict.applied,
        )

    async def _read(self, work: WorkSummary, stamp: Stamp, tailoring: Render) -> None:
        live = await self._client.find(WORKS, work.name, work.metadata.namespace)
        if live is None or live.metadata.generation != work.metadata.generation:
            return  # The watch is about to tell.
        expected = Expected((), tailoring.variant.namespaces, tailoring.variant.installs_kinds)
        verdict, last = judge(live, expected), self._readings.get(work.key)
        since = clock.now()
        if last and (last.generation, last.verdict.state) == (work.metadata.generation, verdict.state):
            since = last.since
        elif not last and work.key not in self._unreported and stamp.written < self._made - OLD_SECONDS:
            since = 0
        self._unreported.discard(work.key)
        self._readings[work.key] = _Reading(
            work.metadata.resource_version, work.metadata.generation, verdict, since
        )


def _unless_pruning(work: AnyWork, health: WorkHealth) -> WorkHealth:
    pruning = current_conditions(work).get(PRUNING)
    if health.state is RolloutState.SUCCEEDED and pruning and pruning.status == "True":
        return WorkHealth(
            RolloutState.PROGRESSING, pruning.reason, pruning.message, True, transition_time(pruning) or 0
        )
    return health
