from muster.admin.releases.diff_result import ReleaseDiff, account_for_moves
from muster.api.reasons.kept import SHARED
from muster.api.reasons.release import OBJECT_CONFLICT
from muster.releases.changes import change_of

MOVED, OLD = (("", "ConfigMap", "ns", name) for name in ("moved", "old"))
CONFLICT = change_of(MOVED, "Fail", reason=OBJECT_CONFLICT, message="taken")


def diffs(dropped, arriving):
    old, new = ReleaseDiff(), ReleaseDiff(having={frozenset([MOVED]): list(arriving)})
    for diff, changes in (old, dropped), (new, arriving):
        for cluster in changes:
            diff.add(cluster, changes[cluster])
    account_for_moves("a", old, "b", new)
    return old, new


def test_an_object_moves_only_on_the_clusters_that_both_releases_have():
    deletions = [change_of(MOVED, "Delete"), change_of(OLD, "Delete")]
    old, new = diffs({"both": deletions, "first": deletions}, {"both": [CONFLICT], "second": [CONFLICT]})
    assert old.changed == {
        ("= ConfigMap ns/moved stays: it moves to b", "- ConfigMap ns/old"): ["both"],
        ("- ConfigMap ns/moved", "- ConfigMap ns/old"): ["first"],
    }
    assert new.changed == {("~ ConfigMap ns/moved (it moves from a, and is changed)",): ["both"]}
    assert list(new.failing.values()) == [["second"]]


def test_a_conflict_stands_while_another_work_has_the_object_too():
    _, new = diffs({"c": [change_of(MOVED, "Keep", reason=SHARED, message="shared")]}, {"c": [CONFLICT]})
    assert (new.changed, list(new.failing.values())) == ({}, [["c"]])
