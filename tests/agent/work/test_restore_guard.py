"""A hub that was restored from an older backup takes no cluster back."""

import pytest
from msgspec.structs import replace

from muster.agent.work.applied_work import LAST_APPLIED, LastApplied, last_applied_of
from muster.agent.work.restore_guard import find_hold
from muster.api.meta import ObjectMeta
from muster.api.reasons.release import OLDER_THAN_CLUSTER
from muster.api.release import REVISION_TIME
from muster.api.work import APPLIED_WORKS, RESTORED, ManifestWork
from tests.agent.work.keeping import annotate, stays
from tests.agent.work.test_deletion import lose_work
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import unique

EARLY, LATE, RESTORE_TIME, AFTER = (f"2030-01-0{day}T00:00:00Z" for day in range(1, 5))
PLAIN = LastApplied(1, "uid", 5, "new")
TIMED = replace(PLAIN, revision_time=LATE)
COPY = LastApplied(1, "another", 1, "old")


def is_held(version, records, restored=None):
    annotations = {RESTORED: restored} if restored else {}
    work = ManifestWork(ObjectMeta(creation_timestamp=RESTORE_TIME, annotations=annotations))
    return find_hold(work, version, records, "own" if "own" in records else None) is not None


@pytest.mark.parametrize("record", ["own", "other-hub"])
@pytest.mark.parametrize(
    ("version", "last", "restored", "held"),
    [
        (replace(COPY, revision_time=EARLY), TIMED, None, True),
        (replace(COPY, revision_time=LATE), TIMED, None, False),
        (replace(COPY, revision_time="soon"), TIMED, None, False),
        (replace(TIMED, generation=3, spec_digest="old", revision_time=AFTER), TIMED, None, False),
        (replace(PLAIN, generation=3, spec_digest="old"), PLAIN, None, True),
        (replace(PLAIN, spec_digest="old"), PLAIN, None, True),
        (replace(PLAIN, generation=3), PLAIN, None, False),
        (replace(PLAIN, generation=6, spec_digest="edit"), PLAIN, None, False),
        (replace(PLAIN, generation=3, spec_digest="old"), replace(PLAIN, held_generation=3), None, True),
        (replace(PLAIN, generation=4, spec_digest="edit"), replace(PLAIN, held_generation=3), None, False),
        (COPY, PLAIN, None, False),
        (COPY, PLAIN, "1", True),
        (replace(COPY, generation=2), PLAIN, "1", False),
        (replace(COPY, spec_digest="new"), PLAIN, "1", False),
        (replace(COPY, spec_digest="new", revision_time=LATE), TIMED, "1", False),
        (replace(COPY, revision_time=LATE), TIMED, "1", True),
        (replace(COPY, revision_time=AFTER), TIMED, "1", False),
        (replace(COPY, revision_time=EARLY), None, "1", False),
    ],
)
def test_a_work_is_held_if_it_is_older_than_the_record(version, last, restored, held, record):
    assert is_held(version, {record: last}, restored) == held


def test_without_a_record_only_a_restored_work_is_held_until_a_new_revision():
    assert not is_held(COPY, {})
    assert is_held(COPY, {}, "1")
    assert is_held(replace(COPY, revision_time=LATE), {}, "1")
    assert not is_held(replace(COPY, revision_time=AFTER), {}, "1")


def test_a_standby_hub_may_have_made_the_same_revision_earlier():
    assert not is_held(replace(TIMED, uid="another", revision_time=EARLY), {"other-hub": TIMED})


def held(member, name):
    return member.work_reaches(name, "ApplyFailed", reason=OLDER_THAN_CLUSTER)


async def test_an_earlier_revision_is_held_until_there_is_a_newer_one(member, cluster, namespace, name):
    await member.deliver(name, [config_map("new", namespace)], {REVISION_TIME: LATE})
    await annotate(
        member, name, {REVISION_TIME: EARLY}, workload={"manifests": [config_map("old", namespace)]}
    )
    await held(member, name)
    assert await stays(cluster, CONFIG_MAPS, "new", namespace)
    assert await cluster.find(CONFIG_MAPS, "old", namespace) is None
    await annotate(member, name, {REVISION_TIME: AFTER})
    await member.work_reaches(name)
    assert await stays(cluster, CONFIG_MAPS, "old", namespace)


async def test_a_lower_generation_is_held_until_the_next_edit(member, cluster, namespace, name):
    await member.deliver(name, [config_map("new", namespace)])
    await member.stop()
    # As after an etcd snapshot was restored: the cluster has seen generations that the hub does not know.
    last = last_applied_of(await member.record(name))
    text = f'{{"format":1,"uid":"{last.uid}","generation":9,"specDigest":"{last.spec_digest}"}}'
    await cluster.patch(
        APPLIED_WORKS, member.record_name(name), "", {"metadata": {"annotations": {LAST_APPLIED: text}}}
    )
    await member.send(name, [config_map("old", namespace)])
    await member.start()
    await held(member, name)
    assert await stays(cluster, CONFIG_MAPS, "new", namespace)
    await member.stop()
    await member.send(name, [config_map("edited", namespace)])
    await member.start()
    await member.work_reaches(name)
    assert await cluster.find(CONFIG_MAPS, "new", namespace) is None


async def test_a_restored_work_is_applied_only_if_the_cluster_has_just_that(member, cluster, namespace):
    current, outdated, deleted = (unique("w") for _ in range(3))
    for name in (current, outdated):
        await member.deliver(name, [config_map(name, namespace)])
        await lose_work(member, name)
        await member.start()
    await member.deliver(current, [config_map(current, namespace)], {RESTORED: "1"})
    for name in (outdated, deleted):
        await member.send(name, [config_map(f"old-{name}", namespace)], {RESTORED: "1"})
        await held(member, name)
    present = {found.name for found in await cluster.list(CONFIG_MAPS, namespace)}
    assert present - {"kube-root-ca.crt"} == {current, outdated}
    assert await member.record(deleted) is None
    await annotate(member, deleted, {RESTORED: None})
    await member.work_reaches(deleted)
    assert await stays(cluster, CONFIG_MAPS, f"old-{deleted}", namespace)
