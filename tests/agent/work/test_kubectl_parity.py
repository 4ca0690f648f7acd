"""Whatever `kubectl apply` accepts is delivered with the same result, and takeovers leave nothing behind."""

import json

import pytest

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Document, Resource
from muster.kube.errors import ApiError
from muster.sources.tools import installed
from tests.agent.work.applying import content, run
from tests.support.fleet import write_kubeconfig
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    SECRETS,
    SERVER_SIDE_APPLY,
    config,
    config_map,
    custom_kind,
    deployment,
    read,
)
from tests.support.waiting import eventually, unique

SERVICES = Resource("", "v1", "services", "Service", Document)
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet", Document)
RESOURCES = {resource.kind: resource for resource in (CONFIG_MAPS, DEPLOYMENTS, SERVICES, STATEFUL_SETS)}


def web(spec=None, pod=None, kind="Deployment", **container):
    body = deployment("x", "", **(spec or {})) | {"kind": kind}
    body["spec"]["template"]["spec"] |= pod or {}
    body["spec"]["template"]["spec"]["containers"][0] |= container
    return body


def service(*ports, **spec):
    return SERVICES.body("x", spec={"selector": {"app": "x"}, "ports": list(ports) or [{"port": 80}], **spec})


def env(*pairs):
    return [{"name": name, "value": value} for name, value in pairs]


def within(namespace, body):
    return body | {"metadata": body["metadata"] | {"namespace": namespace}}


def containers(obj):
    return obj["spec"]["template"]["spec"]["containers"]


