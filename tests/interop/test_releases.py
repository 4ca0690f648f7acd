"""Releases through OCM's agent, which judges health only by the rules that a release writes."""

import pytest

from benchmarks.programs import Muster
from muster.api.builtin import CRDS, NAMESPACES
from muster.api.kept import DELETE_DATA, KEPT
from muster.api.meta import Document
from muster.api.release import RELEASES
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import WORKS
from tests.hub.releases.shipping import CLAIMS, App, claim, refusal
from tests.interop.fleet import replica_set, running
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    config_map,
    custom_kind,
    deployment,
    job,
    read,
    work,
)
from tests.support.waiting import eventually, gone, unique


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("ocm-releases"), ocm, Muster(), ocm, ["east"]) as fleet:
        yield fleet


@pytest.fixture
def app(fleet, hub, tmp_path):
    return App(hub, fleet.hub.kubeconfig, tmp_path, targets=["--clusters", "east"])


async def test_its_reports_gate_a_release_and_roll_it_back(app, cluster, namespace):
    """The cluster has no nodes, so only a Deployment of no replicas becomes healthy."""
    other = deployment("other", namespace, replicas=0)
    await app.apply([deployment("web", namespace, replicas=0), other], "--wait-healthy")
    await app.apply([deployment("web", namespace, replicas=1), other])
    await app.says("Progressing", f"Deployment {namespace}/web: 0 of 1 replicas available")

    stuck = deployment("web", namespace, "app:2", replicas=1, progressDeadlineSeconds=1)
    cause = await refusal(app.apply([stuck, other], "--wait-healthy"))
    assert f"east: Deployment {namespace}/web: the rollout passed its progress deadline" in cause
    assert "Rolled back to revision 1" in cause
    assert (await read(cluster, DEPLOYMENTS, "web", namespace))["spec"]["replicas"] == 0


async def test_it_can_run_the_rules_for_every_kind(app, namespace):
    (crd, widgets), pod = custom_kind(), deployment("x", namespace)["spec"]
    storage = claim("x", namespace)["spec"]
    specs = {
        ("apps/v1", "StatefulSet"): pod,
        ("apps/v1", "DaemonSet"): pod,
        ("v1", "Pod"): pod["template"]["spec"],
        ("v1", "PersistentVolumeClaim"): storage,
        ("apps/v1", "ReplicaSet"): pod | {"replicas": 0},
        ("v1", "Service"): {"type": "LoadBalancer", "ports": [{"port": 80}]},
    }
    manifests = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": kind.lower()}, "spec": spec}
        for (version, kind), spec in specs.items()
    ]
    ready = {"conditions": [{"type": "Ready", "status": "False", "reason": "Warming"}]}
    manifests += [crd, job("once", namespace), widgets.body("w", namespace, status=ready)]
    manifests += [
        manifests[3] | {"metadata": {"name": "lazy"}, "spec": storage | {"storageClassName": "lazy"}},
        job("later", namespace, suspend=True),
        widgets.body("bare", namespace),
        widgets.body("held", namespace, spec={"suspend": True}),
        widgets.body("old", namespace, status={"conditions": [{"type": "Synced", "observedGeneration": 0}]}),
    ]
    await app.apply(manifests, "-n", namespace)

    async def judged():
        found = {
            (entry.resource_meta.kind, said.reason, said.status, said.message)
            for work in (await app.works())["east"]
            for entry in work.status.resource_status.manifests
            for said in entry.conditions
            if said.type == "Progressing"
        }
        assert found == {
            (kind, "ConditionRuleEvaluated", *verdict)
            for kind, *verdict in [
                ("CustomResourceDefinition", "False", "established"),
                ("DaemonSet", "False", "0 of 0 pods available"),
                ("StatefulSet", "True", "0 of 1 replicas available"),
                ("Pod", "True", "not ready"),
                ("PersistentVolumeClaim", "True", "not bound yet"),
                ("Job", "True", "not complete yet"),
                ("Widget", "True", "not ready (Warming)"),
                ("ReplicaSet", "False", "0 of 0 replicas available"),
                ("Service", "True", "its load balancer has no address yet"),
                ("PersistentVolumeClaim", "False", "waiting for its first consumer"),
                ("Job", "False", "suspended"),
                ("Widget", "False", "nothing to judge"),
                ("Widget", "False", "suspended"),
                ("Widget", "True", "the latest change has not been observed yet"),
            ]
        }
        return True

    await eventually(judged)


async def test_objects_keep_their_uids_as_they_move_between_its_works(app, fleet, cluster, namespace):
    def edition(kilobytes):
        return [config_map(f"m{index}", namespace, a="x" * kilobytes * 1000) for index in range(3)]

    async def uids():
        return [(await cluster.get(CONFIG_MAPS, f"m{index}", namespace)).metadata.uid for index in range(3)]

    await app.apply(edition(1))
    before = await uids()
    fleet.agents["east"].kill()
    for kilobytes in 150, 300:
        await app.apply(edition(kilobytes), "--no-wait")
        await app.says("Progressing", "is moving to another work")
    fleet.agents["east"].start()
    await app.says("Healthy")
    assert (len((await app.works())["east"]), await uids()) == (3, before)
    assert len((await read(cluster, CONFIG_MAPS, "m2", namespace))["data"]["a"]) == 300_000


