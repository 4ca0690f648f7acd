"""The release controller's pure decisions."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.cluster import ACCEPTED, CLUSTERS
from muster.api.meta import Document, Object, ObjectMeta
from muster.api.release import Position, Rollout, Stage
from muster.api.work import WORKS
from muster.manifests.identity import identity
from muster.releases.cluster_state import ClusterProgress, next_step
from muster.releases.deletion_policy import deletion_settings
from muster.releases.release_work import ReleaseWork
from muster.releases.stages import advance
from muster.releases.stamps import FORMAT, Stamp
from muster.releases.waves import make_waves
from muster.releases.write_order import WorkState, next_writes
from muster.rollout.engine import RolloutState
from muster.works.health import WorkHealth
from muster.works.orphaning import HELM_POLICY, fallbacks_of, rules_in
from tests.hub.replicasets.fleet import conditions
from tests.support.objects import CONFIG_MAPS, work

shares = st.none() | st.integers(1, 5) | st.integers(1, 100).map("{}%".format)
rollouts = st.lists(st.tuples(shares, shares, st.sampled_from(["", "zone"]), st.booleans()), max_size=3).map(
    lambda stages: Rollout([Stage(f"s{index}", None, *item) for index, item in enumerate(stages)])
)
fleets = st.lists(st.sampled_from([{}, {"zone": "a"}, {"zone": "b"}]), min_size=1, max_size=12).map(
    lambda labels: [cluster(f"c{index:02}", item) for index, item in enumerate(labels)]
)


def decoded(resource, body):
    return resource.decode(msgspec.json.encode(body))


def cluster(name, labels):
    status = {"conditions": conditions(1, **{ACCEPTED: True})}
    return decoded(CLUSTERS, CLUSTERS.body(name, "", {"labels": labels}, spec={}, status=status))


@given(rollouts, fleets)
def test_every_cluster_is_in_exactly_one_wave(rollout, clusters):
    waves = make_waves(rollout, clusters, {})
    assert sorted(name for wave in waves for name in wave.clusters) == [item.name for item in clusters]


@given(rollouts, fleets, st.data())
def test_no_cluster_is_started_past_a_wave_that_is_unhealthy_or_unapproved(rollout, clusters, data):
    waves, approved = make_waves(rollout, clusters, {}), data.draw(st.integers(-1, 3))
    states = st.sampled_from(
        [RolloutState.NEW, RolloutState.PROGRESSING, RolloutState.FAILED, *[RolloutState.SUCCEEDED] * 6]
    )
    progress = {
        name: ClusterProgress(state, wave=None if state is RolloutState.NEW else index)
        for index, wave in enumerate(waves)
        for name in wave.clusters
        for state in [data.draw(states)]
    }
    result = advance(waves, progress, Position(), deadline=600, approved=approved, paused=False, now=1)
    is_open = True
    for wave in waves:
        is_open = is_open and not (wave.approval and wave.stage > approved)
        for name in wave.clusters:
            if progress[name].state is RolloutState.NEW:
                assert (name in result.states) == is_open
        is_open = is_open and all(progress[name].state is RolloutState.SUCCEEDED for name in wave.clusters)
    assert bool(result.failed) == any(item.state is RolloutState.FAILED for item in progress.values())
    assert not result.complete or all(item.state is RolloutState.SUCCEEDED for item in progress.values())


@pytest.mark.parametrize(
    ("first", "second", "hold"),
    [
        (
            ClusterProgress(RolloutState.NEW, blocked="Unreachable"),
            ClusterProgress(RolloutState.SUCCEEDED, wave=1),
            "no cluster that can be reached",
        ),
        (
            ClusterProgress(RolloutState.SUCCEEDED, wave=0),
            ClusterProgress(RolloutState.SUCCEEDED, wave=1, blocked="Unreachable", lost=True),
            "unreachable",
        ),
        (
            ClusterProgress(RolloutState.SUCCEEDED, wave=0),
            ClusterProgress(RolloutState.NEW, blocked="Unreachable"),
            "",
        ),
    ],
)
def test_an_unreachable_cluster_holds_a_rollout_only_where_it_may_hide_a_failure(first, second, hold):
    waves = make_waves(Rollout([Stage("one", wave_size=1)]), [cluster(name, {}) for name in "abc"], {})
    progress = {"a": first, "b": second, "c": ClusterProgress(RolloutState.NEW)}
    result = advance(waves, progress, Position(), deadline=600, approved=-1, paused=False, now=1)
    assert hold in result.hold
    assert ("c" in result.states) == (not hold)


@pytest.mark.parametrize(("approved", "waiting"), [(-1, "rest"), (1, "")])
def test_an_approval_that_was_asked_for_late_is_not_skipped(approved, waiting):
    rollout = Rollout([Stage("canary", count=1), Stage("rest", approval=True)])
    progress = {name: ClusterProgress(RolloutState.SUCCEEDED, wave=index) for index, name in enumerate("ab")}
    waves = make_waves(rollout, [cluster(name, {}) for name in progress], progress)
    result = advance(waves, progress, Position(), deadline=600, approved=approved, paused=False, now=1)
    assert (result.approval, result.complete) == (waiting, not waiting)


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
    works = {number: WorkState(objects, False, True, objects) for number, objects in parts_of(old).items()}
    on_cluster = {number: set(work.objects) for number, work in works.items()}
    staying = {x for part in parts.values() for x in part} & set().union(*on_cluster.values())
    for _ in range(40):
        writes = next_writes(works, parts)
        works |= {number: WorkState(parts[number], current=True) for number in writes.write}
        works |= {number: WorkState(works[number].objects, deleting=True) for number in writes.delete}
        # The agent sees one of the changes, in any order.
        if unseen := [number for number, work in works.items() if not work.reported]:
            work = works.pop(number := chance.choice(unseen))
            on_cluster[number] = set() if work.deleting else set(work.objects)
            works |= {} if work.deleting else {number: WorkState(work.objects, True, True, work.objects)}
        assert staying <= set().union(*on_cluster.values())
    assert {number: work.objects for number, work in works.items()} == parts


def test_an_object_is_kept_for_as_long_as_its_last_manifest_asked_for_that():
    kept, plain = (
        CONFIG_MAPS.body("a", "n", {"annotations": notes}) for notes in ({HELM_POLICY: "keep"}, {})
    )

    def spared(*revisions):
        old = None
        for manifests in revisions:
            spec, _ = deletion_settings(manifests, [], "Everything", old, {("", "ConfigMap"): "configmaps"})
            old = ReleaseWork(decoded(WORKS.seen_as(Document), work("w", "c", manifests, **spec)))
        return spec["deleteOption"] and spec["deleteOption"]["selectivelyOrphans"]["orphaningRules"]

    rules = [{"resource": "configmaps", "namespace": "n", "name": "a"}]
    assert spared([plain], [kept]) == spared([kept], [], []) == rules
    assert spared([kept], [plain]) is None


def test_an_agent_that_cannot_check_is_told_to_leave_whatever_may_hold_data():
    def body(api_version, kind, namespace="n", **more):
        return {
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": "a", "namespace": namespace},
        } | more

    owning = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    manifests = [
        body("v1", "ConfigMap"),
        body("v1", "PersistentVolumeClaim"),
        body("v1", "PersistentVolume", ""),
        body("v1", "Namespace", ""),
        body("apps/v1", "StatefulSet", spec=owning),
        body("apps/v1", "StatefulSet", "other", spec={}),
        body("db.example.com/v1", "Database"),
    ]
    plurals = {identity(x)[:2]: f"{x['kind'].lower()}s" for x in manifests}

    def orphaned(policy, **options):
        spec, annotations = deletion_settings(manifests, [], policy, None, plurals, **options)
        written = decoded(WORKS, work("w", "c", manifests, **spec))
        rules = set(rules_in(written.spec.delete_option))
        marked = ObjectMeta(annotations={key: value for key, value in annotations.items() if value})
        assert fallbacks_of(Object(marked)) == rules
        return {(rule.resource, rule.namespace) for rule in rules}

    data = {("persistentvolumeclaims", "n"), ("persistentvolumes", ""), ("statefulsets", "n")}
    data |= {("databases", "n"), ("databases", ""), ("namespaces", "")}
    assert orphaned("Own") == orphaned("Everything") == data
    assert orphaned("Own", delete_data=True) == {("namespaces", "")}
    assert orphaned("Everything", delete_data=True) == set()


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=3), st.data())
def test_nothing_is_pruned_before_the_revision_is_recorded_as_healthy(parts, data):
    stamps = [Stamp(FORMAT, 2, "d", 1, 0, verified=verified, retained=count) for verified, count in parts]
    health = WorkHealth(
        data.draw(st.sampled_from([RolloutState.PROGRESSING, RolloutState.FAILED, RolloutState.SUCCEEDED])),
        "",
    )
    complete = data.draw(st.booleans())
    step, due = next_step(stamps, health, complete=complete, deleting=False, prune_now=False)
    if step == "Pruning":
        assert any(stamp.verified for stamp in stamps)
    if step == "Recording" or (step == "Pruning" and complete and due):
        assert (health.state, complete) == (RolloutState.SUCCEEDED, True)
