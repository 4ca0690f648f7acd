"""Applying works and reporting on them."""

import base64

import pytest

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.conditions import find
from muster.api.meta import Document, Resource
from muster.api.reasons import work as reasons
from muster.api.work import APPLIED_WORK_FINALIZER, CREATE_ONLY, WORK_FINALIZER, WORKS
from muster.runtime.informer import Informer
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    JOBS,
    SECRETS,
    SERVER_SIDE_APPLY,
    config,
    config_map,
    custom_kind,
    deployment,
    job,
    read,
)
from tests.support.waiting import eventually, unique

SERVICES = Resource("", "v1", "services", "Service", Document)
CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Document)
PODS = Resource("", "v1", "pods", "Pod", Document)
both_strategies = pytest.mark.parametrize(
    "strategy", [{"type": "Update"}, SERVER_SIDE_APPLY], ids=["update", "apply"]
)


def states(work, type):
    return [find(entry.conditions, type).status for entry in work.status.resource_status.manifests]


def message(work, type="Applied"):
    return find(work.status.conditions, type).message


async def test_a_work_is_applied_recorded_and_reported(member, cluster, namespace, name):
    work = await member.deliver(name, [config_map("a", namespace)])
    live, record = await cluster.get(CONFIG_MAPS, "a", namespace), await member.record(name)
    assert work.metadata.finalizers == [WORK_FINALIZER]
    assert record.metadata.finalizers == [APPLIED_WORK_FINALIZER]
    assert live.json()["metadata"]["ownerReferences"] == [
        {
            "apiVersion": "work.open-cluster-management.io/v1",
            "kind": "AppliedManifestWork",
            "name": record.name,
            "uid": record.metadata.uid,
        }
    ]
    assert {found.type: found.reason for found in work.status.conditions} == {
        "Applied": "AppliedManifestWorkComplete",
        "Available": "ResourcesAvailable",
        "Progressing": "ResourcesHealthy",
        "Degraded": "ResourcesHealthy",
    }
    (manifest,) = work.status.resource_status.manifests
    meta = manifest.resource_meta
    assert (meta.ordinal, meta.version, meta.resource, meta.namespace) == (0, "v1", "configmaps", namespace)
    assert {found.reason for found in manifest.conditions} == {
        "AppliedManifestComplete",
        "ResourceAvailable",
        "NoStatusFeedbackSynced",
    }

    async def recorded():
        return [entry.uid for entry in (await member.record(name)).status.applied_resources] == [
            live.metadata.uid
        ]

    await eventually(recorded)


async def test_a_new_work_takes_two_writes_on_the_hub_and_five_on_the_cluster(
    running_hub, new_member, background, namespace, name, record_writes
):
    member = await new_member(leader_election=False).join()
    works, versions = Informer(member.hub, WORKS, member.name, name=name), []
    works.listen(lambda _, new: versions.append(new))
    background.start(works.run())
    await works.synced.wait()
    writes = record_writes(member.cluster)
    await member.deliver(name, [config_map(letter, namespace) for letter in "abc"])
    await member.deliver(f"{name}-next", [config_map(letter, namespace) for letter in "def"])

    def own():  # The agent also tends what other tests left on the cluster.
        return [write for write in writes if namespace in write or name in write or write.endswith("works")]

    await eventually(lambda: len(own()) >= 10)
    assert len(own()) == 10, writes
    await eventually(lambda: len(versions) >= 1 + 2)
    assert len(versions) == 1 + 2


async def test_namespaces_and_crds_are_applied_before_their_objects_in_one_reconcile(member, cluster, name):
    namespace, (crd, widgets) = unique("ns"), custom_kind()
    manifests = [
        widgets.body("w", namespace, spec={}),
        config_map("a", namespace),
        crd,
        NAMESPACES.body(namespace),
    ]
    await member.send(name, manifests)

    async def first_report():
        work = await member.hub.get(WORKS, name, member.name)
        return work if work.status.conditions else None

    work = await eventually(first_report)
    assert states(work, "Applied") == ["True"] * 4
    assert [entry.resource_meta.kind for entry in work.status.resource_status.manifests] == [
        manifest["kind"] for manifest in manifests
    ]
    assert await cluster.find(widgets, "w", namespace)


