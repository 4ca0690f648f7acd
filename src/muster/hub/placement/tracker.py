"""Remembers a placement's last outcome, so that changes that cannot affect it cause no scheduling."""

from contextlib import suppress
from typing import NamedTuple

from muster.api.placement import Placement
from muster.runtime.cpu import CpuJob, checkpoint
from muster.scheduling import scores
from muster.scheduling.candidates import NEVER, Candidate, ClusterAspect
from muster.scheduling.facts import PlacementFacts
from muster.scheduling.filters import ClusterFilter
from muster.scheduling.fleet import FleetView, SetScope
from muster.scheduling.groups import PlacementChoice
from muster.scheduling.outcome import SchedulingOutcome
from muster.scheduling.rules import RESOURCE_PRIORITIZERS, Misconfigured, compile_rules, label_keys_used
from muster.scheduling.scheduler import SchedulingResult, schedule
from muster.scheduling.spread import topology_value


class ClusterFingerprint(NamedTuple):
    """All that one cluster contributes to a placement's outcome."""

    excluded: bool
    taint: str = ""
    warnings: tuple[object, ...] = ()
    inputs: tuple[object, ...] = ()


class PlacementTracker:
    """The state that is kept between reconciles of one generation of one placement."""

    def __init__(self, placement: Placement, earlier: "PlacementTracker | None" = None) -> None:
        self.uid, self.generation = placement.metadata.uid, placement.metadata.generation
        # The decisions are restored from this, so that deleting one does not evict its clusters.
        self.choice: PlacementChoice | None = earlier.choice if earlier and earlier.uid == self.uid else None
        self.outcome: SchedulingOutcome | None = None  # None if the next reconcile must schedule.
        # The clusters that have changed since the outcome, each as it was before.
        self.changed: dict[str, Candidate | None] = {}
        self._label_keys = label_keys_used(placement.spec)
        self._filter: ClusterFilter | Misconfigured
        try:
            self._filter = ClusterFilter(compile_rules(placement.spec))
            self._aspects = self._filter.rules.depends_on
        except Misconfigured as error:
            self._filter, self._aspects = error, ClusterAspect.SELECTION

    @property
    def uses_scores(self) -> bool:
        return ClusterAspect.SCORES in self._aspects

    def may_depend_on(self, aspects: ClusterAspect, label_keys: set[str]) -> bool:
        """A quick test of whether a change to these parts of a cluster can affect the outcome."""
        if aspects & self._aspects or label_keys & self._label_keys:
            return True
        return bool(label_keys & self.outcome.scope.label_keys if self.outcome else label_keys)

    @property
    def has_cel(self) -> bool:
        return isinstance(self._filter, ClusterFilter) and self._filter.rules.has_cel

    def evaluate_cel(self, facts: PlacementFacts) -> None:
        """The filter caches the results, for `schedule` and also for the retry of a reconcile that times out here."""
        if isinstance(self._filter, ClusterFilter):
            with suppress(Misconfigured):
                self._filter.check_all(facts.members, facts.previous.scores, facts.now)

    def schedule(self, facts: PlacementFacts) -> SchedulingResult | Misconfigured:
        if isinstance(self._filter, Misconfigured):
            return self._filter
        try:
            return schedule(self._filter, facts)
        except Misconfigured as error:
            return error.with_traceback(None)

    async def take_valid_outcome(
        self, fleet: FleetView, scope: SetScope, now: float, job: CpuJob
    ) -> SchedulingOutcome | None:
        """Returns the last outcome, unless something has happened since that could change it.

        The tracker forgets it first, so that a reconcile that is cancelled here cannot lose the changes and keep it.
        """
        outcome, changed = self.outcome, self.changed
        self.outcome, self.changed = None, {}
        if isinstance(self._filter, ClusterFilter):
            for name in changed.keys() - fleet.candidates.keys():
                self._filter.forget(name)
        if not outcome or outcome.scope != scope or now >= outcome.valid_until:
            return None
        if outcome.misconfigured and changed:
            return None
        changes = [(name, old, fleet.candidates.get(name)) for name, old in changed.items()]
        if not changes:
            return outcome
        is_invalid = await job.run(lambda: any(self._invalidates(outcome, *each, now) for each in changes))
        return None if is_invalid else outcome

    def fingerprint(
        self, scope: SetScope, cluster: Candidate | None, chosen: bool, now: float
    ) -> tuple[ClusterFingerprint, float]:
        """A cluster's fingerprint, and when a toleration or score that it depends on expires."""
        checkpoint()
        if cluster is None or isinstance(self._filter, Misconfigured) or not scope.contains(cluster):
            return ClusterFingerprint(True), NEVER
        rules, result = self._filter.rules, self._filter.check(cluster, chosen, now)
        if result.excluded_by:
            return ClusterFingerprint(
                True, result.taint, result.errors, (result.excluded_by,)
            ), result.valid_until
        expiries = scores.expiries(rules.prioritizers, cluster)
        inputs = (
            [scores.add_on_score(add_on, cluster, now) for _, _, add_on in rules.prioritizers if add_on],
            [
                cluster.resources.get(RESOURCE_PRIORITIZERS[name])
                for name, _, _ in rules.prioritizers
                if name in RESOURCE_PRIORITIZERS
            ],
            [
                topology_value(constraint, cluster)
                for constraint in rules.spec.spread_policy.spread_constraints
            ],
            [selector.matches_labels_and_claims(cluster) for _, selector in rules.groups],
        )
        expired = tuple(name for name, expiry in expiries if now > expiry)
        valid_until = min([result.valid_until, *(expiry for _, expiry in expiries if now <= expiry)])
        return ClusterFingerprint(False, result.taint, expired, inputs), valid_until

    def _invalidates(
        self, outcome: SchedulingOutcome, name: str, old: Candidate | None, new: Candidate | None, now: float
    ) -> bool:
        """Whether this change to a cluster needs scheduling. It may also bring the outcome's expiry forward."""
        chosen = outcome.choice is not None and name in outcome.choice.scores
        before, _ = self.fingerprint(outcome.scope, old, chosen, now)
        after, valid_until = self.fingerprint(outcome.scope, new, chosen, now)
        outcome.valid_until = min(outcome.valid_until, valid_until)
        if before == after:
            return False
        if chosen or not after.excluded or not outcome.satisfied or before.warnings or after.warnings:
            return True
        # A cluster that qualified but was not chosen is excluded now. That affects the others only through
        # normalized scores and spread constraints.
        return not before.excluded and self._compares_clusters()

    def _compares_clusters(self) -> bool:
        if isinstance(self._filter, Misconfigured):
            return False
        rules = self._filter.rules
        normalizes = any(prioritizer.name in RESOURCE_PRIORITIZERS for prioritizer in rules.prioritizers)
        return normalizes or bool(rules.spec.spread_policy.spread_constraints)
