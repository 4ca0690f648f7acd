"""Keeps each Placement's decisions and status.

What consumers can rely on:

- A cluster that stays chosen is in some decision at every instant.
- A cluster leaves only after the API server has confirmed the facts that exclude it.
- The status describes decisions only once they are all written, and the surplus ones deleted.
"""

from collections.abc import Sequence

from muster import clock
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedClusterSet, ManagedClusterSetBinding
from muster.api.meta import object_key
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES, Placement, PlacementDecision
from muster.hub.placement.confirm import at_stake, confirm_clusters, confirm_decisions, takes_out
from muster.hub.placement.grace import ScoreGrace
from muster.hub.placement.tracking import Tracker
from muster.hub.placement.writer import Writer
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.scheduling import status
from muster.scheduling.candidates import NEVER, Aspect, Candidate, difference, relabelled
from muster.scheduling.fleet import Fleet
from muster.scheduling.outcome import Outcome, conclude
from muster.scheduling.pages import Page, is_page_name, paginate, read_choice
from muster.scheduling.scheduler import Facts
from muster.scheduling.usage import Usage, holder, holder_of

MAX_SLEEP = 600  # Deadlines follow the wall clock, which timers do not.


class PlacementController(Controller):
    name = "placement"
    workers = 16

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._writer, informers = hub.client, Writer(hub), hub.informers
        self._trackers: dict[str, Tracker] = {}
        self._placements = self.watch(informers.of(PLACEMENTS))
        self._by_holder = self._placements.index("placement holder", lambda each: [holder(each)])
        self._by_namespace = self._placements.by_namespace()
        self._decisions = self.watch(informers.of(DECISIONS), self._keys_of_decision)
        self._usage = Usage(self._decisions)
        bindings = self.watch(informers.of(SET_BINDINGS), self._keys_of_binding, when=lambda _: None)
        self._bindings = bindings.index("name", lambda each: [each.name])
        sets = self.watch(informers.of(SETS), self._keys_of_set, when=lambda each: each.spec.cluster_selector)
        clusters, scores = self.needs(informers.of(CLUSTERS)), self.needs(informers.of(SCORES))
        self._grace = ScoreGrace(scores)
        self._fleet = Fleet(clusters, sets, bindings, scores)
        self._fleet.on_change = self._cluster_changed

    def _keys_of_decision(self, decision: PlacementDecision) -> list[str]:
        meta = decision.metadata
        owners = [object_key(x.name, meta.namespace) for x in meta.owner_references if x.kind == "Placement"]
        return owners + [each.key for each in self._by_holder[holder_of(decision)]]

    def _keys_of_binding(self, binding: ManagedClusterSetBinding) -> list[str]:
        return [each.key for each in self._by_namespace[binding.metadata.namespace]]

    def _keys_of_set(self, cluster_set: ManagedClusterSet) -> list[str]:
        return [key for binding in self._bindings[cluster_set.name] for key in self._keys_of_binding(binding)]

    def _cluster_changed(self, name: str, old: Candidate | None, new: Candidate | None) -> None:
        change = difference(old, new), relabelled(old, new)
        concerned = [(key, tracker) for key, tracker in self._trackers.items() if tracker.follows(*change)]
        # Those that chose it are the likeliest to have work to do, so they go first.
        concerned.sort(key=lambda each: not (each[1].choice and name in each[1].choice.scores))
        for key, tracker in concerned:
            tracker.changed.setdefault(name, old)
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        placement = self._placements.get(key)
        if placement is None or placement.frozen:
            self._trackers.pop(key, None)
            return None
        tracker, meta = self._trackers.get(key), placement.metadata
        if tracker is None or (tracker.uid, tracker.generation) != (meta.uid, meta.generation):
            tracker = self._trackers[key] = Tracker(placement, tracker)
        outcome = await tracker.standing_outcome(self._fleet, self._fleet.scope(placement), clock.now())
        tracker.outcome = None
        if outcome is None:
            facts = self._facts(placement, tracker)
            outcome = conclude(facts, await tracker.schedule(facts), tracker.choice)
            if outcome.choice and (names := at_stake(facts, outcome.choice)):
                if Aspect.SCORES in tracker.reads and (wait := self._grace.remaining(facts, names)):
                    return wait
                with self._usage.reserved(placement, outcome.choice.scores):
                    await confirm_clusters(self._client, tracker, facts, names)
        await self._publish(placement, tracker, outcome)
        return None if outcome.due == NEVER else min(outcome.due - clock.now(), MAX_SLEEP)

    def _facts(self, placement: Placement, tracker: Tracker) -> Facts:
        fleet, scope = self._fleet, self._fleet.scope(placement)
        tracker.changed.clear()
        previous = tracker.choice or read_choice(self._stored(placement))
        usage = self._usage.by_others(placement)
        return Facts(
            placement, scope, fleet.members(scope), dict(fleet.candidates), previous, usage, clock.now()
        )

    def _stored(self, placement: Placement, pages: Sequence[Page] = ()) -> list[PlacementDecision]:
        """The decisions that bear the placement's label, or a name that it has given or is about to."""
        names = [name for group in placement.status.decision_groups for name in group.decisions]
        names += [page.name for page in pages]
        own = [name for name in names if is_page_name(placement.name, name)]
        named = filter(None, (self._decisions.get(name, placement.metadata.namespace) for name in own))
        return list({x.name: x for x in [*self._usage.decisions[holder(placement)], *named]}.values())

    async def _publish(self, placement: Placement, tracker: Tracker, outcome: Outcome) -> None:
        choice, pages = outcome.choice, None
        if choice is None:
            tracker.outcome = outcome
        else:
            pages = paginate(placement.name, choice)
            stored = self._stored(placement, pages)
            with self._usage.reserved(placement, choice.scores):
                if takes_out(stored, pages):
                    await confirm_decisions(self._client, placement, stored)
                tracker.outcome, tracker.choice = outcome, choice
                try:
                    await self._writer.decisions(
                        placement, stored, pages, choice.group_size, warning=outcome.has_expired_scores
                    )
                except ApiError as error:
                    if not isinstance(error, Conflict | NotFound):  # Those only mean that a cache is behind.
                        conditions = status.refused(outcome.conditions, error)
                        await self._writer.status(placement, status.updated(placement, conditions, None))
                    raise
        wanted = status.updated(placement, outcome.conditions, pages)
        wanted.last_score_update_time = outcome.scored_at
        await self._writer.status(placement, wanted)
