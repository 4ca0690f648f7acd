import pytest

from muster.api.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, RBAC
from muster.api.cluster import BOOTSTRAP_GROUP, CLUSTERS, SET_BINDINGS, SET_LABEL
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import WORKS
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Invalid
from tests.support.objects import config_map, work
from tests.support.waiting import eventually, unique

EXECUTOR = {
    "subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": "apps", "name": "deployer"}}
}


@pytest.fixture
async def editor(hub, hub_plane):
    """A user who may edit the objects, but has none of the special permissions."""
    name = unique("editor")
    resources = [CLUSTERS, SET_BINDINGS, WORKS, REPLICA_SETS]
    verbs = ["get", "list", "create", "patch"]
    rules = [{"apiGroups": [kind.group], "resources": [kind.plural], "verbs": verbs} for kind in resources]
    await hub.create(CLUSTER_ROLES, CLUSTER_ROLES.body(name, rules=rules))
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    binding = CLUSTER_ROLE_BINDINGS.body(name, roleRef=role, subjects=[{"kind": "User", "name": name}])
    await hub.create(CLUSTER_ROLE_BINDINGS, binding)
    async with Client(hub_plane.connection_as(name)) as client:
        await eventually(lambda: client.get_json(CLUSTERS.path()))
        yield client


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (CLUSTERS.body("a.b.example"), "namespace name"),
        (CLUSTERS.body("x" * 64), "namespace name"),
        (CLUSTERS.body("kube-system"), "reserved"),
        (CLUSTERS.body("work"), "reserved"),
        (CLUSTERS.body("c", spec={"managedClusterClientConfigs": [{"url": "http://c"}]}), "https"),
    ],
)
async def test_a_malformed_cluster_is_denied(hub, body, cause):
    with pytest.raises(Invalid, match=cause):
        await hub.create(CLUSTERS, body, dryRun="All")


async def test_a_bootstrap_identity_can_ask_to_join_but_not_accept_itself_or_choose_a_set(hub_plane):
    name = unique("c")
    async with Client(hub_plane.connection_as("joiner", BOOTSTRAP_GROUP)) as joiner:
        with pytest.raises(Forbidden, match="managedclusters/accept"):
            await joiner.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
        with pytest.raises(Forbidden, match="joining the set prod"):
            await joiner.create(CLUSTERS, CLUSTERS.body(name, metadata={"labels": {SET_LABEL: "prod"}}))
        await joiner.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": False}))
        with pytest.raises(Forbidden):
            await joiner.patch(CLUSTERS, name, "", {"spec": {"hubAcceptsClient": True}})


async def test_denying_and_moving_a_cluster_need_their_own_permissions(hub, editor):
    name = unique("c")
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
    await editor.patch(CLUSTERS, name, "", {"metadata": {"labels": {"env": "prod"}}})
    with pytest.raises(Forbidden, match="managedclusters/accept"):
        await editor.patch(CLUSTERS, name, "", {"spec": {"hubAcceptsClient": False}})
    with pytest.raises(Forbidden, match="managedclustersets/join"):
        await editor.patch(CLUSTERS, name, "", {"metadata": {"labels": {SET_LABEL: "prod"}}})


async def test_a_taints_time_cannot_be_forged(hub):
    name, taint = unique("c"), {"key": "repair", "effect": "NoSelect"}
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={}))

    def write(**fields):
        return hub.patch(CLUSTERS, name, "", {"spec": {"taints": [taint | fields]}})

    with pytest.raises(Invalid, match="leave out timeAdded"):
        await write(timeAdded="2020-01-01T00:00:00Z")
    await write(timeAdded=None)
    await write(timeAdded="2026-01-01T00:00:00Z")
    with pytest.raises(Invalid, match="keep its timeAdded"):
        await write(timeAdded="2020-01-01T00:00:00Z")
    assert (await write(value="changed")).spec.taints[0].time_added is None


async def test_a_binding_needs_the_sets_name_and_the_bind_permission(hub, editor, hub_namespace):
    binding = SET_BINDINGS.body("global", hub_namespace, spec={"clusterSet": "global"})
    with pytest.raises(Invalid, match="name of its"):
        await hub.create(SET_BINDINGS, binding | {"spec": {"clusterSet": "other"}})
    with pytest.raises(Forbidden, match="managedclustersets/bind"):
        await editor.create(SET_BINDINGS, binding)
    await hub.create(SET_BINDINGS, binding)


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        ([], "at least one"),
        ([config_map("a", "n", big="x" * 513_000)], "512000 bytes"),
        ([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "a-"}}], "needs a name"),
        ([config_map(f"m{i}", "n") for i in [*range(199), 7]], "duplicate manifest: m7 in n"),
    ],
)
async def test_a_malformed_work_is_denied(hub, hub_namespace, manifests, cause):
    with pytest.raises(Invalid, match=cause):
        await hub.create(WORKS, work("w", hub_namespace, manifests))


@pytest.mark.parametrize(
    "manifests",
    [
        [config_map("a", "n", big="x" * 500_000)],
        [config_map(f"m{i}", "n") for i in range(200)],
        [config_map(f"{'m' * 240}{i}", "n") for i in range(200)],
        [config_map(f"m{i}", "n") for i in range(4000)],
        [config_map("odd", "n") | {"extra": [None, 1.5, True, {"": []}]}],
    ],
)
async def test_a_work_within_the_limits_is_admitted(hub, hub_namespace, manifests):
    created = await hub.create(WORKS, work("w", hub_namespace, manifests), dryRun="All")
    assert len(created.spec.workload.manifests) == len(manifests)


async def test_every_edit_under_an_executor_needs_execute_as(hub, editor, hub_namespace):
    body = work("w", hub_namespace, [config_map("a", "n")], executor=EXECUTOR)
    with pytest.raises(Forbidden, match="system:serviceaccount:apps:deployer"):
        await editor.create(WORKS, body)
    await hub.create(WORKS, body)
    await editor.patch(WORKS, "w", hub_namespace, {"metadata": {"labels": {"a": "b"}}})
    with pytest.raises(Forbidden, match="execute-as"):
        await editor.patch(
            WORKS, "w", hub_namespace, {"spec": {"workload": {"manifests": [config_map("b", "n")]}}}
        )
    spec = {"placementRefs": [{"name": "p"}], "manifestWorkTemplate": body["spec"]}
    with pytest.raises(Forbidden, match="execute-as"):
        await editor.create(REPLICA_SETS, REPLICA_SETS.body("r", hub_namespace, spec=spec))
