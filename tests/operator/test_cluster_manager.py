"""The hub's operator, on real API servers."""

import asyncio
import ssl
from functools import partial

import pytest

from muster.api import addon_beta, builtin
from muster.api.builtin import (
    ADMISSION_POLICIES,
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CRDS,
    NAMESPACES,
    NODES,
    SECRETS,
)
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE, SETS
from muster.api.cluster_manager import FORCE_REMOVAL, JOINABLE_SETS, NAMESPACE
from muster.api.operator import ARGUMENTS, PULL_SECRET
from muster.api.work import WORKS
from muster.install import admission, cluster_rbac, conversion, hub_plan
from muster.install.hub_setup import joinable_sets_of
from muster.install.location import LOCATION_ANNOTATION
from muster.install.objects import CONFIG_MAPS, DEPLOYMENTS, SERVICES
from muster.install.operators import HUB
from muster.kube.errors import ApiError
from muster.operator.cluster_manager import certificates
from muster.operator.cluster_manager.controller import ClusterManagerController
from muster.operator.context import RESYNC_SECONDS
from muster.runtime.informer import Informer
from tests.operator.support import IMAGE, Installation, pod_spec
from tests.support.controllers import wait_until_idle
from tests.support.objects import config_map, deployment, read
from tests.support.waiting import eventually, gone, reaches

DEPLOYMENT, ROLE = "cluster-manager-hub", "open-cluster-management:cluster-manager-hub"


@pytest.fixture
async def operator(home, kubelet, background):
    operator = await Installation(home, HUB, background).start()
    yield operator
    await operator.stop()


@pytest.fixture
async def fast_webhook_probes(home, background, clock):
    """Runs the clock fast while the operator probes the conversion webhook, which nothing serves here."""
    crds = Informer(home, conversion.CONVERTED_CRDS, name=conversion.CRD_NAMES[0])

    async def advance_while_probing():
        while True:
            if any(crd.served and crd.has_webhook for crd in crds):
                clock.advance(1)
            await asyncio.sleep(0.05)

    tasks = [background.start(crds.run()), background.start(advance_while_probing())]
    yield
    for task in tasks:
        await background.stop(task)


@pytest.fixture
async def manager(operator, home, fast_webhook_probes):
    """The default ClusterManager. It is kept between tests, so each also covers a restart of the operator."""
    if await home.find(HUB.resource, HUB.name) is None:
        await operator.create()
    await operator.reaches("Applied", reason="ClusterManagerApplied")
    await operator.reaches("Progressing", "False", "ClusterManagerUpToDate")
    return operator


async def test_an_empty_spec_gives_a_hub_with_admission_and_lists_its_objects(manager, home):
    await manager.reaches("HubRegistrationDegraded", "False", "RegistrationFunctional")
    await manager.reaches("HubPlacementDegraded", "False", "PlacementFunctional")
    await manager.reaches("ValidFeatureGates", reason="FeatureGatesAllValid")
    assert (await pod_spec(home, DEPLOYMENT, NAMESPACE))["containers"][0]["image"] == IMAGE
    with pytest.raises(ApiError, match="denied request"):
        await home.create(CLUSTERS, CLUSTERS.body("a.b", spec={}))
    status = (await home.get(HUB.resource, HUB.name)).status
    assert [(workload.name, workload.last_generation) for workload in status.generations] == [(DEPLOYMENT, 1)]
    assert {WORKS.full_name, ROLE, hub_plan.SERVICE} <= {related.name for related in status.related_resources}


async def test_a_webhook_that_cannot_be_reached_is_reported_and_v1beta1_is_disabled(manager, home):
    async def reported_and_disabled():
        assert "cannot reach the webhook" in await manager.reaches("AddOnConversionDegraded")
        versions = (await read(home, CRDS, addon_beta.ADDONS.full_name))["spec"]["versions"]
        return [version["name"] for version in versions if version["served"]] == ["v1alpha1"]

    # The condition can be from before the operator's restart, after which it probes the webhook again.
    await eventually(reported_and_disabled)


