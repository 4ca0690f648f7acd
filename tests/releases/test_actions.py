"""Which stored render a cluster gets, and what helm would call that."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec import json
from msgspec.structs import replace

from muster.api.cluster_release import ClusterReleaseSpec, ReleaseAction, StoredRender
from muster.api.hook_run import HookRunStatus
from muster.api.meta import ObjectMeta
from muster.api.release import Revision
from muster.api.work import WorkSummary
from muster.releases import actions
from muster.releases.stamps import FORMAT, STAMP, Stamp


def works_with(render, verified=True):
    stamp = Stamp(FORMAT, render.revision, f"{render.digest}.1", 1, 0, verified=verified)
    return [WorkSummary(ObjectMeta("shop", "edge", annotations={STAMP: json.encode(stamp).decode()}))]


def stored(revision, inputs="", deployed=True):
    return StoredRender(revision, inputs or f"inputs{revision}", f"render{revision}", deployed=deployed)


def revision(number, restores=0):
    return Revision(number, "", "", "RollingOut", restores=restores)


def record(*renders, pending=(), installed=True):
    last = renders[-1]
    action = ReleaseAction("id", "Upgrade", last.revision, last.inputs, last.digest, pending=list(pending))
    return ClusterReleaseSpec(action, list(renders), installed, len(renders))


def test_a_release_is_installed_only_once_its_objects_are_applied_and_its_hooks_have_passed():
    first = stored(1, deployed=False)
    for pending, works, installed in [
        ([], [], False),
        ([], works_with(first, verified=False), False),
        (["post-install"], works_with(first), False),
        (["test"], works_with(first), True),
        ([], works_with(first), True),
    ]:
        spec = actions.concluded(record(first, pending=pending, installed=False), works)
        assert (spec.installed, spec.helm_revision) == (installed, int(installed))
        assert spec.renders[0].deployed == (installed and not pending)


def test_works_without_a_record_are_an_installed_release():
    assert actions.concluded(None, works_with(stored(4))).helm_revision == 4
    assert not actions.concluded(None, []).installed


def test_a_rollback_gets_the_render_of_its_own_revision_among_equal_inputs():
    one, two, three = stored(1, "same"), stored(2, "same"), stored(3)
    spec, works = record(one, two, three), works_with(three)
    assert actions.reusable(spec, works, revision(4, restores=1), "same", rollback=True) == one
    assert actions.reusable(spec, works, revision(2), "same", rollback=True) == two
    assert actions.reusable(spec, works, revision(4), "same", rollback=False) is None


def test_after_a_failed_pre_hook_only_a_rollback_by_hand_runs_rollback_hooks():
    running, failed = stored(3), stored(4, deployed=False)
    spec, works = record(running, failed, pending=["pre-upgrade"]), works_with(running)
    assert actions.type_of_reuse(spec, works, running, revision(3, restores=1)) == "None"
    assert actions.type_of_reuse(spec, works, running, revision(5, restores=3)) == "Rollback"
    assert actions.type_of_reuse(spec, works_with(failed), running, revision(3)) == "Rollback"


@given(st.lists(st.sampled_from(["Succeeded", "Failed"]), min_size=3, max_size=3))
def test_each_event_gets_one_run_and_none_follows_a_failure(phases):
    events, names = ["pre-upgrade", "post-upgrade", "test"], []
    spec = record(stored(1), pending=events)
    while name := actions.run_name("shop", spec.action):
        spec = actions.after_event(spec, HookRunStatus(phase=phases[len(names)], reason="HookFailed"))
        names.append(name)
    ran = phases.index("Failed") + 1 if "Failed" in phases else len(events)
    assert names == [f"shop.id.{event}" for event in events[:ran]]


@given(st.integers(1, 8), st.sets(st.integers(1, 9)))
def test_a_record_keeps_the_render_on_the_cluster_and_those_of_the_history(held, history):
    spec, new = record(*map(stored, range(1, 9))), stored(9, deployed=False)
    action = replace(spec.action, revision=9)
    begun = actions.begun(spec, action, new, works_with(stored(held)), history | {9})
    assert [render.revision for render in begun.renders] == sorted(history | {held, 9})
    assert begun.action.id != spec.action.id