async def test_a_bad_manifest_is_named_and_stops_no_other(member, cluster, namespace, name):
    unknown = {
        "apiVersion": "nowhere.example/v1",
        "kind": "Thing",
        "metadata": {"name": "t", "namespace": namespace},
    }
    no_namespace = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "no-namespace"}}
    await member.send(name, [unknown, config_map("a", "absent"), no_namespace, config_map("a", namespace)])
    work = await member.work_reaches(name, "Applied", "False", "AppliedManifestWorkFailed")
    assert states(work, "Applied") == ["False", "False", "False", "True"]
    assert states(work, "Available") == ["Unknown", "False", "Unknown", "True"]
    for cause in (
        "does not serve the kind Thing",
        'namespaces "absent" not found',
        "metadata.namespace is missing",
    ):
        assert cause in message(work)
    assert await cluster.find(CONFIG_MAPS, "a", namespace)


async def test_a_failed_manifest_is_retried(member, cluster, name):
    namespace = unique("later")
    await member.send(name, [config_map("a", namespace)])
    await member.work_reaches(name, "Applied", "False")
    await cluster.create(NAMESPACES, NAMESPACES.body(namespace))
    assert states(await member.work_reaches(name), "Available") == ["True"]


async def test_duplicates_that_admission_cannot_afford_to_find_are_reported(member, namespace, name):
    manifests = [config_map(f"m{i % 201}", namespace) for i in range(202)]
    await member.send(
        name, manifests, manifestConfigs=[config(CONFIG_MAPS, updateStrategy={"type": "ReadOnly"})]
    )
    assert "manifest 0 is the same object" in message(await member.work_reaches(name, "Applied", "False"))


@both_strategies
async def test_a_misspelled_field_is_rejected_by_name_and_changes_nothing(
    member, cluster, namespace, name, strategy
):
    configs = [config(DEPLOYMENTS, updateStrategy=strategy)]
    await member.deliver(name, [deployment("web", namespace, replicas=3)], manifestConfigs=configs)
    await member.send(name, [deployment("web", namespace, replica=7)], manifestConfigs=configs)
    assert "spec.replica" in message(await member.work_reaches(name, "Applied", "False"))
    assert (await read(cluster, DEPLOYMENTS, "web", namespace))["spec"]["replicas"] == 3


async def test_update_replaces_content_and_merges_metadata(member, cluster, namespace, name):
    metadata = {"labels": {"theirs": "1"}, "finalizers": ["example.com/hold"]}
    await cluster.create(CONFIG_MAPS, CONFIG_MAPS.body("a", namespace, metadata, data={"gone": "1"}))
    manifest = CONFIG_MAPS.body("a", namespace, {"labels": {"ours": "1"}}, data={"new": "1"})
    work = await member.deliver(name, [manifest])
    live = await read(cluster, CONFIG_MAPS, "a", namespace)
    assert live["data"] == {"new": "1"}
    assert live["metadata"]["labels"] == {"theirs": "1", "ours": "1"}
    assert live["metadata"]["finalizers"] == ["example.com/hold"]
    conditions = work.status.resource_status.manifests[0].conditions
    assert "already there" in find(conditions, "Applied").message
    assert (find(conditions, "Applied").reason, find(conditions, "Adopted").status) == (
        reasons.MANIFEST_APPLIED,
        "True",
    )


async def test_switching_from_update_to_apply_does_not_conflict_with_itself(member, cluster, namespace, name):
    await member.deliver(name, [config_map("a", namespace, one="1", two="2")])
    without_force = [config(CONFIG_MAPS, updateStrategy={"type": "ServerSideApply"})]
    await member.deliver(name, [config_map("a", namespace, one="1", two="2")], manifestConfigs=without_force)
    await member.deliver(name, [config_map("a", namespace, one="changed")], manifestConfigs=without_force)
    assert (await read(cluster, CONFIG_MAPS, "a", namespace))["data"] == {"one": "changed"}


