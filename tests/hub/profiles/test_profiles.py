"""ClusterProfiles follow sets, bindings and clusters."""

import pytest

from muster.api.builtin import EVENTS
from muster.api.cluster import AVAILABLE, CLUSTERS, SET_BINDINGS, SETS, ManagedCluster, SetSelector, SetSpec
from muster.api.cluster import ManagedClusterSet as Set
from muster.api.conditions import condition, merged
from muster.api.inventory import PROFILES
from muster.api.meta import LabelSelector, ObjectMeta, Requirement
from muster.hub.profiles.desired_state import MANAGER, MANAGER_LABEL, is_wanted
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from tests.support.waiting import eventually, gone, reaches, unique


def selecting(operator):
    selector = LabelSelector(match_expressions=[Requirement("a", operator)])
    return Set(ObjectMeta("s"), SetSpec(SetSelector("LabelSelector", selector)))


@pytest.mark.parametrize(
    ("deleted", "operators", "wanted"),
    [
        (None, [], False),
        (None, ["DoesNotExist"], False),
        (None, ["DoesNotExist", "Exists"], True),
        (None, ["Mistyped"], None),
        (None, ["Mistyped", "Exists"], True),
        ("2026-01-01T00:00:00Z", ["Exists"], False),
    ],
)
def test_which_clusters_get_a_profile(deleted, operators, wanted):
    cluster = ManagedCluster(ObjectMeta("c", labels={"a": "b"}, deletion_timestamp=deleted))
    assert is_wanted(cluster, map(selecting, operators)) is wanted


@pytest.mark.parametrize("enabled", [False, True])
def test_profiles_are_maintained_only_when_enabled(enabled):
    hub = Hub(None, HubSettings(cluster_profiles=enabled))
    assert ("profiles" in hub._groups) is enabled
    assert "registration" in hub._groups


@pytest.fixture
async def team(hub, as_hub, hub_namespace, background):
    """A set of that name, which selects by a label of that name, bound to `hub_namespace`."""
    settings = HubSettings(controllers=("profiles",), leader_election=False)
    background.start(Hub(as_hub, settings).run())
    name = unique("team")
    selector = {"selectorType": "LabelSelector", "labelSelector": {"matchLabels": {name: "yes"}}}
    made = await hub.create(SETS, SETS.body(name, spec={"clusterSelector": selector}))
    await hub.create(SET_BINDINGS, SET_BINDINGS.body(name, hub_namespace, spec={"clusterSet": name}))
    yield name
    await hub.delete(SETS, made)
    for cluster in await hub.list(CLUSTERS, labels=name):
        await hub.delete(CLUSTERS, cluster)


async def add_cluster(hub, team, name=None):
    return await hub.create(
        CLUSTERS, CLUSTERS.body(name or unique("c"), "", {"labels": {team: "yes"}}, spec={})
    )


async def test_a_profile_follows_its_cluster_and_keeps_what_others_add(hub, hub_namespace, team):
    name = (await add_cluster(hub, team)).name
    profile = await eventually(lambda: hub.find(PROFILES, name, hub_namespace))
    assert (profile.spec.display_name, profile.spec.cluster_manager.name) == (name, MANAGER)
    assert profile.metadata.labels == {
        MANAGER_LABEL: MANAGER,
        "open-cluster-management.io/cluster-name": name,
        "multicluster.x-k8s.io/clusterset": "",
    }

    theirs = {"status": {"accessProviders": [{"name": "proxy"}]}}
    await hub.patch(PROFILES, name, hub_namespace, theirs, "status")
    drift = {"metadata": {"labels": {MANAGER_LABEL: None, "theirs": "1"}}, "spec": {"displayName": "x"}}
    await hub.patch(PROFILES, name, hub_namespace, drift)
    status = {
        "conditions": merged([], condition(AVAILABLE, False, "Down", "It is down")),
        "version": {"kubernetes": "v1.30.1"},
        "clusterClaims": [{"name": "region", "value": "north"}],
    }
    await hub.patch(CLUSTERS, name, "", {"status": status}, "status")
    await reaches(hub, PROFILES, name, hub_namespace, "ControlPlaneHealthy", "False", "Down")

    async def repaired():
        profile = await hub.get(PROFILES, name, hub_namespace)
        assert (profile.spec.display_name, profile.metadata.labels.get(MANAGER_LABEL)) == (name, MANAGER)
        return profile

    profile = await eventually(repaired)
    assert profile.status.version.kubernetes == "v1.30.1"
    assert [(entry.name, entry.value) for entry in profile.status.properties] == [("region", "north")]
    assert [provider.name for provider in profile.status.access_providers] == ["proxy"]
    assert profile.metadata.labels["theirs"] == "1"

    await hub.patch(CLUSTERS, name, "", {"metadata": {"labels": {team: "no"}}})
    await gone(hub, PROFILES, name, hub_namespace)


async def test_a_mistyped_selector_removes_nothing_and_unbinding_removes_only_ours(hub, hub_namespace, team):
    taken, spec = unique("c"), {"clusterManager": {"name": "another"}}
    theirs = await hub.create(
        PROFILES, PROFILES.body(taken, hub_namespace, {"labels": {MANAGER_LABEL: "another"}}, spec=spec)
    )
    await add_cluster(hub, team, taken)
    name = (await add_cluster(hub, team)).name
    ours = await eventually(lambda: hub.find(PROFILES, name, hub_namespace))
    assert (await eventually(lambda: hub.list(EVENTS, hub_namespace)))[0].json()["reason"] == "NameTaken"

    mistyped = {"labelSelector": {"matchExpressions": [{"key": team, "operator": "Mistyped"}]}}
    await hub.patch(SETS, team, "", {"spec": {"clusterSelector": mistyped}})
    conditions = merged([], condition(AVAILABLE, True, "Up", ""))
    await hub.patch(CLUSTERS, name, "", {"status": {"conditions": conditions}}, "status")
    assert (
        await reaches(hub, PROFILES, name, hub_namespace, "ControlPlaneHealthy")
    ).metadata.uid == ours.metadata.uid

    await hub.delete(SET_BINDINGS, await hub.get(SET_BINDINGS, team, hub_namespace))
    await gone(hub, PROFILES, name, hub_namespace)
    assert await hub.get(PROFILES, taken, hub_namespace) == theirs