async def test_drift_is_repaired(manager, home):
    policy = admission.policies()[0].name
    pod, rules = await pod_spec(home, DEPLOYMENT, NAMESPACE), (await home.get(CLUSTER_ROLES, ROLE)).rules
    edit = {"spec": {"template": {"spec": {"hostPID": True, "nodeSelector": {"a": "b"}}}}}
    await home.patch(DEPLOYMENTS, DEPLOYMENT, NAMESPACE, edit)
    await home.patch(CLUSTER_ROLES, ROLE, "", {"rules": [cluster_rbac.rule("*", "*", "*")]})
    deleted = [
        (SERVICES, hub_plan.SERVICE, NAMESPACE),
        (SECRETS, hub_plan.SERVING_SECRET, NAMESPACE),
        (ADMISSION_POLICIES, policy, ""),
        (CLUSTER_ROLE_BINDINGS, cluster_rbac.BOOTSTRAP_ROLE, ""),
    ]
    for reference in deleted:
        await home.delete(reference[0], await home.get(*reference))

    async def repaired():
        assert await pod_spec(home, DEPLOYMENT, NAMESPACE) == pod
        assert (await home.get(CLUSTER_ROLES, ROLE)).rules == rules
        return [await home.get(*reference) for reference in deleted]

    await eventually(repaired)


async def test_a_due_certificate_is_renewed_by_a_timer_and_stays_trusted(manager, home, clock):
    async def serving():
        return (await home.get(SECRETS, hub_plan.SERVING_SECRET, NAMESPACE)).data["tls.crt"]

    async def differs_from(old):
        return await serving() != old

    for _ in range(2):
        old = await serving()
        clock.advance(certificates.RENEW_AT * certificates.SERVING_SECONDS)
        await clock.advance_until(partial(differs_from, old), step=RESYNC_SECONDS)
    bundle = (await read(home, CONFIG_MAPS, certificates.BUNDLE, NAMESPACE))["data"][certificates.BUNDLE_KEY]
    assert ssl.create_default_context(cadata=bundle).cert_store_stats()["x509_ca"] == 1


async def test_an_older_crd_is_upgraded_and_a_newer_one_is_left_unchanged(manager, home):
    async def mark(name, version):
        patch = {"metadata": {"annotations": {"fleet.muster.dev/version": version}}}
        await home.patch(CRDS, name, "", patch | {"spec": {"names": {"singular": f"marked{version[0]}"}}})

    async def singular(name):
        return (await read(home, CRDS, name))["spec"]["names"]["singular"]

    # The restarted operator applies every CRD, and would overwrite a mark made between its read and its write.
    await manager.edit(placementConfiguration={})
    await manager.reaches("Applied")
    await wait_until_idle(ClusterManagerController)
    await mark(WORKS.full_name, "99.0.0")
    await mark(SETS.full_name, "0.0.1")

    async def settled():
        assert await singular(SETS.full_name) == "managedclusterset"
        return WORKS.full_name in await manager.reaches("Applied")

    await eventually(settled)
    assert await singular(WORKS.full_name) == "marked9"
    await mark(WORKS.full_name, "0.0.1")
    await manager.edit(placementConfiguration=None)


@pytest.mark.slow
async def test_settings_reach_the_pod_and_can_be_removed(manager, home):
    login = {"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": b"{}"}}
    source = await home.create(SECRETS, SECRETS.body(PULL_SECRET, HUB_NAMESPACE, **login))
    labels = {"labels": {"node-role.kubernetes.io/control-plane": ""}}
    nodes = [await home.create(NODES, NODES.body(name, "", labels)) for name in "ab"]
    resources = {"limits": {"memory": "1Gi"}}
    settings = {
        "registrationImagePullSpec": "images.test/muster:2",
        "nodePlacement": {"nodeSelector": {"pool": "infra"}, "tolerations": [{"operator": "Exists"}]},
        "resourceRequirement": {"type": "ResourceRequirement", "resourceRequirements": resources},
        "addOnManagerConfiguration": {"featureGates": [{"feature": "AddonManagement"}, {"feature": "Nope"}]},
        "registrationConfiguration": {"registrationDrivers": [{"authType": "csr"}, {"authType": "grpc"}]},
    }
    annotations = {ARGUMENTS: "--nats tls://nats.test:4222", JOINABLE_SETS: "edge"}
    await manager.edit(annotations, **settings)
    await manager.reaches("Applied")
    assert "Nope" in await manager.reaches("ValidFeatureGates", "False", "InvalidFeatureGatesExisting")
    assert "no grpc driver" in await manager.reaches("SettingsSupported", "False")
    pod = await pod_spec(home, DEPLOYMENT, NAMESPACE)
    (container,) = pod["containers"]
    assert (pod["nodeSelector"], pod["tolerations"]) == ({"pool": "infra"}, [{"operator": "Exists"}])
    assert (container["image"], container["resources"]) == ("images.test/muster:2", resources)
    assert {"--skip-controllers=addons", "--nats", "tls://nats.test:4222"} <= set(container["args"])
    assert await home.find(CLUSTER_ROLES, f"{ROLE}:addons") is None
    assert await joinable_sets_of(home) == ["default", "edge"]

    async def has(replicas, pull_secrets):
        spec = (await read(home, DEPLOYMENTS, DEPLOYMENT, NAMESPACE))["spec"]
        return (spec["replicas"], spec["template"]["spec"].get("imagePullSecrets")) == (
            replicas,
            pull_secrets,
        )

    await eventually(lambda: has(3, [{"name": PULL_SECRET}]))
    assert (await home.get(SECRETS, PULL_SECRET, NAMESPACE)).data == source.data
    await home.delete(SECRETS, source)
    for node in nodes:
        await home.delete(NODES, node)
    await manager.edit(dict.fromkeys(annotations), **dict.fromkeys(settings))
    await eventually(lambda: has(1, None))
    await gone(home, SECRETS, PULL_SECRET, NAMESPACE)
    await manager.reaches("SettingsSupported")
    assert await home.find(CLUSTER_ROLES, f"{ROLE}:addons")


