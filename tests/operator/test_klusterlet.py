"""The agent's operator, on real API servers, with real agents."""

import pytest

from muster.admin.membership import acceptance, tokens
from muster.admin.membership.removal import remove_cluster
from muster.api import klusterlet as api
from muster.api.builtin import CLUSTER_ROLES, CRDS, EVENTS, NAMESPACES, SECRETS
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE
from muster.api.meta import Document
from muster.api.operator import ARGUMENTS, PULL_SECRET
from muster.api.work import APPLIED_WORKS, WORKS
from muster.install import agent_plan
from muster.install.location import ADDON_NAMESPACE
from muster.install.objects import CONFIG_MAPS, DEPLOYMENTS
from muster.install.operators import AGENT
from muster.kube import kubeconfig
from muster.operator.klusterlet.controller import UNREACHABLE_SECONDS, KlusterletController
from tests.operator.support import IMAGE, Installation, pod_spec
from tests.support.controllers import wait_until_idle
from tests.support.objects import config_map, read, work
from tests.support.waiting import eventually, gone, reaches, unique

CONNECTION = "HubConnectionDegraded"


class Klusterlet(Installation):
    def __init__(self, home, hub, background):
        super().__init__(home, AGENT, background)
        self.hub, self.name, self.cluster_name = hub, unique("k"), unique("c")
        self.namespace = self.managed_namespace = f"open-cluster-management-{self.name}"

    async def install(self, mode="Singleton", **spec):
        self.namespace = self.name if "Hosted" in mode else self.namespace
        spec |= {"clusterName": self.cluster_name, "namespace": self.managed_namespace}
        await self.create(deployOption={"mode": mode}, **spec)

    async def put_kubeconfig(self, name, config):
        await self.client.apply(NAMESPACES, NAMESPACES.body(self.namespace))
        await self.client.apply(SECRETS, SECRETS.body(name, self.namespace, data={"kubeconfig": config}))

    async def join(self):
        await self.put_kubeconfig(
            api.BOOTSTRAP_SECRET, (await tokens.bootstrap_kubeconfig(self.hub, 3600))[0]
        )
        await eventually(lambda: acceptance.pending_requests(self.hub, self.cluster_name))
        assert acceptance.is_ready(await acceptance.accept(self.hub, self.cluster_name))
        await self.reaches(CONNECTION, "False", "HubConnectionFunctional")

    async def deliver(self, name):
        await self.hub.create(WORKS, work(name, self.cluster_name, [config_map(name, "default")]))
        await reaches(self.hub, WORKS, name, self.cluster_name, "Applied")

    def pod(self):
        return pod_spec(self.client, f"{self.name}-agent", self.namespace)

    async def remove(self):
        await self.delete()
        await gone(self.client, AGENT.resource, self.name)


@pytest.fixture
async def klusterlet(home, hub, kubelet, background):
    klusterlet = await Klusterlet(home, hub, background).start()
    yield klusterlet
    await klusterlet.stop()


