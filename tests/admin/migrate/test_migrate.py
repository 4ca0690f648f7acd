"""Migration, on objects like those that OCM creates. tests/interop runs it against OCM itself."""

import json
from contextlib import AsyncExitStack

import pytest

from benchmarks.programs import install_api
from muster.admin import ocm
from muster.admin.migrate import deployments, hub, image_check
from muster.admin.migrate.forecast import changed_objects, forecast
from muster.admin.migrate.plan import MigrationSettings
from muster.api import builtin, cluster_manager
from muster.api.cluster import ACCEPTED, AVAILABLE, CLUSTER_LABEL, CLUSTERS, HUB_NAMESPACE, SET_BINDINGS, SETS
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

OCM_NAMESPACE = cluster_manager.NAMESPACE


def deployment_running(name, namespace, *arguments):
    body = deployment(name, namespace, replicas=2)
    body["spec"]["template"]["spec"]["containers"][0]["args"] = arguments
    return body


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        (["/registration-operator", "hub", "--v=2"], True),
        (["/registration-operator", "klusterlet"], False),
        (["operator", "cluster-manager"], False),
        ([], False),
    ],
)
def test_the_operator_is_recognised_by_its_command(arguments, found):
    seen = DEPLOYMENTS.decode(json.dumps(deployment_running("any", "any", *arguments)).encode())
    assert deployments.is_operator(seen, "hub") == found


def test_empty_fields_that_go_writes_are_not_a_difference():
    plain = deployment("app", "default")
    padded = plain | {"status": {}, "metadata": plain["metadata"] | {"creationTimestamp": None}}
    assert list(changed_objects([padded], [plain])) == []
    after = [deployment("app", "default", "app:2"), config_map("new", "default")]
    assert sorted(changed_objects([padded], after)) == ["ConfigMap new", "Deployment app"]


def test_ocms_registry_logins_are_kept():
    def config(**auths):
        return json.dumps({"auths": auths}).encode()

    assert image_check.merged_logins(config(a=1, b=1), config(b=2)) == config(a=1, b=2)
    assert [image_check.merged_logins(stored, b"") for stored in (b"", b"{}", b"[]", config())] == [b""] * 4


async def create_fleet(client):
    """A Placement has selected two clusters. One has since been tainted, and the other has an outdated work."""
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
        await client.create(
            builtin.NAMESPACES, builtin.NAMESPACES.body(name, "", {"labels": {CLUSTER_LABEL: name}})
        )
        await client.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True, "taints": taints}))
        await client.patch(CLUSTERS, name, "", true_conditions(ACCEPTED, AVAILABLE), "status")
        body = work("app-x7k2p", name, [config_map("app", "default", version="1" if name == "east" else "2")])
        body["metadata"]["labels"] = {REPLICA_SET_LABEL: "default.app"}
        await client.create(WORKS, body)
    await client.create(
        WORKS,
        work("done", "east", [config_map("done", "default")], deleteOption={"ttlSecondsAfterFinished": 0}),
    )
    await client.patch(WORKS, "done", "east", true_conditions("Complete"), "status")


def true_conditions(*types):
    condition = {"status": "True", "reason": "So", "message": "", "lastTransitionTime": timestamp(0)}
    return {"status": {"conditions": [condition | {"type": type, "observedGeneration": 1} for type in types]}}


async def create_ocm_installation(client):
    """OCM's Deployments and webhooks. The webhooks deny everything, since nothing serves them."""
    await client.create(builtin.NAMESPACES, builtin.NAMESPACES.body(OCM_NAMESPACE))
    managers = cluster_manager.CLUSTER_MANAGERS
    await client.create(managers, managers.body(cluster_manager.NAME, spec={}))
    await client.create(
        DEPLOYMENTS, deployment_running("renamed", HUB_NAMESPACE, "/registration-operator", "hub")
    )
    for name in "cluster-manager-registration-controller", "cluster-manager-work-webhook", "bystander":
        await client.create(DEPLOYMENTS, deployment_running(name, OCM_NAMESPACE))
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
        "clientConfig": {"service": {"name": "absent", "namespace": OCM_NAMESPACE}},
    }
    for name, kind in (
        ocm.OCM_WEBHOOKS | {"addon.admission.work.open-cluster-management.io": ocm.VALIDATING_WEBHOOKS}
    ).items():
        hooks = [hook | {"name": name, "rules": rules if name in ocm.OCM_WEBHOOKS else []}]
        await client.create(kind, kind.body(name, webhooks=hooks))


async def replicas(client):
    return {obj.name: obj.json()["spec"]["replicas"] for obj in await client.list(DEPLOYMENTS)}


@pytest.mark.slow
async def test_a_hub_is_migrated_only_once_nothing_blocks_it(new_plane, background):
    plane = await new_plane(install_api)
    migrate = "migrate", "hub", "--kubeconfig", plane.kubeconfig
    async with Client(plane.connection) as client, AsyncExitStack() as stack:
        await create_fleet(client)
        await create_ocm_installation(client)
        before = await replicas(client)
        assert await forecast(client) == [
            "Placement default/any would lose west (see `muster why any -n default`)",
            "ManifestWorkReplicaSet default/app would update east, withdraw from west",
            "works that are past their time to live would be deleted: east/done",
        ]
        assert "Scale OCM's operator to zero" in await muster(*migrate, "--dry-run")
        assert "--accept-changes" in await muster(*migrate, status=1)
        assert "pass --yes" in await muster(*migrate, "--accept-changes", status=2)
        assert "has no agent" in await muster("migrate", "agent", *migrate[2:], status=1)

        managers = cluster_manager.CLUSTER_MANAGERS.seen_as(Document)
        for driver, blockers in ("grpc", 1), ("kube", 0):
            patch = {"spec": {"workConfiguration": {"workDriver": driver}}}
            await client.patch(managers, cluster_manager.NAME, "", patch)
            found = (await hub.plan(client, MigrationSettings(), stack)).blockers
            assert ["workDriver" in blocker for blocker in found] == [True] * blockers

        # This cluster has no nodes, so it cannot run any image.
        plan = await hub.plan(client, MigrationSettings("muster:1", timeout=1), stack)
        with pytest.raises(MusterError, match="run this again"):
            await plan.run(print)
        assert await client.find(PODS, image_check.POD, HUB_NAMESPACE) is None
        assert await replicas(client) == before
        assert not await client.list(builtin.ADMISSION_POLICIES)

        def start_when_told(step):
            if "Now start `muster hub" in step:
                background.start(Hub(plane.connection).run())

        await (await hub.plan(client, MigrationSettings(), stack)).run(start_when_told)
        assert await replicas(client) == dict.fromkeys(before, 0) | {"bystander": 2}
        assert [hook.name.partition(".")[0] for hook in await client.list(ocm.VALIDATING_WEBHOOKS)] == [
            "addon"
        ]
        assert not await client.list(ocm.MUTATING_WEBHOOKS)
        assert await client.find(managers, cluster_manager.NAME)

        async def as_forecast():
            works = await client.list(WORKS.seen_as(Document))
            assert [(obj.key, obj.metadata.generation) for obj in works] == [("east/app-x7k2p", 2)]
            return True

        await eventually(as_forecast)
        assert await forecast(client) == []
        await background.stop_all()
