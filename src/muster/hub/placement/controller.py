"""Maintains each Placement's decisions and status.

What consumers can rely on:

- A cluster that stays chosen is in some decision at every instant.
- A cluster leaves only after the API server has confirmed the facts that exclude it.
- The status describes decisions only once they are all written, and the surplus ones deleted.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from muster import clock
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS, ManagedClusterSet, ManagedClusterSetBinding
from muster.api.meta import object_key
from muster.api.placement import DECISIONS, PLACEMENTS, SCORES, Placement, PlacementDecision
from muster.hub.placement.confirm import (
    clusters_to_confirm,
    confirm_clusters,
    confirm_decisions,
    removes_clusters,
)
from muster.hub.placement.score_grace import ScoreGrace
from muster.hub.placement.tracker import PlacementTracker
from muster.hub.placement.writer import PlacementWriter
from muster.kube.errors import ApiError, Conflict, NotFound
from muster.runtime.controller import Controller
from muster.runtime.cpu import Abandoned, CpuJob
from muster.runtime.manager import Manager
from muster.scheduling.candidates import NEVER, Candidate, changed_aspects, changed_labels
from muster.scheduling.facts import facts_for
from muster.scheduling.fleet import FleetView
from muster.scheduling.outcome import SchedulingOutcome, decide_outcome
from muster.scheduling.pages import DecisionPage, is_page_name, paginate, read_choice
from muster.scheduling.status import refused_conditions, updated_status
from muster.scheduling.usage import ClusterUsage, placement_key, placement_key_of

MAX_REQUEUE_SECONDS = 600  # Deadlines follow the wall clock, which timers do not.
# Balance counts each choice before the next is made only if no other task runs in between. This is enough for the
# largest fleets, once CEL has been evaluated.
CHOOSING_SECONDS = 0.08


class PlacementController(Controller):
    name = "placement"
    workers = 16
    fair = True

    def __init__(self, hub: Manager) -> None:
        super().__init__()
        self._client, self._writer, informers = hub.client, PlacementWriter(hub), hub.informers
        self._trackers: dict[str, PlacementTracker] = {}
        self._cpu = hub.cpu
        self._jobs: dict[str, CpuJob] = {}  # Of the reconciles that are running.
        self._placements = self.watch(informers.of(PLACEMENTS))
        self._placements.listen(self._placement_changed)
        self._by_label = self._placements.index("placement key", lambda placement: [placement_key(placement)])
        self._by_namespace = self._placements.by_namespace()
        self._decisions = self.watch(informers.of(DECISIONS), self._keys_of_decision)
        self._usage = ClusterUsage(self._decisions)
        bindings = self.watch(
            informers.of(SET_BINDINGS), self._keys_of_binding, when=lambda obj: obj.deleting
        )
        self._bindings = bindings.index("name", lambda binding: [binding.name])
        sets = self.watch(informers.of(SETS), self._keys_of_set, when=lambda obj: obj.spec.cluster_selector)
        clusters, scores = self.needs(informers.of(CLUSTERS)), self.needs(informers.of(SCORES))
        self._score_grace = ScoreGrace(scores)
        self._fleet = FleetView(clusters, sets, bindings, scores)
        self._fleet.on_change = self._cluster_changed

    def _placement_changed(self, old: Placement | None, new: Placement | None) -> None:
        """Stops the work on a placement that has been deleted, edited or frozen."""
        if old and (job := self._jobs.get(old.key)):
            meta = old.metadata
            if (
                not new
                or new.frozen
                or (new.metadata.uid, new.metadata.generation) != (meta.uid, meta.generation)
            ):
                job.abandon()

    def _keys_of_decision(self, decision: PlacementDecision) -> list[str]:
        meta = decision.metadata
        owners = [
            object_key(ref.name, meta.namespace) for ref in meta.owner_references if ref.kind == "Placement"
        ]
        return owners + [placement.key for placement in self._by_label[placement_key_of(decision)]]

    def _keys_of_binding(self, binding: ManagedClusterSetBinding) -> list[str]:
        return [placement.key for placement in self._by_namespace[binding.metadata.namespace]]

    def _keys_of_set(self, cluster_set: ManagedClusterSet) -> list[str]:
        return [key for binding in self._bindings[cluster_set.name] for key in self._keys_of_binding(binding)]

    def _cluster_changed(self, name: str, old: Candidate | None, new: Candidate | None) -> None:
        change = changed_aspects(old, new), changed_labels(old, new)
        affected = [
            (key, tracker) for key, tracker in self._trackers.items() if tracker.may_depend_on(*change)
        ]
        # The placements that chose the cluster are the likeliest to have work to do, so they go first.
        affected.sort(key=lambda entry: not (entry[1].choice and name in entry[1].choice.scores))
        for key, tracker in affected:
            tracker.changed.setdefault(name, old)
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        placement = self._placements.get(key)
        if placement is None or placement.frozen:
            self._trackers.pop(key, None)
            return None
        job = self._jobs[key] = CpuJob(self._cpu, placement.metadata.namespace)
        try:
            return await self._schedule(placement, job)
        except Abandoned:  # The change has queued the key again.
            return None
        finally:
            del self._jobs[key]

    async def _schedule(self, placement: Placement, job: CpuJob) -> float | None:
        key, meta = placement.key, placement.metadata
        tracker = self._trackers.get(key)
        if tracker is None or (tracker.uid, tracker.generation) != (meta.uid, meta.generation):
            tracker = self._trackers[key] = await job.run(partial(PlacementTracker, placement, tracker))
        outcome = await tracker.take_valid_outcome(
            self._fleet, self._fleet.scope(placement), clock.now(), job
        )
        if outcome is None:
            await job.turn()
            tracker.changed.clear()
            previous = tracker.choice or read_choice(self._stored_decisions(placement))
            facts = facts_for(placement, self._fleet, self._usage, clock.now(), previous)
            if tracker.has_cel:
                await job.compute(partial(tracker.evaluate_cel, facts))
                await job.turn()
                facts = replace(facts, usage=self._usage.by_others(placement))
            result = await job.compute(partial(tracker.schedule, facts), CHOOSING_SECONDS)
            outcome = decide_outcome(facts, result, tracker.choice)
            if outcome.choice and (names := clusters_to_confirm(facts, outcome.choice)):
                if tracker.uses_scores and (wait := self._score_grace.remaining(facts, names)):
                    return wait
                with self._usage.reserved(placement, outcome.choice.scores):
                    await confirm_clusters(self._client, tracker, facts, names, job)
        await self._publish(placement, tracker, outcome, job)
        if outcome.valid_until == NEVER:
            return None
        return min(outcome.valid_until - clock.now(), MAX_REQUEUE_SECONDS)

    def _stored_decisions(
        self, placement: Placement, pages: Sequence[DecisionPage] = ()
    ) -> list[PlacementDecision]:
        """The decisions that have the placement's label, or a name that it has used or is about to use."""
        names = [name for group in placement.status.decision_groups for name in group.decisions]
        names += [page.name for page in pages]
        own = [name for name in names if is_page_name(placement.name, name)]
        named = filter(None, (self._decisions.get(name, placement.metadata.namespace) for name in own))
        labelled = self._usage.decisions[placement_key(placement)]
        return list({decision.name: decision for decision in [*labelled, *named]}.values())

    async def _publish(
        self, placement: Placement, tracker: PlacementTracker, outcome: SchedulingOutcome, job: CpuJob
    ) -> None:
        choice, pages = outcome.choice, None
        if choice is None:
            tracker.outcome = outcome
        else:
            pages = paginate(placement.name, choice)
            stored = self._stored_decisions(placement, pages)
            with self._usage.reserved(placement, choice.scores):
                if removes_clusters(stored, pages):
                    await confirm_decisions(self._client, placement, stored)
                tracker.outcome, tracker.choice = outcome, choice
                try:
                    await self._writer.write_decisions(
                        placement,
                        stored,
                        pages,
                        choice.group_size,
                        job,
                        scores_expired=outcome.has_expired_scores,
                    )
                except ApiError as error:
                    if not isinstance(error, Conflict | NotFound):  # Those only mean that a cache is behind.
                        conditions = refused_conditions(outcome.conditions, error)
                        await self._writer.write_status(
                            placement, updated_status(placement, conditions, None)
                        )
                    raise
        status = updated_status(placement, outcome.conditions, pages)
        status.last_score_update_time = outcome.scored_at
        await self._writer.write_status(placement, status)
