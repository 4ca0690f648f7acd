"""Objects that the agent reports on but must not write: retained, paused with their work, or paused alone."""

from muster.api.conditions import find, is_true
from muster.api.reasons import work as reasons
from muster.api.release import PAUSED, RETAINED, WORK_PAUSED
from muster.api.work import DEFAULT_STRATEGY, OBJECTS_PAUSED, WORKS
from tests.agent.work.keeping import annotate, stays
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, SECRETS, config_map, deployment, read
from tests.support.waiting import eventually, gone

APPLY = {DEFAULT_STRATEGY: "ServerSideApply"}


async def value_of(cluster, name, namespace):
    return (await read(cluster, CONFIG_MAPS, name, namespace))["data"]["key"]


async def value_becomes(cluster, name, namespace, expected):
    async def matches():
        return await value_of(cluster, name, namespace) == expected

    await eventually(matches)


def edit(cluster, name, namespace, paused=None):
    patch = {"metadata": {"annotations": {PAUSED: paused}}, "data": {"key": "by hand"}}
    return cluster.patch(CONFIG_MAPS, name, namespace, patch)


async def test_a_retained_manifest_is_neither_written_nor_judged_but_stays_owned(
    member, cluster, namespace, name
):
    await member.deliver(name, [deployment("never-ready", namespace), config_map("old", namespace)])
    manifests = [
        config_map("new", namespace),
        deployment("never-ready", namespace),
        config_map("old", namespace, key="changed"),
        config_map("absent", namespace),
        config_map("unknown", namespace) | {"apiVersion": "gone.example.com/v1"},
    ]
    await annotate(member, name, {RETAINED: "1,2,3,4"}, workload={"manifests": manifests})
    conditions = (await member.work_reaches(name)).status.conditions
    assert [is_true(conditions, type) for type in ("Available", "Progressing", "Degraded")] == [
        True,
        False,
        False,
    ]
    assert await value_of(cluster, "old", namespace) == "value"
    assert await cluster.find(CONFIG_MAPS, "absent", namespace) is None
    await annotate(member, name, {RETAINED: None}, workload={"manifests": manifests[:1]})
    await gone(cluster, CONFIG_MAPS, "old", namespace)
    await gone(cluster, DEPLOYMENTS, "never-ready", namespace)


async def test_a_paused_work_is_only_reported_on(member, cluster, namespace, name):
    edited, removed, dropped, added = (
        config_map(key, namespace) for key in ("edited", "removed", "dropped", "added")
    )
    await member.deliver(name, [edited, removed, dropped], APPLY)
    await annotate(member, name, {PAUSED: "true"})
    await member.work_reaches(name, WORK_PAUSED)
    await edit(cluster, "edited", namespace)
    await member.stop()
    await cluster.delete(CONFIG_MAPS, await cluster.get(CONFIG_MAPS, "removed", namespace))
    await member.start()
    assert is_true((await member.work_reaches(name, "Available", "False")).status.conditions, "Applied")

    await member.send(name, [edited, removed, added])
    work = await member.work_reaches(name, WORK_PAUSED)
    reports = [work.status.conditions, *(entry.conditions for entry in work.status.resource_status.manifests)]
    generations = [found.observed_generation for report in reports if (found := find(report, "Applied"))]
    assert generations == [work.metadata.generation - 1] * 3
    present = {found.name for found in await cluster.list(CONFIG_MAPS, namespace)} - {"kube-root-ca.crt"}
    assert (present, await value_of(cluster, "edited", namespace)) == ({"edited", "dropped"}, "by hand")

    await annotate(member, name, {PAUSED: None})
    assert find((await member.work_reaches(name)).status.conditions, WORK_PAUSED) is None
    assert await value_of(cluster, "edited", namespace) == "value"
    assert not await stays(cluster, CONFIG_MAPS, "dropped", namespace)
    await annotate(member, name, {PAUSED: "true"})
    await member.withdraw(name)
    assert await cluster.find(CONFIG_MAPS, "added", namespace) is None


async def test_a_paused_object_is_left_alone_and_named(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace), config_map("b", namespace)], APPLY)
    await member.stop()
    await edit(cluster, "a", namespace, paused="true")
    await edit(cluster, "b", namespace)
    await member.start()
    conditions = (await member.work_reaches(name, OBJECTS_PAUSED)).status.conditions
    assert f"{namespace}/a" in find(conditions, OBJECTS_PAUSED).message
    assert is_true(conditions, "Applied")
    assert await value_of(cluster, "b", namespace) == "value"

    await member.send(name, [config_map("a", namespace, key="new")])
    await member.work_reaches(name, "ApplyFailed", reason=reasons.OBJECT_PAUSED)
    assert await value_of(cluster, "a", namespace) == "by hand"
    await edit(cluster, "a", namespace)
    await value_becomes(cluster, "a", namespace, "new")

    await edit(cluster, "a", namespace, paused="true")
    await member.send(name, [SECRETS.body("next", namespace)])
    assert "paused" in find((await member.work_reaches(name, "Pruning")).status.conditions, "Pruning").message
    await member.withdraw(name, wait=False)
    await member.work_reaches(name, "Deleting")
    assert await stays(cluster, CONFIG_MAPS, "a", namespace)
    await edit(cluster, "a", namespace)
    await gone(member.hub, WORKS, name, member.name)
    assert await cluster.find(CONFIG_MAPS, "a", namespace) is None


async def test_only_a_pause_from_the_cluster_counts_even_at_a_works_first_apply(
    member, cluster, namespace, name
):
    paused = {"annotations": {PAUSED: "true"}}
    await cluster.create(CONFIG_MAPS, CONFIG_MAPS.body("theirs", namespace, paused, data={"key": "by hand"}))
    await member.send(name, [config_map("theirs", namespace), CONFIG_MAPS.body("ours", namespace, paused)])
    await member.work_reaches(name, "ApplyFailed", reason=reasons.OBJECT_PAUSED)
    assert await value_of(cluster, "theirs", namespace) == "by hand"
    await member.deliver(name, [config_map("ours", namespace)])
    assert await value_of(cluster, "ours", namespace) == "value"
