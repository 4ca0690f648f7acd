from muster.api.meta import ObjectMeta
from muster.api.release import Release, ReleaseSpec
from muster.api.release_source import Follows
from muster.hub.sources.siblings import Siblings

A, B = (Release(ObjectMeta(name, "muster"), ReleaseSpec()) for name in "ab")
FOLLOWER = Release(ObjectMeta("prod", "muster"), ReleaseSpec(follows=Follows("b")))


class Source:
    def __init__(self, clock):
        self.clock, self.commit, self.siblings = clock, "", Siblings(lambda _: self.commit)

    def push(self, commit):
        self.clock.advance(1)
        self.commit = commit
        self.siblings.fetched("source", commit)

    def build(self, release, failure=None):
        return self.siblings.attempted(release.key, self.commit, failure)

    def may_prune(self, release=A, others=(A, B)):
        return self.siblings.are_built(release, self.siblings.arrival("source"), others)


def test_it_waits_for_each_sibling_to_be_built_at_the_commit_and_is_woken(clock):
    source = Source(clock)
    source.push("1")
    source.build(B)
    source.push("2")
    assert not source.may_prune()
    assert source.build(B) == {A.key}
    assert source.may_prune()


def test_a_failure_holds_it_only_if_the_files_have_changed_since_the_commit(clock):
    source = Source(clock)
    source.push("1")
    source.build(B, "old files")
    source.push("2")
    source.build(B, "old files")
    assert source.may_prune()
    for commit, files in ("3", "new files"), ("4", "new files"), ("5", "newer files"):
        source.push(commit)
        source.build(B, files)
        assert not source.may_prune()
    assert source.siblings.forget(B.key) == {A.key}
    assert source.may_prune(others=[A])


def test_after_a_restart_any_failure_holds_it(clock):
    source = Source(clock)
    source.push("7")
    assert not source.may_prune()
    source.build(B, "files")
    assert not source.may_prune()


def test_only_a_follower_waits_for_followers(clock):
    source = Source(clock)
    source.push("1")
    other = Release(ObjectMeta("other", "muster"), FOLLOWER.spec)
    assert source.may_prune(A, [A, FOLLOWER])
    assert not source.may_prune(other, [other, FOLLOWER])
