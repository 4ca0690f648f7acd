"""`muster migrate --image` on a cluster that is its own hub, with all of OCM run by OCM's operators."""

import asyncio

import pytest

from muster.admin.membership import acceptance, tokens
from muster.admin.migrate.deployments import REPLICAS_BEFORE
from muster.admin.ocm import ocm_webhooks
from muster.api import builtin
from muster.api.addon_beta import ADDONS as BETA_ADDONS
from muster.api.cluster import AGENT_NAMESPACE, AVAILABLE, CLUSTERS, HUB_NAMESPACE
from muster.api.cluster_manager import NAMESPACE
from muster.api.klusterlet import BOOTSTRAP_SECRET, IDENTITY_SECRET
from muster.api.work import APPLIED_WORKS, WORKS
from muster.install import cluster_rbac
from muster.install.ensure import install_crds
from muster.install.objects import DEPLOYMENTS, apply_all
from muster.install.operators import AGENT, HUB
from muster.install.pods import ROLE_LABEL
from muster.install.process_rbac import Account
from muster.kube.client import Client
from muster.kube.errors import ApiError
from muster.local.children import stop_all
from muster.local.controlplane import ControlPlane, Etcd
from muster.pki.identity import stored_identity
from tests.interop.moving import Delivered
from tests.interop.pods import IMAGE, Pods, own_network
from tests.support.commands import muster
from tests.support.objects import deployment, work
from tests.support.planes import stop_plane
from tests.support.waiting import eventually, reaches

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PATIENCE = 400


@pytest.fixture
def plane(ocm, programs, tmp_path):
    with own_network():
        etcd = Etcd(programs, tmp_path, 2379, 2380)
        plane = ControlPlane(etcd, "both", 6443)
        plane.api_server.command.append("--enable-aggregator-routing=true")  # There is no kube-proxy.
        try:
            etcd.child.start()
            plane.api_server.start()
            asyncio.run(plane.wait_until_ready())
            plane.controllers.start()
            yield plane
        finally:
            stop_plane(plane)
            stop_all([etcd.child], grace_seconds=0)


def image(name):
    return f"images.test/ocm/{name}:v1.3.1"


async def install_operator(client, side, word, spec):
    account = Account(side.name, HUB_NAMESPACE)
    body = deployment(side.name, HUB_NAMESPACE, image("registration-operator"))
    body["spec"]["template"]["spec"]["serviceAccountName"] = account.name
    body["spec"]["template"]["spec"]["containers"][0]["args"] = ["/registration-operator", word]
    await install_crds(client, [side.definition])
    everything = account.grant(side.name, [cluster_rbac.rule("*", "*", "*")])
    await apply_all(client, [account.manifest(), *everything, body])
    await client.create(side.resource, side.resource.body(side.name, spec=spec))


async def install_ocm(client):
    """In the mode Default, where the work agent has an id of its own."""
    await apply_all(client, [builtin.NAMESPACES.body(x) for x in (HUB_NAMESPACE, AGENT_NAMESPACE)])
    images = {f"{name}ImagePullSpec": image(name) for name in ("registration", "work")}
    ports = {"registration": 9444, "work": 9445}  # All three listen on every address.
    webhooks = {
        f"{name}WebhookConfiguration": {"bindConfiguration": {"port": x}} for name, x in ports.items()
    }
    spec = {
        "placementImagePullSpec": image("placement"),
        "addOnManagerImagePullSpec": image("addon-manager"),
        "workConfiguration": {"featureGates": [{"feature": "ManifestWorkReplicaSet", "mode": "Enable"}]},
        "deployOption": {"mode": "Default", "default": webhooks},
    }
    await install_operator(client, HUB, "hub", images | spec)
    await apply_all(
        client,
        [cluster_rbac.bootstrap_account(), cluster_rbac.bootstrap_role([]), cluster_rbac.bootstrap_binding()],
    )
    data = {"kubeconfig": (await tokens.bootstrap_kubeconfig(client, 7200))[0]}
    await client.create(builtin.SECRETS, builtin.SECRETS.body(BOOTSTRAP_SECRET, AGENT_NAMESPACE, data=data))
    await install_operator(client, AGENT, "klusterlet", images | {"clusterName": "east"})
    await guarded(client)
    await acceptance.get_cluster(client, "east", PATIENCE)
    await eventually(lambda: acceptance.pending_requests(client, "east"), PATIENCE)
    await eventually(lambda: acceptance.accept(client, "east", timeout=PATIENCE), PATIENCE)
    await reaches(client, CLUSTERS, "east", "", AVAILABLE, timeout=PATIENCE)


