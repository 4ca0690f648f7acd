"""What is remembered about a placement between passes, to tell the changes that matter to it from the rest."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from muster import clock
from muster.api.placement import Placement
from muster.scheduling import scores
from muster.scheduling.candidates import NEVER, Aspect, Candidate
from muster.scheduling.filters import Screen
from muster.scheduling.fleet import Fleet, Scope
from muster.scheduling.groups import Choice
from muster.scheduling.outcome import Outcome
from muster.scheduling.rules import RESOURCES, Misconfigured, compile_rules, labels_read
from muster.scheduling.scheduler import Facts, Schedule, schedule
from muster.scheduling.spread import topology

SLICE_SECONDS = 0.01

Item = TypeVar("Item")


class Standing(NamedTuple):
    """All that one cluster contributes to a placement's outcome."""

    barred: bool
    taint: str = ""
    warnings: tuple[object, ...] = ()
    inputs: tuple[object, ...] = ()


class Tracker:
    """Follows one generation of one placement."""

    def __init__(self, placement: Placement, earlier: "Tracker | None" = None) -> None:
        self.uid, self.generation = placement.metadata.uid, placement.metadata.generation
        # The decisions are restored from this, so that deleting one does not cost its clusters their place.
        self.choice: Choice | None = earlier.choice if earlier and earlier.uid == self.uid else None
        self.outcome: Outcome | None = None  # None if the next pass must schedule.
        self.changed: dict[str, Candidate | None] = {}  # Clusters as they were when the outcome was reached.
        self._labels = labels_read(placement.spec)
        self.screen: Screen | Misconfigured
        try:
            self.screen = Screen(compile_rules(placement.spec))
            self.reads = self.screen.rules.reads
        except Misconfigured as error:
            self.screen, self.reads = error, Aspect.SELECTION

    def follows(self, aspects: Aspect, labels: set[str]) -> bool:
        """Whether a change to these parts of a cluster is worth a closer look."""
        if aspects & self.reads or labels & self._labels:
            return True
        return bool(labels & self.outcome.scope.labels if self.outcome else labels)

    async def schedule(self, facts: Facts) -> Schedule | Misconfigured:
        if isinstance(self.screen, Misconfigured):
            return self.screen
        if self.screen.rules.has_cel:  # Run it ahead, in slices. The screen keeps the results.
            with suppress(Misconfigured):
                async for _ in sliced(self.screen.verdicts(facts.members, facts.previous.scores, facts.now)):
                    pass
        try:
            return schedule(self.screen, facts)
        except Misconfigured as error:
            return error.with_traceback(None)

    async def standing_outcome(self, fleet: Fleet, scope: Scope, now: float) -> Outcome | None:
        """The last outcome, unless something has happened since that could change it."""
        outcome, changed, self.changed = self.outcome, self.changed, {}
        if isinstance(self.screen, Screen):
            for name in changed.keys() - fleet.candidates.keys():
                self.screen.forget(name)
        if not outcome or outcome.scope != scope or now >= outcome.due or (outcome.held and changed):
            return None
        async for name, old in sliced(changed.items()):
            if self._matters(outcome, name, old, fleet.candidates.get(name), now):
                return None
        return outcome

    def standing(
        self, scope: Scope, cluster: Candidate | None, chosen: bool, now: float
    ) -> tuple[Standing, float]:
        """A cluster's standing, and when time alone may change it."""
        if cluster is None or isinstance(self.screen, Misconfigured) or not scope.holds(cluster):
            return Standing(True), NEVER
        rules, verdict = self.screen.rules, self.screen.judge(cluster, chosen, now)
        if verdict.excluded_by:
            return Standing(True, verdict.taint, verdict.errors, (verdict.excluded_by,)), verdict.until
        ends = scores.expiries(rules.prioritizers, cluster)
        inputs = (
            [scores.add_on_score(x.add_on, cluster, now) for x in rules.prioritizers if x.add_on],
            [cluster.resources.get(RESOURCES[x.name]) for x in rules.prioritizers if x.name in RESOURCES],
            [topology(each, cluster) for each in rules.spec.spread_policy.spread_constraints],
            [selector.admits(cluster) for _, selector in rules.groups],
        )
        expired = tuple(name for name, end in ends if now > end)
        until = min([verdict.until, *(end for _, end in ends if now <= end)])
        return Standing(False, verdict.taint, expired, inputs), until

    def _matters(
        self, outcome: Outcome, name: str, old: Candidate | None, new: Candidate | None, now: float
    ) -> bool:
        chosen = outcome.choice is not None and name in outcome.choice.scores
        before, _ = self.standing(outcome.scope, old, chosen, now)
        after, until = self.standing(outcome.scope, new, chosen, now)
        outcome.due = min(outcome.due, until)
        if before == after:
            return False
        if chosen or not after.barred or not outcome.satisfied or before.warnings or after.warnings:
            return True
        # A cluster that was passed over is out now. That moves only the scales and bounds that it was part of.
        return not before.barred and self._compares_clusters()

    def _compares_clusters(self) -> bool:
        if isinstance(self.screen, Misconfigured):
            return False
        rules = self.screen.rules
        scaled = any(each.name in RESOURCES for each in rules.prioritizers)
        return scaled or bool(rules.spec.spread_policy.spread_constraints)


async def sliced(items: Iterable[Item]) -> AsyncIterator[Item]:
    """Lets other tasks run now and then, so that one placement's slow CEL holds up no other."""
    began = clock.monotonic()
    for item in items:
        yield item
        if (spent := clock.monotonic() - began) > SLICE_SECONDS:
            await clock.sleep(spent - SLICE_SECONDS)  # The others get back the time that it ran over.
            began = clock.monotonic()