HTTP, TCP = {"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}
FROM_FIELD = [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
TWICE = env(("A", "first"), ("B", "b"), ("A", "last"))

CHANGES = {
    "dropped-variable": (web(env=env(("A", "1"), ("B", "2"))), web(env=env(("A", "1")))),
    "dropped-probe": (web(livenessProbe=HTTP, args=["a"]), web()),
    "dropped-replicas": (web({"replicas": 3}), web()),
    "renamed-container": (web(), web(name="renamed")),
    "container-port": (
        web(ports=[{"name": "http", "containerPort": 80}]),
        web(ports=[{"name": "http", "containerPort": 81}]),
    ),
    "recreate": (web(), web({"strategy": {"type": "Recreate"}})),
    "recreate-with-null": (web(), web({"strategy": {"type": "Recreate", "rollingUpdate": None}})),
    "rolling-again": (web({"strategy": {"type": "Recreate"}}), web({"strategy": {"type": "RollingUpdate"}})),
    "probe-kind": (web(livenessProbe=HTTP), web(livenessProbe=TCP)),
    "volume-kind": (
        web(pod={"volumes": [{"name": "v"}]}),
        web(pod={"volumes": [{"name": "v", "configMap": {"name": "c"}}]}),
    ),
    "value-to-reference": (web(env=env(("A", "1"))), web(env=FROM_FIELD)),
    "reference-to-value": (web(env=FROM_FIELD), web(env=env(("A", "1")))),
    "duplicate-variable": (web(env=TWICE), web(env=TWICE, image="app:2")),
    "duplicate-port": (
        web(ports=[{"containerPort": 80}] * 2),
        web(ports=[{"containerPort": 80}] * 2, image="app:2"),
    ),
    "nulls": (web(args=["a"], resources={"limits": {"cpu": "1"}}), web(args=None, resources=None, env=None)),
    "null-key": (config_map("x", "", a="1", b="2"), config_map("x", "", a="1", b=None)),
    "dropped-label": (
        CONFIG_MAPS.body("x", "", {"labels": {"a": "1"}}, data={"a": "1"}),
        config_map("x", ""),
    ),
    "service-port": (service({"name": "http", "port": 80}), service({"name": "http", "port": 81})),
    "to-cluster-ip": (service(type="LoadBalancer", externalTrafficPolicy="Local"), service(type="ClusterIP")),
    "to-node-port": (service(), service(type="NodePort")),
    "to-external-name": (service(), service(type="ExternalName", externalName="example.com")),
    "no-affinity": (service(sessionAffinity="ClientIP"), service(sessionAffinity="None")),
}


@pytest.fixture(scope="module")
def kubeconfig(as_agent, tmp_path_factory):
    return write_kubeconfig(tmp_path_factory.mktemp("kubectl") / "kubeconfig", as_agent)


@pytest.fixture
def kubectl(kubectl_path, kubeconfig):
    def call(*arguments, body=None):
        flags = [f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent}", *(["-f-"] if body else [])]
        return run(kubectl_path, *arguments, *flags, stdin=body)

    return call


@pytest.mark.parametrize("change", CHANGES)
async def test_a_change_gives_what_kubectl_gives(applying, kubectl, cluster, change):
    before, after = CHANGES[change]
    control, own, taken = [
        (await cluster.create(NAMESPACES, NAMESPACES.body(unique("ns")))).name for _ in range(3)
    ]
    both = {"apiVersion": "v1", "kind": "List", "items": [within(control, before), within(taken, before)]}
    await kubectl("apply", body=both)
    await kubectl("apply", body=within(control, after))
    expected = content(await read(cluster, RESOURCES[after["kind"]], "x", control))

    await applying.apply(within(own, before))
    for namespace in own, taken:
        live = await applying.apply(within(namespace, after))
        assert content(live) == expected
        applying.restart()
        again = await applying.apply(within(namespace, after))
        assert content(again) == expected
        assert again["metadata"].get("generation", 0) - live["metadata"].get("generation", 0) == 0
        applying.restart()


@pytest.mark.parametrize("tool", ["apply", "apply --server-side", "create", "helm"])
async def test_a_takeover_drops_the_old_tools_fields_and_keeps_those_of_others(
    applying, kubectl, kubeconfig, cluster, namespace, tmp_path, tool
):
    first = within(namespace, web(env=env(("KEEP", "1"), ("DEBUG", "1"))))
    if tool == "helm":
        (tmp_path / "templates").mkdir()
        (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: x, version: 1.0.0}")
        (tmp_path / "templates/x.yaml").write_text(json.dumps(first))
        await run(installed("helm"), "install", "x", tmp_path, "-n", namespace, f"--kubeconfig={kubeconfig}")
    else:
        await kubectl(*tool.split(), body=first)
    sidecar = {"spec": {"template": {"spec": {"containers": [{"name": "mesh", "image": "mesh:1"}]}}}}
    await cluster.apply(DEPLOYMENTS, DEPLOYMENTS.body("x", namespace, **sidecar), fieldManager="injector")
    await kubectl("label", "deployment", "x", "-n", namespace, "by=hand")

    adopted = await read(cluster, DEPLOYMENTS, "x", namespace)
    assert (await applying.apply(first))["spec"] == adopted["spec"]
    live = await applying.apply(within(namespace, web(env=env(("KEEP", "1")))))
    assert containers(live)[0]["env"] == env(("KEEP", "1"))
    live = await applying.apply(within(namespace, web(name="renamed")))
    assert sorted(container["name"] for container in containers(live)) == ["mesh", "renamed"]
    assert live["metadata"]["labels"]["by"] == "hand"


async def test_a_takeover_keeps_values_that_the_manifest_only_makes_room_for(applying, kubectl, namespace):
    await kubectl("create", body=SECRETS.body("x", namespace, data={"a": "YQ==", "b": "Yg=="}))
    for data in {}, {"a": ""}, {"a": "", "b": "", "c": ""}:
        live = await applying.apply(SECRETS.body("x", namespace, data=data))
        assert (live["data"]["a"], live["data"]["b"]) == ("YQ==", "Yg==")
    await kubectl("create", body=NAMESPACES.body(name := unique("ns"), "", {"labels": {"mesh": "on"}}))
    assert (await applying.apply(NAMESPACES.body(name)))["metadata"]["labels"]["mesh"] == "on"


async def test_a_partial_manifest_leaves_the_rest_of_the_object(applying, kubectl, namespace):
    await kubectl("create", body=within(namespace, web()))
    live = await applying.apply(DEPLOYMENTS.body("x", namespace, spec={"minReadySeconds": 5}))
    assert (live["spec"]["minReadySeconds"], containers(live)[0]["image"]) == (5, "app:1")
    assert "earlier kubectl or helm" in applying.state.note


async def test_a_plain_work_shares_an_object_and_takes_nothing_over(
    member, kubectl, cluster, namespace, name
):
    await kubectl("apply", body=config_map("x", namespace, theirs="1"))
    configs = [config(CONFIG_MAPS, updateStrategy=SERVER_SIDE_APPLY)]
    await member.deliver(name, [config_map("x", namespace, ours="1")], manifestConfigs=configs)
    assert (await read(cluster, CONFIG_MAPS, "x", namespace))["data"] == {"theirs": "1", "ours": "1"}


def in_container(**fields):
    return {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "app:1", **fields}]}}}}