async def test_apply_without_force_names_the_field_and_its_manager(member, cluster, namespace, name):
    await cluster.create(CONFIG_MAPS, config_map("a", namespace, key="theirs"), fieldManager="someone")
    without_force = [config(CONFIG_MAPS, updateStrategy={"type": "ServerSideApply"})]
    await member.send(name, [config_map("a", namespace)], manifestConfigs=without_force)
    cause = message(await member.work_reaches(name, "ApplyFailed", reason=reasons.REJECTED))
    assert ".data.key" in cause
    assert "someone" in cause
    await member.withdraw(name)
    assert (await read(cluster, CONFIG_MAPS, "a", namespace))["data"] == {"key": "theirs"}


@both_strategies
async def test_defaults_and_status_are_not_drift_even_after_a_restart(
    running_hub, new_member, cluster, namespace, name, strategy, record_writes
):
    member = await new_member(leader_election=False).join()
    pod = {"containers": [{"name": "app", "image": "app:1", "resources": {"limits": {"cpu": 0.5}}}]}
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    manifests = {
        DEPLOYMENTS: deployment("x", namespace),
        JOBS: job("x", namespace),
        PODS: PODS.body("x", namespace, spec=pod),
        SERVICES: SERVICES.body("x", namespace, spec={"type": "NodePort", "ports": [{"port": 80}]}),
        CLAIMS: CLAIMS.body("x", namespace, spec=storage),
        SECRETS: SECRETS.body("x", namespace, stringData={"a": "b"}),
    }
    configs = [config(resource, updateStrategy=strategy) for resource in manifests]
    await member.deliver(name, list(manifests.values()), manifestConfigs=configs)

    async def written_by_agent():
        found = [await read(cluster, resource, "x", namespace) for resource in manifests]
        return [
            (
                obj.get("spec"),
                [entry for entry in obj["metadata"]["managedFields"] if entry["manager"] == "work-agent"],
            )
            for obj in found
        ]

    before = await written_by_agent()
    await member.stop()
    await member.start()
    await member.deliver(
        name, [*manifests.values(), config_map("marker", namespace)], manifestConfigs=configs
    )
    assert await written_by_agent() == before

    writes = record_writes(cluster)
    for resource in manifests:
        await cluster.patch(
            resource, "x", namespace, {"metadata": {"annotations": {"example.com/seen": "1"}}}
        )
    await member.deliver(
        name, [*manifests.values(), config_map("marker", namespace, a="2")], manifestConfigs=configs
    )
    replaced = [write for write in writes if namespace in write and not write.startswith("PATCH")]
    assert replaced == [f"PUT {CONFIG_MAPS.path('marker', namespace)}"]
    assert await written_by_agent() == before


@both_strategies
async def test_changes_by_admission_are_not_drift(
    running_hub, new_member, cluster, namespace, name, strategy
):
    """The server's own admission adds a token volume and tolerations to the pod, and limits to its container."""
    member = await new_member(leader_election=False).join()
    limits = Resource("", "v1", "limitranges", "LimitRange", Document)
    spec = {"limits": [{"type": "Container", "default": {"memory": "64Mi"}}]}
    await cluster.create(limits, limits.body("defaults", namespace, spec=spec))
    spec = {
        "containers": [{"name": "app", "image": "app:1"}],
        "tolerations": [{"key": "a", "operator": "Exists"}],
    }
    configs = [config(PODS, updateStrategy=strategy)]
    await member.deliver(name, [PODS.body("x", namespace, spec=spec)], manifestConfigs=configs)
    live = await read(cluster, PODS, "x", namespace)
    assert len(live["spec"]["tolerations"]) == 3
    await member.stop()
    await member.start()
    await member.deliver(
        name, [PODS.body("x", namespace, spec=spec), config_map("m", namespace)], manifestConfigs=configs
    )
    after = await read(cluster, PODS, "x", namespace)
    assert after["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"]


async def test_a_change_that_a_pod_rejects_is_not_reported_as_applied(member, namespace, name):
    def pod(*command):
        return PODS.body(
            "x", namespace, spec={"containers": [{"name": "app", "image": "app:1", "command": command}]}
        )

    await member.deliver(name, [pod("one")])
    await member.send(name, [pod("two")])
    assert "spec cannot be changed" in message(await member.work_reaches(name, "Applied", "False"))