async def test_it_deletes_custom_resources_only_by_name_and_first_and_no_namespace_or_crd(app, cluster):
    (crd, widgets), namespace = custom_kind(), unique("ns")
    held = widgets.body("held", namespace, {"finalizers": ["example.com/cleanup"]})
    await app.apply([NAMESPACES.body(namespace), crd, deployment("operator", namespace, replicas=0), held])
    await app.run("delete", "--delete-data", "--no-wait")

    async def is_going():
        return (await cluster.get(widgets, "held", namespace)).deleting

    await eventually(is_going)
    await app.says("Deleting", f"Widget {namespace}/held")
    assert not (await cluster.get(DEPLOYMENTS, "operator", namespace)).deleting
    await cluster.patch(widgets, "held", namespace, {"metadata": {"finalizers": []}})
    await gone(cluster, DEPLOYMENTS, "operator", namespace)
    await gone(app.hub, RELEASES, app.name, app.namespace)
    assert f"Namespace {namespace}" in await app.run("prune", "--delete-data")
    assert not (await cluster.get(NAMESPACES, namespace)).deleting
    assert not (await cluster.get(CRDS, crd["metadata"]["name"])).deleting

    assert "Pruned 2 objects" in await app.run("prune", "--everything")
    assert not await cluster.find(NAMESPACES, namespace)
    assert not await cluster.find(CRDS, crd["metadata"]["name"])


async def claims(cluster, namespace):
    return {found.name: found.metadata.uid for found in await cluster.list(CLAIMS, namespace)}


@pytest.mark.parametrize("how", [[], ["--direct"]])
async def test_a_claim_survives_a_drop_and_a_delete_and_goes_by_name(app, hub, cluster, namespace, how):
    crd, widgets = custom_kind()
    await cluster.create(CRDS, crd)
    await eventually(lambda: cluster.create(widgets, widgets.body("probe", namespace)))
    staying = [claim("last", namespace), widgets.body("absent", namespace), config_map("plain", namespace)]
    await app.apply([claim("dropped", namespace), *staying], *how)
    before = await claims(cluster, namespace)
    await app.apply(staying, *how)
    assert f"{namespace}/dropped" in await app.run("prune")
    printed = await app.run("delete")
    for name in "dropped", "last":
        assert f"PersistentVolumeClaim {namespace}/{name}" in printed
    assert not await cluster.find(CONFIG_MAPS, "plain", namespace)
    assert "Pruned 0 objects" in await app.run("prune")
    assert await claims(cluster, namespace) == before

    # One is in use again under another name, and one has been deleted by hand.
    other = App(hub, app.kubeconfig, app.folder, targets=["--clusters", "east"])
    await other.apply([claim("last", namespace)], *how)
    await cluster.delete(widgets, await cluster.get(widgets, "absent", namespace))
    version = await cluster.version(widgets, namespace)
    await app.run("prune", "--delete-data")
    assert await claims(cluster, namespace) == {"last": before["last"]}
    assert await events_since(cluster, widgets, namespace, version) == b""
    assert not await hub.find(KEPT, f"{app.name}.unchecked", "east")
    assert not await hub.find(WORKS, f"{app.name}.unchecked.prune", "east")

    await other.run("delete", "--delete-data")
    assert await claims(cluster, namespace) == {}


def events_since(cluster, resource, namespace, version):
    params = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 1}
    return cluster.request("GET", resource.path(None, namespace), params=params)


async def test_a_plain_works_data_stays_until_it_is_asked_for(app, hub, cluster, namespace):
    def send(*names, **annotations):
        body = work(
            app.name, "east", [*(claim(name, namespace) for name in names), config_map("plain", namespace)]
        )
        body["metadata"]["annotations"] = annotations
        return hub.apply(WORKS, body)

    async def guarded(*names):
        owners = [
            len((await cluster.get(CLAIMS, name, namespace)).metadata.owner_references) for name in names
        ]
        return owners == [2] * len(names)

    async def listed(*names):
        return {x.name for x in (await hub.get(KEPT, f"{app.name}.unchecked", "east")).spec.objects} == set(
            names
        )

    await send("dropped", "last")
    await eventually(lambda: guarded("dropped", "last"))
    before = await claims(cluster, namespace)
    sent = await send("last")
    await eventually(lambda: listed("dropped"))
    await hub.delete(WORKS, sent)
    await eventually(lambda: listed("dropped", "last"))
    await gone(hub, WORKS, f"{app.name}.guard", "east")
    assert await claims(cluster, namespace) == before
    assert not await cluster.find(CONFIG_MAPS, "plain", namespace)

    await send("last")
    await eventually(lambda: listed("dropped"))
    await eventually(lambda: guarded("last"))
    sent = await send("last", **{DELETE_DATA: "true"})

    async def has_consent():
        return (
            DELETE_DATA.encode() in (await hub.get(WORKS.seen_as(Document), f"{app.name}.guard", "east")).text
        )

    await eventually(has_consent)
    await hub.delete(WORKS, sent)
    await gone(cluster, CLAIMS, "last", namespace)
    await app.run("prune", "--delete-data")
    assert await claims(cluster, namespace) == {}


async def test_a_replica_sets_data_stays(hub, cluster, namespace):
    made = await replica_set(hub, [claim("data", namespace)], {"type": "All"})

    async def guarded():
        return len((await cluster.get(CLAIMS, "data", namespace)).metadata.owner_references) == 2

    await eventually(guarded)
    await hub.delete(REPLICA_SETS, made)

    async def is_let_go():
        found = await cluster.get(CLAIMS, "data", namespace)
        return not found.metadata.owner_references and not found.deleting

    await eventually(is_let_go)
