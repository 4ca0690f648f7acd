"""How a waiting command ends, for each state of the release. Only reasons may decide, never messages."""

import pytest

from muster.admin.releases.watch import has_ended
from muster.api.meta import ObjectMeta
from muster.api.reasons import release as release_reasons
from muster.api.reasons import work as work_reasons
from muster.api.release import (
    ClusterStatus,
    Counts,
    KeptStatus,
    Release,
    ReleaseStatus,
    Rollout,
    Stage,
    StageStatus,
)
from muster.cli.release.result import report_result
from muster.errors import MusterError

MISLEADING = 'namespaces "a" does not accept it unless the object is replaced'


def release_with(phase, state, reason):
    """One healthy cluster, and one in this state."""
    clusters = [
        ClusterStatus("west", state, cause=MISLEADING, reason=reason),
        ClusterStatus("east", "Healthy"),
    ]
    counts = Counts(total=2, healthy=1, **{state.lower(): 1})
    status = ReleaseStatus(phase=phase, message="The summary", counts=counts, clusters=clusters)
    return Release(ObjectMeta("shop", "muster"), status=status)


@pytest.mark.parametrize("phase", ["Failed", "Degraded"])
@pytest.mark.parametrize(
    ("reason", "hints"),
    [
        (work_reasons.NAMESPACE_MISSING, ["--create-namespace"]),
        (work_reasons.IMMUTABLE_FIELD, ["--replace"]),
        (release_reasons.VALUE_MISSING, ["muster label"]),
        (work_reasons.REJECTED, []),
    ],
)
def test_the_hint_follows_the_reason(phase, reason, hints):
    with pytest.raises(MusterError) as caught:
        report_result(release_with(phase, "Failed", reason))
    assert [
        hint for hint in ("--create-namespace", "--replace", "muster label") if hint in str(caught.value)
    ] == hints


def test_an_unreachable_cluster_fails_the_command():
    with pytest.raises(MusterError, match="shop is not applied on west"):
        report_result(release_with("Healthy", "Unreachable", release_reasons.UNREACHABLE))


def test_a_cluster_that_is_not_accepted_does_not_fail_the_command(capsys):
    report_result(release_with("Healthy", "Unreachable", release_reasons.NOT_ACCEPTED))
    assert capsys.readouterr().out == "The summary.\n"


def test_a_paused_cluster_fails_the_command():
    with pytest.raises(MusterError, match="paused on west"):
        report_result(release_with("Healthy", "Paused", release_reasons.PAUSED))


def test_a_held_cluster_fails_the_command_whatever_is_tolerated():
    release = release_with("Degraded", "Failed", release_reasons.OLDER_THAN_CLUSTER)
    release.spec.rollout = Rollout(max_failures="100%")
    with pytest.raises(MusterError, match=r"(?s)held on west.*Apply it again"):
        report_result(release)


@pytest.mark.parametrize(
    ("rollout", "tolerated"),
    [
        (Rollout(), False),
        (Rollout(max_failures=299), False),
        (Rollout(max_failures=300), True),
        (Rollout(max_failures="29%"), False),
        (Rollout(max_failures="30%"), True),
        (Rollout([Stage("canary", max_failures=0)], max_failures=300), False),
    ],
)
def test_clusters_that_went_back_alone_are_counted_against_max_failures(rollout, tolerated, capsys):
    release = release_with("Degraded", "Failed", release_reasons.ROLLED_BACK)
    release.spec.rollout, release.status.counts = rollout, Counts(total=1000, healthy=700, failed=300)
    release.status.stages = [StageStatus("canary", "Failed", release.status.counts)]
    if tolerated:
        report_result(release)
        assert "fails on west and 299 more, which --max-failures allows" in capsys.readouterr().err
    else:
        with pytest.raises(MusterError, match="fails on west and 299 more: "):
            report_result(release)


def test_unreachable_clusters_count_even_if_the_status_lists_none():
    listed = [ClusterStatus("east", "Progressing", applied=True)]
    counts = Counts(total=401, progressing=1, unreachable=400, applied=391)
    release = Release(
        ObjectMeta("shop", "muster"), status=ReleaseStatus(0, "Progressing", counts=counts, clusters=listed)
    )
    assert has_ended(release.status, healthy=False)
    with pytest.raises(MusterError, match="not applied on 10 clusters"):
        report_result(release)
    counts.applied = 401
    report_result(release)


def test_fewer_clusters_than_were_asked_for_fail_the_command():
    with pytest.raises(MusterError, match="only 2 of 3 clusters"):
        report_result(release_with("Progressing", "Progressing", ""), expected=3)


def test_a_cluster_that_keeps_the_release_fails_only_a_command_that_prunes():
    release = release_with("Progressing", "Progressing", "")
    release.status.clusters.append(ClusterStatus("north", "Kept", cause="it is unreachable"))
    report_result(release)
    with pytest.raises(MusterError, match="not removed from north: it is unreachable"):
        report_result(release, pruning=True)


def test_what_stays_is_named_with_the_command_that_removes_it(capsys):
    release = release_with("Progressing", "Progressing", "")
    release.status.clusters[0] = ClusterStatus("west", "Progressing", "all", retained=2)
    release.status.kept, release.status.kept_total = (
        [KeptStatus("west", "PersistentVolumeClaim a/b", "Data")],
        3,
    )
    report_result(release)
    printed = capsys.readouterr().out
    for text in (
        "2 dropped objects",
        "Kept 3 objects",
        "PersistentVolumeClaim a/b",
        "muster prune shop --delete-data",
    ):
        assert text in printed