@pytest.mark.parametrize(
    "mode",
    [
        "Default",
        *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("Singleton", "Hosted", "SingletonHosted")),
    ],
)
async def test_each_mode_joins_delivers_and_is_removed_while_its_workloads_are_kept(
    mode, klusterlet, running_hub, kubelet, home, remote, remote_plane
):
    kubelet.real, name, managed = {agent_plan.ROLE}, unique("app"), home
    await klusterlet.install(mode)
    if "Hosted" in mode:
        managed = remote
        assert api.MANAGED_SECRET in await klusterlet.reaches(
            "ReadyToApply", "False", "KlusterletPrepareFailed"
        )
        await klusterlet.put_kubeconfig(api.MANAGED_SECRET, remote_plane.kubeconfig.read_bytes())
        await klusterlet.reaches("ReadyToApply", reason="KlusterletPrepared")
    await klusterlet.reaches("Applied", reason="KlusterletApplied")
    await klusterlet.reaches(CONNECTION, reason="BootstrapSecretMissing,HubKubeConfigSecretMissing")
    await klusterlet.join()
    await klusterlet.reaches("Available", reason="KlusterletAvailable")
    await klusterlet.reaches("WorkDesiredDegraded", "False", "DeploymentsFunctional")
    await klusterlet.deliver(name)
    assert await home.find(SECRETS, api.IDENTITY_SECRET, klusterlet.namespace)
    assert kubelet.denials() == []
    if managed is not home:
        assert await home.find(CONFIG_MAPS, name, "default") is None
        assert await managed.list(DEPLOYMENTS) == []

    kubelet.partitioned = True  # An agent that outlives its pod must not undo the removal.
    await klusterlet.remove()
    assert (await klusterlet.versions(), await klusterlet.versions(managed)) == ({}, {})
    (record,) = [
        record for record in await managed.list(APPLIED_WORKS) if record.spec.manifest_work_name == name
    ]
    assert (record.metadata.finalizers, record.deleting) == ([], False)
    assert await managed.find(CONFIG_MAPS, name, "default")
    left = await home.find(NAMESPACES, klusterlet.namespace)
    assert left is None or left.deleting

    async def event_names_the_work():
        return any(
            name in event.json()["note"] for event in await home.list(EVENTS.seen_as(Document), HUB_NAMESPACE)
        )

    await eventually(event_names_the_work)


@pytest.mark.slow
async def test_an_agent_moves_to_another_namespace_and_its_works_can_block_its_removal(
    klusterlet, running_hub, kubelet, home, hub, clock
):
    kubelet.real, name = {agent_plan.ROLE}, unique("app")
    await klusterlet.install()
    await klusterlet.join()
    await klusterlet.deliver(name)
    old_namespace, uid = klusterlet.namespace, (await home.get(CONFIG_MAPS, name, "default")).metadata.uid
    identity = (await home.get(SECRETS, api.IDENTITY_SECRET, old_namespace)).data

    await klusterlet.edit(clusterName="another")
    assert "spec.clusterName: the cluster has joined as" in await klusterlet.reaches("Applied", "False")
    klusterlet.namespace = f"{old_namespace}-2"
    await klusterlet.edit(
        {api.ON_REMOVAL: "Hold"}, clusterName=klusterlet.cluster_name, namespace=klusterlet.namespace
    )
    await gone(home, SECRETS, api.IDENTITY_SECRET, old_namespace)
    await klusterlet.deliver(f"{name}-2")
    assert (await home.get(SECRETS, api.IDENTITY_SECRET, klusterlet.namespace)).data == identity
    assert (await home.get(CONFIG_MAPS, name, "default")).metadata.uid == uid

    await klusterlet.delete()
    assert name in await klusterlet.reaches("Deleting", "False", "WorksRemain")
    await remove_cluster(hub, klusterlet.cluster_name)
    await klusterlet.deleted(clock)
    await gone(home, CONFIG_MAPS, name, "default")
    assert await hub.find(CLUSTERS, klusterlet.cluster_name) is None