async def guarded(client):
    async def check():
        return len(await ocm_webhooks(client)) == 4

    await eventually(check, PATIENCE)
    await eventually(lambda: client.create(CLUSTERS, CLUSTERS.body("probe", spec={}), dryRun="All"), PATIENCE)


async def theirs(client):
    """OCM's Deployments, with their UIDs and replicas."""
    listed = [x for x in await client.list(DEPLOYMENTS) if x.metadata.namespace != "default"]
    return {
        x.name: (x.metadata.uid, x.json()["spec"]["replicas"], x.metadata.annotations.get(REPLICAS_BEFORE))
        for x in listed
        if ROLE_LABEL not in x.metadata.labels
    }


async def go_back(client):
    """As docs/guides/moving-from-ocm.md says."""

    def scale(name, namespace, replicas):
        return client.patch(DEPLOYMENTS, name, namespace, {"spec": {"replicas": replicas}})

    for side, namespace in (HUB, NAMESPACE), (AGENT, AGENT_NAMESPACE):
        await scale(side.operator_name, HUB_NAMESPACE, 0)

        async def stopped(lease=side.operator_name):
            return not (await client.get(builtin.LEASES, lease, HUB_NAMESPACE)).spec.holder_identity

        await eventually(stopped)
        await scale(f"{side.name}-{side.runs}", namespace, 0)
    for obj in await client.list(builtin.ADMISSION_POLICY_BINDINGS):
        await client.delete(builtin.ADMISSION_POLICY_BINDINGS, obj)
    for obj in await client.list(DEPLOYMENTS):
        if replicas := obj.metadata.annotations.get(REPLICAS_BEFORE):
            await scale(obj.name, obj.metadata.namespace, int(replicas))
    await guarded(client)


async def test_the_operators_take_over_and_ocm_can_come_back(plane, ocm, background, tmp_path):
    async def run(*arguments, **options):
        said = await muster(*arguments, "--kubeconfig", plane.kubeconfig, **options)
        print(said, flush=True)
        return said

    background.start(Pods(plane.connection, tmp_path / "pods", ocm).run())
    async with Client(plane.connection) as client:
        await install_ocm(client)
        delivered = await Delivered(client, client, "east").make()

        async def state():
            described = [await client.get(side.resource, side.name) for side in (HUB, AGENT)]
            return await delivered.state(), [obj.metadata.uid for obj in described]

        before, running = await state(), await theirs(client)
        with_image = f"--image={IMAGE}", f"--timeout={PATIENCE}"
        assert "Changes to workloads:\n  none" in await run("migrate", "hub", *with_image, "--dry-run")
        assert "records of 3 works" in await run("migrate", "agent", *with_image, "--dry-run")
        assert await theirs(client) == running

        await run("migrate", "hub", *with_image, "--yes")
        assert await ocm_webhooks(client) == []
        with pytest.raises(ApiError, match="ValidatingAdmissionPolicy"):
            await client.create(WORKS, work("empty", "east", []))
        assert len(await client.list(BETA_ADDONS, "east")) == 1
        await delivered.catch_up()
        assert await state() == before

        await run("migrate", "agent", *with_image, "--yes")
        await delivered.catch_up()
        assert await state() == before
        identity = stored_identity(await client.get(builtin.SECRETS, IDENTITY_SECRET, AGENT_NAMESPACE))
        assert {applied.spec.agent_id for applied in await client.list(APPLIED_WORKS)} == {
            identity.agent_name
        }
        assert await theirs(client) == {name: (uid, 0, "1") for name, (uid, *_) in running.items()}

        for side in "hub", "agent":
            await run("migrate", side, *with_image, "--yes")
        assert await state() == before
        await delivered.follows_edits()
        await run("doctor", "--strict")

        moved = await state()
        await go_back(client)
        await delivered.catch_up()
        assert await state() == moved
