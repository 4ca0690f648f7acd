"""How a waiting command ends, for each state of the release. Only reasons may decide, never messages."""

import pytest

from muster.api.meta import ObjectMeta
from muster.api.reasons import release as release_reasons
from muster.api.reasons import work as work_reasons
from muster.api.release import ClusterStatus, Counts, Release, ReleaseStatus
from muster.cli.release.waiting import report_result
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
