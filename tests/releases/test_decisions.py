"""The release controller's pure decisions."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.admin.releases.control import rollback_target
from muster.api.cluster import ACCEPTED, CLUSTERS
from muster.api.meta import Document, ObjectMeta
from muster.api.release import Position, Release, ReleaseSpec, ReleaseStatus, Revision, Rollout, Stage
from muster.api.work import WORKS
from muster.releases import history
from muster.releases.cluster_state import ClusterProgress
from muster.releases.deletion_policy import deletion_settings
from muster.releases.release_work import ReleaseWork
from muster.releases.stages import advance
from muster.releases.waves import make_waves
from muster.releases.write_order import WorkState, next_writes
from muster.rollout.engine import RolloutState
from muster.works.orphaning import HELM_POLICY
from tests.hub.replicasets.fleet import conditions
from tests.support.objects import CONFIG_MAPS, work

shares = st.none() | st.integers(1, 5) | st.integers(1, 100).map("{}%".format)
rollouts = st.lists(st.tuples(shares, shares, st.sampled_from(["", "zone"]), st.booleans()), max_size=3).map(
    lambda stages: Rollout([Stage(f"s{index}", None, *each) for index, each in enumerate(stages)])
)
fleets = st.lists(st.sampled_from([{}, {"zone": "a"}, {"zone": "b"}]), min_size=1, max_size=12).map(
    lambda labels: [cluster(f"c{index:02}", each) for index, each in enumerate(labels)]
)


def decoded(resource, body):
    return resource.decode(msgspec.json.encode(body))


def cluster(name, labels):
    status = {"conditions": conditions(1, **{ACCEPTED: True})}
    return decoded(CLUSTERS, CLUSTERS.body(name, "", {"labels": labels}, spec={}, status=status))


@given(rollouts, fleets)
def test_every_cluster_is_in_exactly_one_wave(rollout, clusters):
    waves = make_waves(rollout, clusters, {})
    assert sorted(name for wave in waves for name in wave.clusters) == [each.name for each in clusters]


@given(rollouts, fleets, st.data())
def test_no_cluster_is_started_past_a_wave_that_is_unwell_or_unapproved(rollout, clusters, data):
    waves, approved = make_waves(rollout, clusters, {}), data.draw(st.integers(-1, 3))
    states = st.sampled_from(
        [RolloutState.NEW, RolloutState.PROGRESSING, RolloutState.FAILED, *[RolloutState.SUCCEEDED] * 6]
    )
    standings = {
        name: ClusterProgress(state, wave=None if state is RolloutState.NEW else index)
        for index, wave in enumerate(waves)
        for name in wave.clusters
        for state in [data.draw(states)]
    }
    course = advance(waves, standings, Position(), deadline=600, approved=approved, paused=False, now=1)
    well = True
    for wave in waves:
        well = well and not (wave.gate and wave.stage > approved)
        for name in wave.clusters:
            if standings[name].state is RolloutState.NEW:
                assert (name in course.states) == well
        well = well and all(standings[name].state is RolloutState.SUCCEEDED for name in wave.clusters)
    assert bool(course.failed) == any(each.state is RolloutState.FAILED for each in standings.values())
    assert not course.complete or all(each.state is RolloutState.SUCCEEDED for each in standings.values())


@pytest.mark.parametrize(
    ("first", "second", "hold"),
    [
        (
            ClusterProgress(RolloutState.NEW, absence="away"),
            ClusterProgress(RolloutState.SUCCEEDED, wave=1),
            "no cluster that can be reached",
        ),
        (
            ClusterProgress(RolloutState.SUCCEEDED, wave=0),
            ClusterProgress(RolloutState.SUCCEEDED, wave=1, absence="away", lost=True),
            "out of reach",
        ),
        (
            ClusterProgress(RolloutState.SUCCEEDED, wave=0),
            ClusterProgress(RolloutState.NEW, absence="away"),
            "",
        ),
    ],
)
def test_absence_holds_a_rollout_only_where_it_may_hide_a_failure(first, second, hold):
    waves = make_waves(Rollout([Stage("one", wave_size=1)]), [cluster(name, {}) for name in "abc"], {})
    standings = {"a": first, "b": second, "c": ClusterProgress(RolloutState.NEW)}
    course = advance(waves, standings, Position(), deadline=600, approved=-1, paused=False, now=1)
    assert hold in course.hold
    assert ("c" in course.states) == (not hold)


layouts = st.dictionaries(st.sampled_from("abcdef"), st.integers(1, 3), min_size=1)


def parts_of(layout):
    parts = {}
    for name, number in layout.items():
        parts.setdefault(number, []).append(("example.com" if name in "ab" else "", "Kind", "n", name))
    return parts


@given(layouts, layouts, st.randoms())
def test_an_object_is_always_acknowledged_in_some_work_and_every_move_ends(old, new, chance):
    # As `split` has it: an object stays, or goes to a work that is new.
    parts = parts_of(
        {name: old[name] if old.get(name) == number else number + 3 for name, number in new.items()}
    )
    held = {number: WorkState(objects, False, True, objects) for number, objects in parts_of(old).items()}
    on_cluster = {number: set(work.objects) for number, work in held.items()}
    staying = {x for part in parts.values() for x in part} & set().union(*on_cluster.values())
    for _ in range(40):
        moves = next_writes(held, parts)
        held |= {number: WorkState(parts[number], current=True) for number in moves.write}
        held |= {number: WorkState(held[number].objects, deleting=True) for number in moves.delete}
        # The agent sees one of the changes, in any order.
        if unseen := [number for number, work in held.items() if not work.reported]:
            work = held.pop(number := chance.choice(unseen))
            on_cluster[number] = set() if work.deleting else set(work.objects)
            held |= {} if work.deleting else {number: WorkState(work.objects, True, True, work.objects)}
        assert staying <= set().union(*on_cluster.values())
    assert {number: work.objects for number, work in held.items()} == parts


def release_with(*revisions, limit=10):
    return Release(
        ObjectMeta("shop", "muster"), ReleaseSpec(history_limit=limit), ReleaseStatus(history=list(revisions))
    )


def test_the_last_good_revision_outlasts_any_number_of_bad_ones():
    revisions = [Revision(1, "good", "", "Succeeded")]
    for number in range(2, 9):
        revisions = history.with_content(release_with(*revisions, limit=3), f"bad{number}", 1, 0)
    assert [(each.number, each.state) for each in revisions] == [
        (1, "Succeeded"),
        (7, "Superseded"),
        (8, "RollingOut"),
    ]


@pytest.mark.parametrize(("state", "target"), [("Failed", 1), ("RollingOut", 1), ("Succeeded", 2)])
def test_repeating_an_unfinished_rollback_does_not_bring_back_what_it_fled_from(state, target):
    good = Revision(1, "old", "", "Succeeded"), Revision(2, "new", "", "Succeeded")
    assert rollback_target(release_with(*good, Revision(3, "old", "", state, restores=1))).number == target


def test_an_object_is_kept_for_as_long_as_its_last_manifest_asked_for_that():
    kept, plain = (
        CONFIG_MAPS.body("a", "n", {"annotations": notes}) for notes in ({HELM_POLICY: "keep"}, {})
    )

    def spared(*editions):
        old = None
        for manifests in editions:
            spec, _ = deletion_settings(manifests, [], "Everything", old, {("", "ConfigMap"): "configmaps"})
            old = ReleaseWork(decoded(WORKS.seen_as(Document), work("w", "c", manifests, **spec)))
        return spec["deleteOption"] and spec["deleteOption"]["selectivelyOrphans"]["orphaningRules"]

    rules = [{"resource": "configmaps", "namespace": "n", "name": "a"}]
    assert spared([plain], [kept]) == spared([kept], [], []) == rules
    assert spared([kept], [plain]) is None
