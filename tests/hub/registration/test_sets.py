"""Cluster sets, bindings and managed namespaces."""

from muster.api.builtin import NAMESPACES
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SET_LABEL, SETS
from muster.api.conditions import find, is_true
from muster.api.work import hub_hash
from tests.support.waiting import eventually, reaches, unique


def selecting(selector):
    return {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": selector}}


async def test_the_built_in_sets_are_restored(running_hub, hub):
    original = await eventually(lambda: hub.find(SETS, "global"))
    await hub.delete(SETS, await eventually(lambda: hub.find(SETS, "default")))
    await hub.patch(SETS, "global", "", {"spec": selecting({"matchLabels": {"a": "b"}})})

    async def restored():
        return await hub.find(SETS, "default") and (await hub.get(SETS, "global")).spec == original.spec

    await eventually(restored)


async def test_sets_count_their_members_despite_an_invalid_set(running_hub, hub):
    name, bad = unique("set"), unique("bad")
    await hub.create(
        SETS, SETS.body(bad, spec=selecting({"matchExpressions": [{"key": "a", "operator": "Near"}]}))
    )
    await hub.create(SETS, SETS.body(name))
    await reaches(hub, SETS, bad, "", "ClusterSetEmpty", "Unknown", "InvalidSelector")
    await reaches(hub, SETS, name, "", "ClusterSetEmpty", "True", "NoClusterMatched")
    await hub.create(CLUSTERS, CLUSTERS.body(unique("c"), metadata={"labels": {SET_LABEL: name}}))
    counted = await reaches(hub, SETS, name, "", "ClusterSetEmpty", "False", "ClustersSelected")
    assert find(counted.status.conditions, "ClusterSetEmpty").message == "1 ManagedClusters selected"


async def test_a_binding_follows_its_set(running_hub, hub, hub_namespace):
    name = unique("set")
    await hub.create(SET_BINDINGS, SET_BINDINGS.body(name, hub_namespace, spec={"clusterSet": name}))
    await reaches(hub, SET_BINDINGS, name, hub_namespace, "Bound", "False", "ClusterSetNotFound")
    await hub.create(SETS, SETS.body(name))
    await reaches(hub, SET_BINDINGS, name, hub_namespace, "Bound", "True", "ClusterSetBound")


async def test_a_sets_namespaces_are_created_on_its_members_and_never_deleted(member, hub, cluster):
    name, wanted = unique("set"), unique("team")
    label = f"clusterset.open-cluster-management.io/{hub_hash(hub.server)[:63]}"
    await hub.create(SETS, SETS.body(name, spec={"managedNamespaces": [{"name": wanted}]}))
    await hub.patch(CLUSTERS, member.name, "", {"metadata": {"labels": {SET_LABEL: name}}})

    async def reported():
        entries = (await hub.get(CLUSTERS, member.name)).status.managed_namespaces
        return [
            (entry.cluster_set, entry.name)
            for entry in entries
            if is_true(entry.conditions, "NamespaceAvailable")
        ]

    async def labelled(value):
        return (await cluster.get(NAMESPACES, wanted)).metadata.labels[label] == value

    assert await eventually(reported) == [(name, wanted)]
    assert await labelled("true")
    await hub.patch(CLUSTERS, member.name, "", {"metadata": {"labels": {SET_LABEL: "default"}}})
    await eventually(lambda: labelled("false"))
    assert not (await cluster.get(NAMESPACES, wanted)).deleting
