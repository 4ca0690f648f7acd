"""The tracker skips scheduling only where the result would be the same."""

import asyncio
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from muster.api.cluster import SET_LABEL
from muster.hub.placement.tracker import PlacementTracker
from muster.runtime.cpu import CpuJob, CpuShares
from muster.scheduling import status
from muster.scheduling.candidates import changed_aspects, changed_labels
from muster.scheduling.outcome import decide_outcome
from tests.scheduling.generators import TRIALS, random_cluster, random_fleet, random_spec, seeded
from tests.scheduling.models import NOW, cluster, facts_of, fleet_of, run, score
from tests.scheduling.specs import labelled


def job():
    return CpuJob(CpuShares(), "team")


@seeded
async def test_a_change_that_is_skipped_would_have_changed_nothing(seed):
    rng, skipped = random.Random(seed), 0
    for _ in range(TRIALS * 3):
        (clusters, scores), spec = random_fleet(rng), random_spec(rng)
        before = fleet_of(clusters, scores)
        facts = facts_of(before, **spec)
        tracker = PlacementTracker(facts.placement)
        tracker.outcome = decide_outcome(facts, tracker.schedule(facts), None)

        for index in rng.sample(range(len(clusters)), min(len(clusters), rng.randint(1, 2))):
            name = clusters[index].name
            tracker.changed[name] = before.candidates[name]
            clusters[index] = rng.choice([random_cluster(rng, name), None, clusters[index]])
            scores[index] = rng.choice([scores[index], score(name, 1, NOW + 2)])
        after = fleet_of(clusters, scores)
        if outcome := await tracker.take_valid_outcome(after, facts.scope, NOW, job()):
            skipped += 1
            again = facts_of(after, previous=outcome.choice, **spec)
            result = run(again)
            assert (result.choice, status.scheduled_conditions(again, result)) == (
                outcome.choice,
                outcome.conditions,
            )
            assert outcome.valid_until <= result.valid_until
    assert skipped > 10


@seeded
async def test_a_label_change_that_queues_no_placement_would_have_changed_nothing(seed):
    rng, ignored = random.Random(seed), Counter()
    racks = {"selectorType": "LabelSelector", "labelSelector": {"matchLabels": {"rack": "x"}}}
    for _ in range(TRIALS * 5):
        (clusters, scores), spec, sets = (
            random_fleet(rng),
            random_spec(rng),
            {"main": rng.choice([{}, racks])},
        )
        before = fleet_of(clusters, scores, sets)
        facts = facts_of(before, **spec)
        tracker = PlacementTracker(facts.placement)
        outcome = tracker.outcome = decide_outcome(facts, tracker.schedule(facts), None)

        target, key = rng.choice(clusters), rng.choice(["zone", "rack", "tier", "noise", SET_LABEL])
        labels = target.metadata.labels | {key: "new"}
        clusters[clusters.index(target)] = replace(target, metadata=replace(target.metadata, labels=labels))
        after = fleet_of(clusters, scores, sets)
        old, new = before.candidates[target.name], after.candidates[target.name]
        if not tracker.may_depend_on(changed_aspects(old, new), changed_labels(old, new)):
            ignored[key] += 1
            again = facts_of(after, previous=outcome.choice, **spec)
            result = run(again)
            assert (result.choice, status.scheduled_conditions(again, result)) == (
                outcome.choice,
                outcome.conditions,
            )
    assert ignored["noise"] > 10


async def test_a_reconcile_that_is_cancelled_while_it_checks_changes_loses_none():
    class Waiting(CpuJob):
        async def turn(self):
            await asyncio.Future()

    spec = {"predicates": labelled(env="prod")}
    before = fleet_of([cluster("a", env="prod"), cluster("b", env="prod")])
    after = fleet_of([cluster("a", env="prod", noise="x"), cluster("b", env="test")])
    facts = facts_of(before, **spec)
    tracker = PlacementTracker(facts.placement)
    tracker.outcome = decide_outcome(facts, tracker.schedule(facts), None)
    tracker.changed = dict(before.candidates)

    waiting = Waiting(CpuShares(), "team")
    checking = asyncio.create_task(tracker.take_valid_outcome(after, facts.scope, NOW, waiting))
    await asyncio.sleep(0)  # It has taken the changes, and waits for its turn.
    checking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await checking
    assert await tracker.take_valid_outcome(after, facts.scope, NOW, job()) is None