@both_strategies
async def test_values_that_a_controller_filled_in_survive_edits_and_repairs(
    member, cluster, namespace, name, strategy
):
    crd, _ = custom_kind()
    service = {"service": {"name": "hook", "namespace": namespace}, "caBundle": "Cg=="}
    webhook = {"clientConfig": service, "conversionReviewVersions": ["v1"]}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    bundle = base64.b64encode(cluster.transport.connection.ca).decode()
    configs = [config(resource, updateStrategy=strategy) for resource in (SECRETS, CRDS)]

    def manifests(version):
        metadata = {"labels": {"version": version}}
        return [
            crd | {"metadata": crd["metadata"] | metadata},
            SECRETS.body("empty", namespace, metadata),
            SECRETS.body("blank", namespace, metadata, data={"token": ""}),
        ]

    await member.deliver(name, manifests("1"), manifestConfigs=configs)
    filled = {"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}
    await cluster.patch(CRDS, crd["metadata"]["name"], "", filled, fieldManager="injector")
    for secret in ("empty", "blank"):
        await cluster.patch(
            SECRETS, secret, namespace, {"data": {"token": "c2VjcmV0"}}, fieldManager="filler"
        )
    await member.deliver(name, manifests("2"), manifestConfigs=configs)
    objects = [
        (CRDS, crd["metadata"]["name"], ""),
        (SECRETS, "empty", namespace),
        (SECRETS, "blank", namespace),
    ]
    for address in objects:
        await cluster.patch(*address, {"metadata": {"labels": {"version": "drifted"}}})

    async def repaired():
        return {(await cluster.get(*address)).metadata.labels["version"] for address in objects} == {"2"}

    await eventually(repaired)
    assert (await read(cluster, *objects[0]))["spec"]["conversion"]["webhook"]["clientConfig"][
        "caBundle"
    ] == bundle
    assert [(await read(cluster, *address))["data"] for address in objects[1:]] == [{"token": "c2VjcmV0"}] * 2


@pytest.mark.parametrize("how", ["strategy", "annotation"])
async def test_a_create_only_object_is_never_changed_but_is_recreated(member, cluster, namespace, name, how):
    configs = [config(CONFIG_MAPS, updateStrategy={"type": "CreateOnly"})] if how == "strategy" else []
    metadata = {"annotations": {CREATE_ONLY: "true"}} if how == "annotation" else {}
    for value in "12":
        await member.deliver(
            name, [CONFIG_MAPS.body("a", namespace, metadata, data={"v": value})], manifestConfigs=configs
        )
    live = await cluster.get(CONFIG_MAPS, "a", namespace)
    assert live.json()["data"] == {"v": "1"}
    await cluster.delete(CONFIG_MAPS, live)
    assert (await eventually(lambda: read(cluster, CONFIG_MAPS, "a", namespace)))["data"] == {"v": "2"}


async def test_a_read_only_object_is_watched_and_never_written(member, cluster, namespace, name):
    configs = [config(CONFIG_MAPS, updateStrategy={"type": "ReadOnly"})]
    await member.deliver(name, [config_map("a", namespace)], manifestConfigs=configs)
    await member.work_reaches(name, "Available", "False")
    made = await cluster.create(CONFIG_MAPS, config_map("a", namespace, theirs="1"))
    await member.work_reaches(name, "Available")
    await member.withdraw(name)
    assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata == made.metadata


async def test_a_secret_is_replaced_for_a_new_type_only_if_the_new_one_is_valid(
    member, cluster, namespace, name
):
    await member.deliver(name, [SECRETS.body("s", namespace, stringData={"username": "u"})])
    uid = (await cluster.get(SECRETS, "s", namespace)).metadata.uid
    await member.send(
        name, [SECRETS.body("s", namespace, type="kubernetes.io/tls", stringData={"username": "u"})]
    )
    assert "tls.crt" in message(await member.work_reaches(name, "Applied", "False"))
    assert (await cluster.get(SECRETS, "s", namespace)).metadata.uid == uid
    basic = SECRETS.body("s", namespace, type="kubernetes.io/basic-auth", stringData={"username": "u"})
    await member.deliver(name, [basic])
    assert (await read(cluster, SECRETS, "s", namespace))["type"] == "kubernetes.io/basic-auth"


async def test_a_work_with_the_longest_name_is_applied(member, namespace):
    name = unique("w").ljust(253, "x")
    assert states(await member.deliver(name, [config_map("a", namespace)]), "Available") == ["True"]
    await member.withdraw(name)