@pytest.mark.parametrize("role", ["gateway", "dashboard"])
@pytest.mark.slow
async def test_a_server_runs_while_it_has_an_address(manager, home, role):
    name, key = f"cluster-manager-{role}", f"fleet.muster.dev/{role}-url"
    await home.patch(HUB.resource, HUB.name, "", {"metadata": {"annotations": {key: "https://fleet.test"}}})
    await eventually(lambda: home.find(DEPLOYMENTS, name, NAMESPACE))
    (container,) = (await pod_spec(home, name, NAMESPACE))["containers"]
    assert {role, "--url=https://fleet.test"} <= set(container["args"])
    await eventually(lambda: home.find(SERVICES, name, NAMESPACE))

    await home.patch(HUB.resource, HUB.name, "", {"metadata": {"annotations": {key: None}}})
    await gone(home, DEPLOYMENTS, name, NAMESPACE)
    await gone(home, CLUSTER_ROLE_BINDINGS, f"open-cluster-management:{name}-sa", "")
    await gone(home, builtin.SERVICE_ACCOUNTS, f"{name}-sa", NAMESPACE)
    await wait_until_idle(ClusterManagerController)


async def test_an_invalid_object_names_the_field_and_leaves_the_hub_unchanged(manager, home):
    before = await manager.versions()
    too_much = {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}
    for field, annotations, spec in [
        ("spec.registrationImagePullSpec", {}, {"registrationImagePullSpec": "not an image"}),
        ("spec.nodePlacement.nodeSelector", {}, {"nodePlacement": {"nodeSelector": {"a b": "c"}}}),
        ("spec.nodePlacement.tolerations[0]", {}, {"nodePlacement": {"tolerations": [{"operator": "Is"}]}}),
        (
            "resourceRequirements[cpu]",
            {},
            {"resourceRequirement": {"type": "ResourceRequirement", "resourceRequirements": too_much}},
        ),
        ("spec.deployOption.mode", {}, {"deployOption": {"mode": "Hosted"}}),
        ("spec.workConfiguration.workDriver", {}, {"workConfiguration": {"workDriver": "grpc"}}),
        (ARGUMENTS, {ARGUMENTS: "--no-such-option"}, {"placementConfiguration": {}}),
    ]:
        # This valid change would show if anything were applied.
        await manager.edit(
            annotations, addOnManagerConfiguration={"featureGates": [{"feature": "AddonManagement"}]}, **spec
        )
        assert field in await manager.reaches("Applied", "False")
        await manager.reaches("HubRegistrationDegraded", "False")
        assert await manager.versions() == before
        await manager.edit(dict.fromkeys(annotations), addOnManagerConfiguration=None, **dict.fromkeys(spec))
        await manager.reaches("Applied")
    assert await manager.versions() == before


async def test_a_location_annotation_from_a_newer_release_is_rejected_and_kept(manager, home):
    known = (await home.get(HUB.resource, HUB.name)).metadata.annotations[LOCATION_ANNOTATION]
    before, newer = await manager.versions(), known.replace('"format":1', '"format":2')
    await manager.edit({LOCATION_ANNOTATION: newer})
    assert "newer Muster" in await manager.reaches("Applied", "False")
    assert (await home.get(HUB.resource, HUB.name)).metadata.annotations[LOCATION_ANNOTATION] == newer
    assert await manager.versions() == before
    await manager.edit({LOCATION_ANNOTATION: known})
    await manager.reaches("Applied")


async def test_a_second_cluster_manager_installs_nothing_and_its_deletion_removes_nothing(
    manager, home, background
):
    before, second = await manager.versions(), Installation(home, HUB, background)
    second.name = "second"
    await second.create()
    assert "in use by cluster-manager" in await second.reaches("Applied", "False", "InvalidSpec")
    await second.delete()
    await gone(home, HUB.resource, "second")
    assert await manager.versions() == before


