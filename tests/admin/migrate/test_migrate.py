"""The move, on objects such as OCM leaves. tests/interop makes it with OCM's own programs."""

import json
from contextlib import AsyncExitStack

import pytest

from benchmarks.programs import install_api
from muster.admin import ocm
from muster.admin.migrate import deployments, hub, image
from muster.admin.migrate.forecast import differing, forecast
from muster.admin.migrate.move import Terms
from muster.api import builtin, cluster_manager
from muster.api.cluster import ACCEPTED, AVAILABLE, CLUSTERS, HUB_NAMESPACE, SET_BINDINGS, SETS
from muster.api.meta import Document
from muster.api.placement import DECISIONS, PLACEMENT_LABEL, PLACEMENTS
from muster.api.replicaset import REPLICA_SET_LABEL, REPLICA_SETS
from muster.api.times import timestamp
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.hub.service import Hub
from muster.install.objects import PODS
from muster.kube.client import Client
from tests.support.commands import muster
from tests.support.objects import DEPLOYMENTS, config_map, deployment, work
from tests.support.waiting import eventually

THEIRS = cluster_manager.NAMESPACE


def running(name, namespace, *words):
    body = deployment(name, namespace, replicas=2)
    body["spec"]["template"]["spec"]["containers"][0]["args"] = words
    return body


@pytest.mark.parametrize(
    ("words", "found"),
    [
        (["/registration-operator", "hub", "--v=2"], True),
        (["/registration-operator", "klusterlet"], False),
        (["operator", "cluster-manager"], False),
        ([], False),
    ],
)
def test_the_operator_is_known_by_what_it_runs(words, found):
    seen = DEPLOYMENTS.decode(json.dumps(running("any", "any", *words)).encode())
    assert deployments.is_operator(seen, "hub") == found


def test_gos_empty_fields_are_no_difference():
    plain = deployment("app", "default")
    padded = plain | {"status": {}, "metadata": plain["metadata"] | {"creationTimestamp": None}}
    assert list(differing([padded], [plain])) == []
    after = [deployment("app", "default", "app:2"), config_map("new", "default")]
    assert sorted(differing([padded], after)) == ["ConfigMap new", "Deployment app"]


def test_logins_that_ocm_has_are_kept():
    def config(**auths):
        return json.dumps({"auths": auths}).encode()

    assert image.merged_logins(config(a=1, b=1), config(b=2)) == config(a=1, b=2)
    assert [image.merged_logins(each, b"") for each in (b"", b"{}", b"[]", config())] == [b""] * 4


async def leave_a_fleet(client):
    """Two clusters are decided, of which one has since been tainted and the other has an outdated work."""
    await client.create(
        SETS,
        SETS.body("all", spec={"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": {}}}),
    )
    await client.create(SET_BINDINGS, SET_BINDINGS.body("all", "default", spec={"clusterSet": "all"}))
    await client.create(PLACEMENTS, PLACEMENTS.body("any", "default", spec={}))
    await client.create(
        DECISIONS, DECISIONS.body("any-decision-1", "default", {"labels": {PLACEMENT_LABEL: "any"}})
    )
    decided = [{"clusterName": name, "reason": ""} for name in ("east", "west")]
    await client.patch(DECISIONS, "any-decision-1", "default", {"status": {"decisions": decided}}, "status")
    template = {"workload": {"manifests": [config_map("app", "default", version="2")]}}
    spec = {"placementRefs": [{"name": "any"}], "manifestWorkTemplate": template}
    await client.create(REPLICA_SETS, REPLICA_SETS.body("app", "default", spec=spec))
    for name, taints in ("east", []), ("west", [{"key": "closed", "effect": "NoSelect"}]):
        await client.create(builtin.NAMESPACES, builtin.NAMESPACES.body(name))
        await client.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True, "taints": taints}))
        await client.patch(CLUSTERS, name, "", holding(ACCEPTED, AVAILABLE), "status")
        body = work("app-x7k2p", name, [config_map("app", "default", version="1" if name == "east" else "2")])
        body["metadata"]["labels"] = {REPLICA_SET_LABEL: "default.app"}
        await client.create(WORKS, body)
    await client.create(
        WORKS,
        work("done", "east", [config_map("done", "default")], deleteOption={"ttlSecondsAfterFinished": 0}),
    )
    await client.patch(WORKS, "done", "east", holding("Complete"), "status")