async def test_settings_and_the_pull_secret_reach_the_pod_and_drift_is_repaired(klusterlet, home):
    login = {"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": b"{}"}}
    source = await home.create(SECRETS, SECRETS.body(PULL_SECRET, HUB_NAMESPACE, **login))
    await klusterlet.install(
        imagePullSpec="images.test/open-cluster-management/registration-operator:v1.3.1",
        priorityClassName="system-cluster-critical",
        nodePlacement={"nodeSelector": {"pool": "infra"}},
        resourceRequirement={"type": "BestEffort"},
        registrationConfiguration={"clusterLabels": {"env": "prod"}},
        workConfiguration={"statusSyncInterval": "10s"},
    )
    await klusterlet.reaches("Applied")
    assert "statusSyncInterval" in await klusterlet.reaches("SettingsSupported", "False")
    pod = await klusterlet.pod()
    (container,) = pod["containers"]
    assert (container["image"], container["resources"], pod["nodeSelector"]) == (IMAGE, {}, {"pool": "infra"})
    assert (pod["priorityClassName"], pod["imagePullSecrets"]) == (
        "system-cluster-critical",
        [{"name": PULL_SECRET}],
    )
    assert "--label=env=prod" in container["args"]
    await eventually(lambda: home.get(SECRETS, PULL_SECRET, ADDON_NAMESPACE))

    any_kind = f"open-cluster-management:{klusterlet.name}-work:any-kind"
    await klusterlet.edit({api.ANY_KIND: "true"})
    await eventually(lambda: home.get(CLUSTER_ROLES, any_kind))
    await klusterlet.edit({api.ANY_KIND: None})
    await gone(home, CLUSTER_ROLES, any_kind)

    await home.patch(DEPLOYMENTS, f"{klusterlet.name}-agent", klusterlet.namespace, {"spec": {"replicas": 0}})
    await home.delete(SECRETS, source)

    async def repaired():
        spec = (await read(home, DEPLOYMENTS, f"{klusterlet.name}-agent", klusterlet.namespace))["spec"]
        return spec["replicas"] == 1 and "imagePullSecrets" not in spec["template"]["spec"]

    await eventually(repaired)
    for namespace in (klusterlet.namespace, ADDON_NAMESPACE):
        await gone(home, SECRETS, PULL_SECRET, namespace)
    await klusterlet.remove()
    assert await home.find(CRDS, APPLIED_WORKS.full_name)


async def test_an_invalid_object_names_the_field_and_leaves_the_agent_unchanged(klusterlet, home):
    await klusterlet.install()
    await klusterlet.reaches("Applied")
    await klusterlet.reaches("Progressing", "False")
    before, singleton = await klusterlet.versions(), {"mode": "Singleton"}
    registration = "registrationConfiguration"
    for field, spec in [
        ("spec.deployOption.mode", {"deployOption": {"mode": "Singelton"}}),
        ("spec.deployOption.mode", {"deployOption": {"mode": "Hosted"}}),
        ("spec.imagePullSpec", {"imagePullSpec": "Not An Image"}),
        ("spec.priorityClassName", {"priorityClassName": "absent"}),
        ("spec.externalServerURLs[0].url", {"externalServerURLs": [{"url": "edge.test"}]}),
        ("registrationDriver.authType", {registration: {"registrationDriver": {"authType": "grpc"}}}),
        ("clientCertExpirationSeconds", {registration: {"clientCertExpirationSeconds": 5}}),
        (
            "bootstrapKubeConfigs",
            {registration: {"featureGates": [{"feature": "MultipleHubs", "mode": "Enable"}]}},
        ),
    ]:
        await klusterlet.edit({api.ANY_KIND: "true"}, **spec)  # The annotation would show if applied.
        assert field in await klusterlet.reaches("Applied", "False")
        await klusterlet.reaches("Available")
        await klusterlet.edit({api.ANY_KIND: None}, **dict.fromkeys(spec) | {"deployOption": singleton})
        await klusterlet.reaches("Applied")
        assert await klusterlet.versions() == before
    await klusterlet.edit({ARGUMENTS: "--max-custom-claims many"}, namespace=ADDON_NAMESPACE)
    assert "spec.namespace" in await klusterlet.reaches("Applied", "False")
    await klusterlet.remove()  # Removal uses the recorded namespace, not the spec's.
    assert await klusterlet.versions() == {}


async def test_a_restarted_operator_changes_nothing_and_later_reconciles_write_only_the_status(
    klusterlet, home, record_writes
):
    await klusterlet.install()
    await klusterlet.reaches("Progressing", "False")
    before = await klusterlet.versions()
    await klusterlet.stop()
    await klusterlet.edit(workConfiguration={})
    await klusterlet.start()
    await klusterlet.reaches("Applied")
    assert await klusterlet.versions() == before

    async def change_mode(mode):
        await klusterlet.edit(deployOption={"mode": mode})
        await klusterlet.reaches("Applied")
        await wait_until_idle(KlusterletController)

    await change_mode("Default")
    writes = record_writes(home)
    await change_mode("Singleton")
    assert [write.rpartition("/")[2] for write in writes] == ["status"], writes
    await klusterlet.remove()