EDITS = {
    "named-port": (
        service({"name": "http", "port": 80}),
        {"spec": {"ports": [{"name": "http", "port": 8080, "targetPort": 80}]}},
    ),
    "unnamed-port": (service(), {"spec": {"ports": [{"port": 8080}]}}),
    "container-port": (
        web(ports=[{"name": "http", "containerPort": 80}]),
        in_container(ports=[{"name": "http", "containerPort": 81}]),
    ),
    "probe": (web(livenessProbe=HTTP), in_container(livenessProbe=TCP)),
    "reference": (web(env=env(("A", "1"))), in_container(env=FROM_FIELD)),
    "duplicate": (web(env=TWICE), in_container(env=env(("A", "edited")))),
    "strategy": (web({"strategy": {"type": "Recreate"}}), {"spec": {"strategy": {"type": "RollingUpdate"}}}),
    "volume": (
        web(pod={"volumes": [{"name": "v", "emptyDir": {}}]}),
        {"spec": {"template": {"spec": {"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}}}},
    ),
    "service-type": (
        service(type="ClusterIP"),
        {"spec": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.0/8"]}},
    ),
}


@pytest.mark.parametrize("edit", EDITS)
async def test_an_edit_that_conflicts_with_the_manifest_is_repaired(applying, cluster, namespace, edit):
    body, patch = within(namespace, EDITS[edit][0]), EDITS[edit][1]
    original = await applying.apply(body)
    await cluster.patch(RESOURCES[body["kind"]], "x", namespace, patch, fieldManager="kubectl-edit")
    assert content(await applying.apply(body)) == content(original)


@pytest.mark.parametrize("variables", [TWICE, env(("A", "1"))], ids=["added", "removed"])
async def test_a_duplicate_can_come_and_go(applying, namespace, variables):
    await applying.apply(within(namespace, web(env=env(("A", "1")) if variables == TWICE else TWICE)))
    assert containers(await applying.apply(within(namespace, web(env=variables))))[0]["env"] == variables


async def test_a_hot_fix_that_the_manifest_took_up_goes_when_the_manifest_drops_it(
    applying, cluster, namespace
):
    await applying.apply(config_map("x", namespace, a="1"))
    await cluster.patch(
        CONFIG_MAPS, "x", namespace, {"data": {"b": "2", "c": "3"}}, fieldManager="kubectl-edit"
    )
    await applying.apply(config_map("x", namespace, a="1", b="2"))
    assert (await applying.apply(config_map("x", namespace, a="1")))["data"] == {"a": "1", "c": "3"}
    methods = []
    cluster.transport.on_response = lambda method, code: methods.append(method)
    await applying.apply(config_map("x", namespace, a="2"))  # An ordinary write again, and its preview.
    assert [method for method in methods if method != "GET"] == ["PATCH", "PATCH"]


async def test_a_stateful_set_can_change_to_on_delete(applying, namespace):
    await applying.apply(within(namespace, web(kind="StatefulSet")))
    on_delete = web({"updateStrategy": {"type": "OnDelete"}}, kind="StatefulSet")
    assert (await applying.apply(within(namespace, on_delete)))["spec"]["updateStrategy"] == {
        "type": "OnDelete"
    }


async def test_an_invalid_manifest_fails_and_changes_nothing(applying, cluster, namespace):
    before = await applying.apply(within(namespace, web()))
    for mistake, cause in (web({"replicas": -1}, env=TWICE), "spec.replicas"), (web(typo=1), "typo"):
        with pytest.raises(ApiError, match=cause):
            await applying.apply(within(namespace, mistake))
    assert content(await read(cluster, DEPLOYMENTS, "x", namespace)) == content(before)


async def test_a_manager_at_a_removed_version_does_not_block(applying, cluster, namespace):
    crd, old = custom_kind(("v1beta1", "v1"))
    new = Resource(old.group, "v1", old.plural, old.kind, Document)
    await cluster.create(CRDS, crd)
    await eventually(lambda: cluster.create(old, old.body("x", namespace, {"labels": {"by": "other"}})))
    await applying.apply(new.body("x", namespace, spec={"size": 1, "old": 1}))
    await cluster.patch(
        CRDS, crd["metadata"]["name"], "", {"spec": {"versions": crd["spec"]["versions"][1:]}}
    )

    async def plain_apply_fails():
        try:
            await cluster.apply(new, new.body("x", namespace, spec={"size": 2}), dryRun="All")
        except ApiError as error:
            return error.code == 500

    await eventually(plain_apply_fails)
    for size in 2, 3:
        live = await applying.apply(new.body("x", namespace, spec={"size": size}))
        assert (live["spec"], live["metadata"]["labels"]) == ({"size": size}, {"by": "other"})
