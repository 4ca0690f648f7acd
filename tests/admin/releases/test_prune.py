"""Data goes only by name, with a real hub and agent. The cluster has no nodes."""

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.release import HEALTH
from tests.hub.releases.shipping import CLAIMS, claim, refusal
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, deployment
from tests.support.waiting import unique


@pytest.fixture
def app(member, new_app):
    return new_app(targets=["--clusters", member.name])


def data(name, namespace):
    """Nothing binds it here, so it would never be healthy."""
    return claim(name, namespace, annotations={HEALTH: "ignore"})


async def claims(cluster, namespace):
    return {found.name for found in await cluster.list(CLAIMS, namespace)}


@pytest.mark.parametrize("how", [[], ["--direct"]])
async def test_delete_names_the_data_that_stays_and_prune_deletes_it_by_name(app, cluster, namespace, how):
    await app.apply([data("db", namespace), config_map("plain", namespace)], *how)
    printed = await app.run("delete")
    assert f"PersistentVolumeClaim {namespace}/db" in printed
    assert f"muster prune {app.name} --delete-data" in printed
    assert not await cluster.find(CONFIG_MAPS, "plain", namespace)
    assert "objects of one are kept" in await refusal(app.run("status"))

    assert "Pruned 0 objects.\nKept 1 object" in await app.run("prune")
    assert f"{namespace}/db" in await app.run("prune", "--delete-data", "--dry-run")
    assert await claims(cluster, namespace) == {"db"}
    assert "Pruned 1 object." in await app.run("prune", "--delete-data")
    assert await claims(cluster, namespace) == set()
    assert "nothing is kept" in await refusal(app.run("prune"))


@pytest.mark.parametrize(("how", "some_clusters"), [([], False), ([], True), (["--direct"], False)])
async def test_delete_data_also_takes_what_was_dropped_before(
    app, member, cluster, namespace, how, some_clusters
):
    await app.apply([data("old", namespace), data("new", namespace)], *how)
    await app.apply([data("new", namespace)], *(how or ["--wait-healthy"]))
    assert await claims(cluster, namespace) == {"old", "new"}
    assert "Kept" not in await app.run(
        "delete", "--delete-data", *["--clusters", member.name] * some_clusters
    )
    assert await claims(cluster, namespace) == set()


@pytest.mark.slow
async def test_an_occupied_namespace_goes_once_it_is_empty_or_with_everything(app, cluster):
    emptied, occupied = unique("ns"), unique("ns")
    await app.apply([NAMESPACES.body(emptied), NAMESPACES.body(occupied)])
    theirs, _ = [
        await cluster.create(CONFIG_MAPS, config_map("theirs", name)) for name in (emptied, occupied)
    ]
    assert f"Namespace {occupied}" in await app.run("delete", "--delete-data")
    await cluster.delete(CONFIG_MAPS, theirs)
    assert "Kept 1 object" in await app.run("prune")
    assert not await cluster.find(NAMESPACES, emptied)
    assert await cluster.find(CONFIG_MAPS, "theirs", occupied)
    await app.run("prune", "--everything")
    assert not await cluster.find(NAMESPACES, occupied)


async def test_prune_does_not_wait_for_health_and_still_keeps_data(app, member, cluster, namespace):
    await app.apply([deployment("old", namespace, replicas=0), data("db", namespace)], "--wait-healthy")
    assert "2 dropped objects will stay" in await app.apply([deployment("new", namespace, replicas=1)])
    assert "only without --clusters" in await app.run("prune", "--clusters", member.name)
    assert await cluster.find(DEPLOYMENTS, "old", namespace)

    assert "Pruned 1 object.\nKept 1 object" in await app.run("prune")
    assert not await cluster.find(DEPLOYMENTS, "old", namespace)
    assert await claims(cluster, namespace) == {"db"}


async def test_once_pause_returns_a_change_by_hand_stays_and_nothing_is_pruned(
    app, member, cluster, namespace
):
    await app.apply([deployment("web", namespace, replicas=0), data("db", namespace)], "--wait-healthy")
    await app.apply([deployment("web", namespace, replicas=0)], "--wait-healthy")
    assert await app.run("pause", "--clusters", member.name) == f"{app.name} is paused on {member.name}\n"
    await cluster.delete(DEPLOYMENTS, await cluster.get(DEPLOYMENTS, "web", namespace))
    await member.catch_up()
    assert not await cluster.find(DEPLOYMENTS, "web", namespace)
    assert "is paused on" in await refusal(app.run("prune", "--delete-data"))
    assert await claims(cluster, namespace) == {"db"}