async def test_a_hosted_agent_shares_a_namespace_with_a_local_one_and_deletes_nothing_of_it(
    klusterlet, home, home_plane, hub, background
):
    await klusterlet.install()
    await klusterlet.reaches("Applied")
    hosted = Klusterlet(home, hub, background)
    hosted.managed_namespace = klusterlet.namespace
    await hosted.install("SingletonHosted")
    await hosted.put_kubeconfig(api.MANAGED_SECRET, home_plane.kubeconfig.read_bytes())
    await hosted.reaches("Applied")
    assert (await home.get(NAMESPACES, klusterlet.namespace)).metadata.labels[
        AGENT.owner_label
    ] == klusterlet.name

    await klusterlet.remove()
    await hosted.edit(workConfiguration={})
    await hosted.reaches("Applied")
    assert (await home.get(NAMESPACES, klusterlet.namespace)).metadata.labels[
        AGENT.owner_label
    ] == hosted.name
    await home.create(
        SECRETS, SECRETS.body(api.IDENTITY_SECRET, klusterlet.namespace, data={"agent-name": b"other"})
    )
    await hosted.remove()
    assert await home.find(SECRETS, api.IDENTITY_SECRET, klusterlet.namespace)
    assert not (await home.get(NAMESPACES, klusterlet.namespace)).deleting


async def test_labels_are_synced_if_enabled(klusterlet, home):
    await klusterlet.stop()
    await klusterlet.start(sync_labels=True, replicas=2)
    await klusterlet.install()
    await home.patch(AGENT.resource, klusterlet.name, "", {"metadata": {"labels": {"team": "a", "app": "b"}}})

    async def copied():
        live = await home.get(DEPLOYMENTS, f"{klusterlet.name}-agent", klusterlet.namespace)
        labels = live.metadata.labels
        return (labels.get("team"), labels["app"], live.json()["spec"]["replicas"]) == (
            "a",
            "klusterlet-agent",
            2,
        )

    await eventually(copied)
    await klusterlet.remove()


async def test_a_rejected_token_is_reported(klusterlet, hub):
    await klusterlet.install()
    config = kubeconfig.render(hub.transport.connection, {"token": "expired"})
    await klusterlet.put_kubeconfig(api.BOOTSTRAP_SECRET, config)
    reason = "BootstrapSecretUnauthorized,HubKubeConfigSecretMissing"
    assert "muster token" in await klusterlet.reaches(CONNECTION, reason=reason)
    await klusterlet.remove()


async def test_a_hosted_agent_with_an_unreachable_cluster_is_removed_after_a_timeout(
    klusterlet, home, remote_plane, clock
):
    await klusterlet.install("Hosted")
    await klusterlet.put_kubeconfig(api.MANAGED_SECRET, remote_plane.kubeconfig.read_bytes())
    await klusterlet.reaches("Applied")
    credential = await home.get(SECRETS, agent_plan.KUBECONFIG_SECRET, klusterlet.namespace)
    assert set(credential.data) == {"kubeconfig", "token", "expiration"}
    await home.patch(
        SECRETS, agent_plan.KUBECONFIG_SECRET, klusterlet.namespace, {"data": {"token": b"damaged"}}
    )

    async def replaced():
        return (await home.get(SECRETS, agent_plan.KUBECONFIG_SECRET, klusterlet.namespace)).data[
            "token"
        ] != b"damaged"

    await eventually(replaced)
    await home.delete(SECRETS, await home.get(SECRETS, api.MANAGED_SECRET, klusterlet.namespace))
    await klusterlet.reaches(api.READY_TO_APPLY, "False")
    await klusterlet.delete()
    assert api.MANAGED_SECRET in await klusterlet.reaches("Deleting", "False", "ManagedClusterUnreachable")
    clock.advance(UNREACHABLE_SECONDS)
    await klusterlet.deleted(clock)
    assert await klusterlet.versions() == {}
