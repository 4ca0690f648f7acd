"""`muster apply --direct` and its `delete`, with a real hub and agent."""

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.release import RELEASES
from muster.api.work import WORKS
from muster.works import split
from muster.works.orphaning import HELM_POLICY
from tests.hub.releases.shipping import App, refusal
from tests.support.objects import CONFIG_MAPS, config_map, read
from tests.support.waiting import unique


@pytest.fixture
def app(hub, hub_plane, member, tmp_path):
    return App(hub, hub_plane.kubeconfig, tmp_path, targets=["--clusters", member.name, "--direct"])


def kept(name, namespace):
    return CONFIG_MAPS.body(name, namespace, {"annotations": {HELM_POLICY: "keep"}})


async def uids(cluster, namespace):
    found = await cluster.list(CONFIG_MAPS, namespace)
    return {obj.name: obj.metadata.uid for obj in found if obj.name != "kube-root-ca.crt"}


async def test_objects_with_helms_keep_policy_survive_pruning_and_deletion(app, hub, cluster, namespace):
    manifests = [kept("kept", namespace), config_map("plain", namespace)]
    await app.apply([*manifests, kept("dropped", namespace)])
    before = await uids(cluster, namespace)
    assert not await hub.find(RELEASES, app.name, app.namespace)

    await app.apply(manifests)
    await app.run("delete")
    assert await app.works() == {}
    assert await uids(cluster, namespace) == {name: before[name] for name in ("kept", "dropped")}
    for name in "kept", "dropped":  # An owner would let the garbage collector take it later.
        assert not (await cluster.get(CONFIG_MAPS, name, namespace)).metadata.owner_references


async def test_deletion_spares_a_created_namespace_and_one_that_holds_other_objects(app, cluster):
    created, shared, own = unique("ns"), unique("ns"), unique("ns")
    manifests = [NAMESPACES.body(shared), NAMESPACES.body(own), config_map("ours", created)]
    await app.apply(manifests, "-n", created, "--create-namespace")
    await cluster.create(CONFIG_MAPS, config_map("theirs", shared))

    await app.run("delete")
    assert not await cluster.find(NAMESPACES, own)
    assert not (await cluster.get(NAMESPACES, created)).deleting
    assert await uids(cluster, created) == {}
    assert (await uids(cluster, shared)).keys() == {"theirs"}


async def test_nothing_is_deleted_until_the_agent_has_seen_what_to_keep(app, member, cluster, namespace):
    await app.apply([config_map("data", namespace)])
    await member.stop()
    await app.apply([kept("data", namespace)], "--no-wait")
    assert "nothing was deleted" in await refusal(app.run("delete", "--timeout", "1s"))
    assert [work.deleting for work in (await app.works())[member.name]] == [False]

    await member.start()
    await app.run("delete")
    assert (await uids(cluster, namespace)).keys() == {"data"}


async def test_applying_again_writes_nothing_and_keeps_a_rule_added_by_hand(
    app, hub, member, cluster, namespace
):
    async def generation():
        return (await hub.get(WORKS, app.name, member.name)).metadata.generation

    manifests = [config_map("protected", namespace), config_map("plain", namespace)]
    for _ in range(2):
        await app.apply(manifests)
        assert await generation() == 1
    rules = {"orphaningRules": [{"resource": "configmaps", "namespace": namespace, "name": "protected"}]}
    option = {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": rules}
    await hub.patch(WORKS, app.name, member.name, {"spec": {"deleteOption": option}})

    await app.apply([*manifests, config_map("new", namespace)])
    await app.run("delete")
    assert (await uids(cluster, namespace)).keys() == {"protected"}


async def test_objects_keep_their_uids_as_they_move_between_works(
    app, member, cluster, namespace, monkeypatch
):
    monkeypatch.setattr(split, "PART_BYTES", 4000)

    def manifests(count, size):
        return [config_map(f"m{index}", namespace, a="x" * size) for index in range(count)]

    await app.apply(manifests(4, 10))
    before = await uids(cluster, namespace)
    await app.apply(manifests(4, 1500))
    assert len((await app.works())[member.name]) == 2
    assert await uids(cluster, namespace) == before
    assert len((await read(cluster, CONFIG_MAPS, "m3", namespace))["data"]["a"]) == 1500

    await app.apply(manifests(2, 1500))
    assert len((await app.works())[member.name]) == 1
    assert await uids(cluster, namespace) == {name: before[name] for name in ("m0", "m1")}
    await app.run("delete")


async def test_a_failure_names_its_object_and_applying_again_after_the_fix_succeeds(app, member, cluster):
    namespace = unique("ns")
    manifests = [config_map("a", namespace)]
    cause = await refusal(app.apply(manifests))
    assert f"is not applied on {member.name}: ConfigMap {namespace}/a: " in cause
    assert f'namespaces "{namespace}" not found' in cause

    await cluster.create(NAMESPACES, NAMESPACES.body(namespace))
    assert f"{member.name}: applied" in await app.apply(manifests)
    await app.run("delete")


async def test_its_clusters_and_namespace_are_kept(hub, hub_plane, member, new_member, namespace, tmp_path):
    app, other = App(hub, hub_plane.kubeconfig, tmp_path, targets=["--direct"]), await new_member().join()

    async def generations():
        return {cluster: work.metadata.generation for cluster, (work,) in (await app.works()).items()}

    def apply(version, *arguments):
        return app.apply([CONFIG_MAPS.body("a", data={"version": version})], "--no-wait", *arguments)

    await apply("1", "--clusters", f"{member.name},{other.name}", "-n", namespace)
    await apply("2", "--clusters", member.name)
    assert f"Keeping --clusters {member.name}, -n {namespace}." in await apply("3")
    assert await generations() == {member.name: 3, other.name: 1}
    (work,) = (await app.works())[member.name]
    assert namespace.encode() in bytes(work.spec.workload.manifests[0])
    await app.run("delete")