def holding(*types):
    condition = {"status": "True", "reason": "So", "message": "", "lastTransitionTime": timestamp(0)}
    return {"status": {"conditions": [condition | {"type": x, "observedGeneration": 1} for x in types]}}


async def leave_an_installation(client):
    """Its webhooks refuse everything, since nothing serves them."""
    await client.create(builtin.NAMESPACES, builtin.NAMESPACES.body(THEIRS))
    managers = cluster_manager.CLUSTER_MANAGERS
    await client.create(managers, managers.body(cluster_manager.NAME, spec={}))
    await client.create(DEPLOYMENTS, running("renamed", HUB_NAMESPACE, "/registration-operator", "hub"))
    for name in "cluster-manager-registration-controller", "cluster-manager-work-webhook", "bystander":
        await client.create(DEPLOYMENTS, running(name, THEIRS))
    rules = [
        {
            "apiGroups": [CLUSTERS.group, WORKS.group],
            "apiVersions": ["*"],
            "operations": ["UPDATE"],
            "resources": ["*"],
        }
    ]
    hook = {
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"name": "absent", "namespace": THEIRS}},
    }
    for name, kind in (
        ocm.WEBHOOKS | {"addon.admission.work.open-cluster-management.io": ocm.VALIDATING}
    ).items():
        hooks = [hook | {"name": name, "rules": rules if name in ocm.WEBHOOKS else []}]
        await client.create(kind, kind.body(name, webhooks=hooks))


async def replicas(client):
    return {each.name: each.json()["spec"]["replicas"] for each in await client.list(DEPLOYMENTS)}


async def test_a_hub_is_moved_only_once_nothing_is_in_the_way(new_plane, background):
    plane = await new_plane(install_api)
    migrate = "migrate", "hub", "--kubeconfig", plane.kubeconfig
    async with Client(plane.connection) as client, AsyncExitStack() as stack:
        await leave_a_fleet(client)
        await leave_an_installation(client)
        before = await replicas(client)
        assert await forecast(client) == [
            "Placement default/any would lose west (see `muster why any -n default`)",
            "ManifestWorkReplicaSet default/app would update east, withdraw from west",
            "works that are past their time to live would be deleted: east/done",
        ]
        assert "Scale OCM's operator to zero" in await muster(*migrate, "--dry-run")
        assert "--accept-changes" in await muster(*migrate, status=1)
        assert "has no agent" in await muster("migrate", "agent", *migrate[2:], status=1)

        managers = cluster_manager.CLUSTER_MANAGERS.seen_as(Document)
        for driver, blockers in ("grpc", 1), ("kube", 0):
            patch = {"spec": {"workConfiguration": {"workDriver": driver}}}
            await client.patch(managers, cluster_manager.NAME, "", patch)
            found = (await hub.plan(client, Terms(), stack)).blockers
            assert ["workDriver" in each for each in found] == [True] * blockers

        # This cluster has no nodes, so it cannot run any image.
        move = await hub.plan(client, Terms("muster:1", timeout=1), stack)
        with pytest.raises(MusterError, match="run this again"):
            await move.make(print)
        assert await client.find(PODS, image.POD, HUB_NAMESPACE) is None
        assert await replicas(client) == before
        assert not await client.list(builtin.POLICIES)

        def start_when_told(step):
            if "Now start `muster hub" in step:
                background.start(Hub(plane.connection).run())

        await (await hub.plan(client, Terms(), stack)).make(start_when_told)
        assert await replicas(client) == dict.fromkeys(before, 0) | {"bystander": 2}
        assert [each.name.partition(".")[0] for each in await client.list(ocm.VALIDATING)] == ["addon"]
        assert not await client.list(ocm.MUTATING)
        assert await client.find(managers, cluster_manager.NAME)

        async def as_forecast():
            works = await client.list(WORKS.seen_as(Document))
            assert [(x.key, x.metadata.generation) for x in works] == [("east/app-x7k2p", 2)]
            return True

        await eventually(as_forecast)
        assert await forecast(client) == []
        await background.stop_all()
