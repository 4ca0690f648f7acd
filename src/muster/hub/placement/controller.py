"""Keeps each Placement's decisions and status.

What consumers can rely on:

- A cluster that stays chosen is in some decision at every instant.
- A cluster leaves only after the API server has confirmed the facts that exclude it.
- The status describes decisions only once they are all written, and the surplus ones deleted.
"""

import time
from collections.abc import Sequence

from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedClusterSet, ManagedClusterSetBinding
from muster.api.meta import object_key
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES, Placement, PlacementDecision
from muster.hub.placement import status
from muster.hub.placement.candidates import NEVER, Candidate, difference
from muster.hub.placement.confirm import confirm_clusters, confirm_decisions
from muster.hub.placement.fleet import Fleet
from muster.hub.placement.outcome import Outcome, conclude
from muster.hub.placement.pages import Page, clusters_in, is_page_name, paginate, read_choice
from muster.hub.placement.scheduler import Facts
from muster.hub.placement.tracking import Tracker
from muster.hub.placement.usage import Usage, holder, holder_of
from muster.hub.placement.writer import Writer
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import together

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
        self._fleet = Fleet(
            self.needs(informers.of(CLUSTERS)), sets, bindings, self.needs(informers.of(SCORES))
        )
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
        aspects = difference(old, new)
        for key, tracker in self._trackers.items():
            if aspects & tracker.reads:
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
        outcome = await tracker.standing_outcome(self._fleet, self._fleet.scope(placement), time.time())
        tracker.outcome = facts = None
        if outcome is None:
            facts = self._facts(placement, tracker)
            outcome = conclude(facts, await tracker.schedule(facts), tracker.choice)
        await self._publish(placement, tracker, outcome, facts)
        return None if outcome.due == NEVER else min(outcome.due - time.time(), MAX_SLEEP)

    def _facts(self, placement: Placement, tracker: Tracker) -> Facts:
        fleet, scope = self._fleet, self._fleet.scope(placement)
        tracker.changed.clear()
        previous = tracker.choice or read_choice(self._stored(placement))
        usage = self._usage.by_others(placement)
        return Facts(
            placement, scope, fleet.members(scope), dict(fleet.candidates), previous, usage, time.time()
        )

    def _stored(self, placement: Placement, pages: Sequence[Page] = ()) -> list[PlacementDecision]:
        """The decisions that bear the placement's label, or a name that it has given or is about to."""
        names = [name for group in placement.status.decision_groups for name in group.decisions]
        names += [page.name for page in pages]
        own = [name for name in names if is_page_name(placement.name, name)]
        named = filter(None, (self._decisions.get(name, placement.metadata.namespace) for name in own))
        return list({x.name: x for x in [*self._usage.decisions[holder(placement)], *named]}.values())

    async def _publish(
        self, placement: Placement, tracker: Tracker, outcome: Outcome, facts: Facts | None
    ) -> None:
        """`facts` are those that a new outcome rests on."""
        choice, pages = outcome.choice, None
        if choice is None:
            tracker.outcome = outcome
        else:
            pages = paginate(placement.name, choice)
            stored = self._stored(placement, pages)
            with self._usage.reserved(placement, choice.scores):
                await self._confirm(placement, tracker, stored, pages, None if outcome.held else facts)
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

    async def _confirm(
        self,
        placement: Placement,
        tracker: Tracker,
        stored: Sequence[PlacementDecision],
        pages: Sequence[Page],
        facts: Facts | None,
    ) -> None:
        wanted = {page.name: page.clusters for page in pages}
        checks = []
        if any(not clusters_in([each]) <= wanted.get(each.name, set()) for each in stored):
            checks.append(confirm_decisions(self._client, placement, stored))
        if facts:
            chosen = set().union(*wanted.values())
            if dropped := (clusters_in(stored) | facts.previous.scores.keys()) - chosen:
                # Where places are limited, a cluster may be leaving only because a newcomer outranks it.
                limited = placement.spec.number_of_clusters is not None
                rivals = chosen - facts.previous.scores.keys() if limited else set()
                checks.append(confirm_clusters(self._client, tracker, facts, dropped | rivals))
        await together(*checks)
