"""Mistakes on the hub remove nothing from clusters. The test plays the agents."""

from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.release import RELEASE_LABEL, RELEASE_NAMESPACE, RELEASES
from muster.releases import store
from muster.releases.cluster_removal import QUIET_SECONDS
from muster.releases.content import Content, PackedContent
from tests.support.objects import config_map
from tests.support.waiting import gone, unique


async def test_the_guard_sees_both_clusters_of_a_change_that_arrives_in_two_steps(rig, clock):
    a, b = clusters = await rig.join(2)
    await rig.ship(clusters)
    await rig.app.muster("label", a, "fleet-")
    await rig.app.says("Healthy", "waiting to see whether others follow")
    await rig.app.muster("label", b, "fleet-")
    await rig.app.says("Blocked", "Removing it from 2 of 2 clusters needs confirmation")
    clock.advance(QUIET_SECONDS)
    await rig.app.muster("label", a, b, f"fleet={rig.fleet.prefix}")
    await rig.app.says("Healthy", "healthy on 2 of 2")
    assert [works[0].metadata.generation for works in (await rig.app.works()).values()] == [1, 1]


async def test_deleting_a_releases_namespace_leaves_its_works(rig, hub):
    clusters = await rig.join(2)
    await rig.ship(clusters)
    await hub.delete(NAMESPACES, await hub.get(NAMESPACES, rig.app.namespace))
    await gone(hub, RELEASES, rig.app.name, rig.app.namespace)
    works = await rig.app.works()
    assert {name: [work.deleting for work in works[name]] for name in works} == {
        name: [False] for name in clusters
    }


async def test_content_that_no_release_names_is_collected(rig, hub, new_app, clock):
    app, stray = new_app(), unique("interrupted")
    (a,) = await rig.join(1)
    await app.apply([config_map("app", "default")], "--clusters", a, "--no-wait")
    for name in app.name, stray:
        await store.save(hub, name, RELEASE_NAMESPACE, PackedContent.of(Content(1, [], [])))

    async def only_the_revision_is_left():
        selector = f"{RELEASE_LABEL} in ({app.name},{stray})"
        stored = await hub.list(SECRETS, RELEASE_NAMESPACE, labels=selector)
        return {store.digest_in(secret) for secret in stored} == {(await app.get()).spec.content.digest}

    assert not await only_the_revision_is_left()
    await clock.advance_until(only_the_revision_is_left, store.UPLOAD_SECONDS / 2)