async def test_it_waits_for_ocms_deployments_to_stop_and_never_deletes_them(manager, home):
    ocm_deployment = deployment("cluster-manager-registration-controller", NAMESPACE)
    ocm_deployment["metadata"]["labels"] = {HUB.owner_label: HUB.name}
    created = await home.create(DEPLOYMENTS, ocm_deployment)
    assert created.name in await manager.reaches("Applied", "False", "OcmIsRunning")
    await home.patch(DEPLOYMENTS, created.name, NAMESPACE, {"spec": {"replicas": 0}})
    await manager.reaches("Applied")
    await home.delete(DEPLOYMENTS, await home.get(DEPLOYMENTS, created.name, NAMESPACE))


async def test_clusters_block_deletion_and_it_keeps_the_crds_and_users_objects(manager, home, clock):
    cluster = await home.create(CLUSTERS, CLUSTERS.body("edge1", spec={"hubAcceptsClient": False}))
    await home.create(CONFIG_MAPS, config_map("mine", NAMESPACE))
    await manager.delete()
    assert "edge1" in await manager.reaches("Deleting", "False", "ClustersRemain")
    await home.delete(DEPLOYMENTS, await home.get(DEPLOYMENTS, DEPLOYMENT, NAMESPACE))
    await eventually(lambda: home.get(DEPLOYMENTS, DEPLOYMENT, NAMESPACE))  # Drift is still repaired.

    await home.delete(CLUSTERS, cluster)
    await manager.deleted(clock)
    assert await manager.versions() == {}
    assert await home.list(ADMISSION_POLICIES) == []
    assert await home.find(CLUSTER_ROLE_BINDINGS, cluster_rbac.BOOTSTRAP_ROLE) is None
    assert await home.find(CRDS, CLUSTERS.full_name)
    assert not (await home.get(NAMESPACES, NAMESPACE)).deleting
    assert await home.find(CONFIG_MAPS, "mine", NAMESPACE)


async def test_a_forced_deletion_stops_the_hub_and_keeps_its_clusters_and_policies(manager, home, clock):
    cluster = await home.create(CLUSTERS, CLUSTERS.body("edge1", spec={"hubAcceptsClient": False}))
    await manager.edit({FORCE_REMOVAL: "true"})
    await manager.delete()
    await manager.deleted(clock)
    assert await manager.versions() == {}
    assert len(await home.list(ADMISSION_POLICIES)) == len(admission.policies())
    assert not (await home.get(CLUSTERS, "edge1")).deleting
    await home.delete(CLUSTERS, cluster)


@pytest.mark.slow
async def test_a_hosted_hub_serves_another_cluster(operator, home, remote, remote_plane, kubelet, clock):
    operator.name, kubelet.real = "tenant", {hub_plan.ROLE}
    webhook = {"address": kubelet.next_address, "port": 9443}
    await operator.create(
        deployOption={"mode": "Hosted", "hosted": {"registrationWebhookConfiguration": webhook}}
    )
    assert "tenant/external-hub-kubeconfig" in await operator.reaches("Applied", "False")
    await home.apply(NAMESPACES, NAMESPACES.body("tenant"))
    data = {"kubeconfig": remote_plane.kubeconfig.read_bytes()}
    given = SECRETS.body("external-hub-kubeconfig", "tenant", data=data)
    await home.create(SECRETS, given)
    await operator.reaches("Applied")
    await operator.reaches("AddOnConversionDegraded", "False", "ConversionFunctional")
    assert await remote.list(addon_beta.ADDONS) == []
    cluster = await remote.create(CLUSTERS, CLUSTERS.body("edge1", spec={"hubAcceptsClient": True}))
    await reaches(remote, CLUSTERS, "edge1", "", "HubAcceptedManagedCluster")
    assert await remote.list(DEPLOYMENTS) == []
    assert await home.find(CLUSTER_ROLES, "open-cluster-management:tenant-hub") is None
    assert kubelet.denials() == []

    await home.delete(SECRETS, await home.get(SECRETS, "external-hub-kubeconfig", "tenant"))
    await operator.delete()
    await operator.reaches("Deleting", "False", "HubUnreachable")
    await home.create(SECRETS, given)
    await operator.reaches("Deleting", "False", "ClustersRemain")
    await remote.delete(CLUSTERS, cluster)
    await gone(remote, CLUSTERS, cluster.name)
    await operator.deleted(clock)
    assert (await operator.versions(), await operator.versions(remote)) == ({}, {})
    assert await remote.list(builtin.ADMISSION_POLICY_BINDINGS) == []
