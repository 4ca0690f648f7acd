"""Which revision a cluster returns to, and which revisions the history keeps."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.meta import ObjectMeta
from muster.api.release import Release, ReleaseSpec, ReleaseStatus, Revision, StoredContent, Targets
from muster.errors import MusterError
from muster.releases import history
from muster.releases.rollback import LastGood, rollback_target
from muster.releases.stamps import FORMAT, Stamp
from muster.releases.targets import targets_hash

ALL = targets_hash(Targets())


def revision(number, state, targets=ALL, digest=None, **more):
    return Revision(number, digest or f"content{number}", "", state, targets=targets, **more)


def stamps(sent, *good, format=FORMAT):
    return [Stamp(format, sent, "", 1, 0, good=good)]


def release_with(*revisions, previous=()):
    status = ReleaseStatus(history=list(revisions), previous_revisions=list(previous))
    return Release(ObjectMeta("shop", "muster"), ReleaseSpec(), status)


def test_a_cluster_returns_to_its_own_last_good_revision_and_never_to_anothers():
    revisions = [
        revision(1, "Succeeded", "prod"),
        revision(2, "Succeeded", "dev"),
        revision(3, "RollingOut", "prod"),
    ]
    last_good = LastGood(revisions, "prod")
    assert last_good.fallback(stamps(3, 1)).number == 1
    assert last_good.fallback(stamps(3, 3, 1)).number == 1  # A canary on which it was healthy.
    assert last_good.fallback(stamps(3)) is None
    assert LastGood(revisions, "dev").fallback([]).number == 2


def test_a_stamp_of_format_1_counts_as_good_only_if_its_revision_succeeded():
    revisions = [revision(1, "Succeeded", ""), revision(2, "Succeeded", ""), revision(3, "RollingOut")]
    assert LastGood(revisions, ALL).numbers(stamps(1, format=1)) == (1,)
    assert LastGood(revisions, ALL).numbers(stamps(3, format=1)) == ()


states = st.sampled_from(["Succeeded", "PartlyRolledBack", "Failed", "RolledBack", "Superseded"])


@given(st.lists(st.tuples(states, st.sampled_from("ab")), min_size=1, max_size=8), st.data())
def test_a_fallback_was_healthy_there_or_meant_for_it_and_survives_trimming(entries, data):
    revisions = [revision(number, *entry) for number, entry in enumerate(entries, 1)]
    good = data.draw(st.lists(st.integers(1, len(revisions)), max_size=4))
    cluster, last_good = stamps(len(revisions), *good), LastGood(revisions, "a")
    fallback = last_good.fallback(cluster)
    if fallback:
        assert fallback.state != "RolledBack"
        assert fallback is not revisions[-1]
        assert fallback.number in good or (fallback.succeeded and fallback.targets == "a")
    trimmed = history.trimmed(revisions, 2, last_good.in_use([cluster]))
    assert LastGood(trimmed, "a").fallback(cluster) == fallback


def test_the_last_good_revision_outlasts_any_number_of_bad_ones():
    revisions = [revision(1, "Succeeded")]
    for number in range(2, 9):
        revisions = history.trimmed(
            history.with_content(release_with(*revisions), f"bad{number}", 1, 0), 3, ()
        )
    assert [(x.number, x.state) for x in revisions] == [
        (1, "Succeeded"),
        (7, "Superseded"),
        (8, "RollingOut"),
    ]


def test_numbers_go_on_from_those_of_adopted_works():
    assert [x.number for x in history.with_content(release_with(), "new", 1, 0, after=7)] == [8]


@pytest.mark.parametrize(("state", "target"), [("Failed", 1), ("RollingOut", 1), ("Succeeded", 2)])
def test_repeating_an_unfinished_rollback_does_not_bring_back_what_it_left(state, target):
    good = revision(1, "Succeeded"), revision(2, "Succeeded")
    assert (
        rollback_target(release_with(*good, revision(3, state, digest="content1", restores=1))).number
        == target
    )


def test_a_rollback_by_hand_takes_what_the_selected_clusters_had():
    revisions = revision(1, "Succeeded", "prod"), revision(2, "Succeeded", "dev"), revision(3, "Succeeded")
    assert rollback_target(release_with(*revisions, previous=[1])).number == 1
    with pytest.raises(MusterError, match=r"different revisions before \(1, 2\).*--to"):
        rollback_target(release_with(*revisions, previous=[1, 2]))
    with pytest.raises(MusterError, match="no earlier revision"):
        rollback_target(release_with(*revisions))


def test_undoing_a_spec_that_never_became_a_revision_restores_the_newest():
    release = release_with(revision(1, "Succeeded"), revision(2, "Succeeded"), previous=[1])
    release.spec.content, release.status.phase = StoredContent("lost"), "Blocked"
    assert rollback_target(release).number == 2
    release.spec.content = StoredContent("content2")
    assert rollback_target(release).number == 1
