import pytest

from muster.api.release import ClusterStatus, ReleaseStatus, RemovalStatus, Revision
from muster.dashboard.rows import state_of_phase
from muster.releases.status_text import begun_removals, current_revisions, prune_command


@pytest.mark.parametrize(
    ("state", "target", "expected"),
    [("Succeeded", 3, [3]), ("RolledBack", 2, [1, 2]), ("PartlyRolledBack", 3, [1, 3])],
)
def test_clusters_can_be_on_several_revisions_after_a_rollback(state, target, expected):
    status = ReleaseStatus(
        target_revision=target,
        history=[Revision(3, "", "", state)],
        previous_revisions=[1, 2],
        clusters=[ClusterStatus("a", "Failed", "all", 1), ClusterStatus("b", "Kept", "", 2)],
    )
    assert current_revisions(status) == expected
    assert state_of_phase(state) != "Unknown"


def test_removals_that_have_begun_are_named():
    assert begun_removals(RemovalStatus(4, "", waiting=3)) == ""
    assert begun_removals(RemovalStatus(9, "", begun=3, removed=["a", "b"])).endswith(
        "3 of 9 clusters: a, b and 1 more."
    )


@pytest.mark.parametrize(
    ("reasons", "command"),
    [
        (["Data", "Unchecked"], "muster prune shop --delete-data"),
        (["HoldsData", "Occupied"], "muster prune shop --everything"),
        (["Unchecked"], ""),
    ],
)
def test_the_command_has_the_flag_that_the_kept_objects_need(reasons, command):
    assert prune_command("shop", "muster", reasons) == command
