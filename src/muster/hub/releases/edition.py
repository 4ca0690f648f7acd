"""One revision as it is delivered now, and how each cluster stands with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from muster import clock
from muster.api.cluster import NODELESS_CLAIM, ManagedCluster
from muster.api.release import DeletionPolicy
from muster.api.work import WORKS, WorkSummary
from muster.errors import MusterError
from muster.hub.releases import verdicts
from muster.hub.releases.stamps import Stamp, last_stamp
from muster.hub.releases.targets import absence, availability_changed
from muster.hub.releases.verdicts import Verdict
from muster.hub.replicasets.refusals import Refusals
from muster.kube.client import Client
from muster.manifests.variants import Tailoring, Variants
from muster.rollout.engine import State
from muster.runtime.tasks import map_concurrently

Works = Mapping[str, Sequence[WorkSummary]]  # By cluster.

# A report on a work that was written this long before the hub started has settled while the hub was away.
OLD_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Standing:
    """NEW means that it has been sent nothing of the revision."""

    state: State
    cause: str = ""
    since: float = 0  # From when its deadline runs.
    applied: bool = False
    due: bool = False  # Some work is still to be written or deleted.
    revision: int = 0  # The newest that it was sent.
    wave: int | None = None  # The one in which it was sent this revision, if it was.
    absence: str = ""
    lost: bool = False  # It went out of reach after it was sent this revision.
    first: bool = False  # It has had no earlier revision.
    unchanged: bool = (
        False  # An earlier revision gave it the very same, so it would prove nothing as a canary.
    )


@dataclass(slots=True)
class _Reading:
    version: str
    generation: int
    verdict: Verdict
    since: float


class Edition:
    """It lives as long as the revision and its settings do. What it remembers only saves requests, or adds care."""

    def __init__(
        self, client: Client, number: int, variants: Variants, deletion: DeletionPolicy, replace: bool
    ) -> None:
        self.number, self.variants, self.deletion, self.replace = number, variants, deletion, replace
        self.refusals = Refusals()
        self.waits: dict[str, tuple[list[str], str, float]] = {}  # The works' versions, why, and since when.
        self.recheck: float | None = None  # Seconds until a verdict has settled.
        self._client, self._made = client, clock.now()
        self._readings: dict[str, _Reading] = {}
        self._unreported: set[str] = set()

    def digest(self, tailoring: Tailoring) -> str:
        return f"{tailoring.digest}.{self.deletion[0]}{int(self.replace)}"

    async def standings(self, clusters: Sequence[ManagedCluster], works: Works) -> dict[str, Standing]:
        unread: list[tuple[WorkSummary, Stamp, Tailoring, ManagedCluster]] = []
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
        unread: list[tuple[WorkSummary, Stamp, Tailoring, ManagedCluster]],
    ) -> Standing:
        stamps = [(work, stamp) for work in works if (stamp := last_stamp(work))]
        ours = [stamp for _, stamp in stamps if stamp.revision == self.number]
        written, away = min((each.written for each in ours), default=0), absence(cluster)
        digest = ""

        def standing(verdict: Verdict, *, due: bool, since: float = written) -> Standing:
            return Standing(
                verdict.state,
                verdict.cause,
                max(since, verdict.since),
                verdict.applied and not due,
                due,
                max((stamp.revision for _, stamp in stamps), default=0),
                ours[0].wave if ours else None,
                away,
                bool(away and ours and cluster.takes_work and availability_changed(cluster) > written),
                all(work.metadata.generation == 1 for work in works),
                bool(stamps) and all(stamp.digest == digest for _, stamp in stamps),
            )

        try:
            tailoring = self.variants.tailoring(cluster)
        except MusterError as error:
            return standing(Verdict(State.FAILED, str(error)), due=False)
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
            return standing(Verdict(refusal.state, refusal.cause, since=refusal.since), due=True)
        nodeless = any(claim.name == NODELESS_CLAIM for claim in cluster.status.cluster_claims)
        found = []
        for work, stamp in current:
            if (verdict := self._verdict(work, nodeless)) is None:
                unread.append((work, stamp, tailoring, cluster))
            found.append(verdict or verdicts.UNREPORTED)
        unwell = sorted(
            (each for each in found if each.state is not State.SUCCEEDED),
            key=lambda each: (each.state is not State.FAILED, each.applied),
        )
        if whole or (unwell and unwell[0] is not verdicts.UNREPORTED and not unwell[0].applied):
            return standing((unwell or found)[0], due=not whole)
        if wait := self.waits.get(cluster.name):
            return standing(Verdict(State.PROGRESSING, wait[1]), due=True, since=wait[2])
        return standing(Verdict(State.PROGRESSING if current else State.NEW, "it is being sent"), due=True)

    def _verdict(self, work: WorkSummary, nodeless: bool) -> Verdict | None:
        """None if the work has to be read whole first."""
        if verdict := verdicts.from_summary(work, nodeless=nodeless):
            self._readings.pop(work.key, None)
            (self._unreported.add if verdict is verdicts.UNREPORTED else self._unreported.discard)(work.key)
            return verdict
        reading = self._readings.get(work.key)
        if reading is None or reading.version != work.metadata.resource_version:
            return None
        verdict, left = reading.verdict, reading.since + reading.verdict.settle - clock.now()
        if left <= 0:
            return verdict
        self.recheck = min(left, self.recheck or left)
        return Verdict(State.PROGRESSING, verdict.cause or "its health is being confirmed", verdict.applied)

    async def _read(self, work: WorkSummary, stamp: Stamp, tailoring: Tailoring) -> None:
        live = await self._client.find(WORKS, work.name, work.metadata.namespace)
        if live is None or live.metadata.generation != work.metadata.generation:
            return  # The watch is about to tell.
        verdict, last = verdicts.from_manifests(live, tailoring.variant), self._readings.get(work.key)
        since = clock.now()
        if last and (last.generation, last.verdict.state) == (work.metadata.generation, verdict.state):
            since = last.since
        elif not last and work.key not in self._unreported and stamp.written < self._made - OLD_SECONDS:
            since = 0
        self._unreported.discard(work.key)
        self._readings[work.key] = _Reading(
            work.metadata.resource_version, work.metadata.generation, verdict, since
        )
