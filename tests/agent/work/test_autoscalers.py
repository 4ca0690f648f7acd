"""An autoscaler's count stands, and a person's does not."""

import pytest

from muster.agent.work.autoscalers import HPAS, SCALED_OBJECTS
from muster.api.builtin import CRDS
from muster.kube.client import Client
from tests.agent.work.applying import AS_RELEASE
from tests.support.objects import DEPLOYMENTS, custom_kind, deployment, read
from tests.support.waiting import eventually

both_strategies = pytest.mark.parametrize("annotations", [{}, AS_RELEASE], ids=["update", "apply"])


def hpa(namespace, least=1, target="web"):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}
    return HPAS.body(
        "scaler", namespace, spec={"minReplicas": least, "maxReplicas": 9, "scaleTargetRef": reference}
    )


def scale(cluster, namespace, count, manager):
    return cluster.patch(
        DEPLOYMENTS, "web", namespace, {"spec": {"replicas": count}}, "scale", fieldManager=manager
    )


@both_strategies
@pytest.mark.slow
async def test_the_count_stands_at_a_new_revision_and_returns_when_the_autoscaler_goes(
    member, cluster, namespace, name, annotations
):
    async def has_replicas(count):
        return (await read(cluster, DEPLOYMENTS, "web", namespace))["spec"]["replicas"] == count

    await member.deliver(name, [deployment("web", namespace, replicas=1)], annotations)
    autoscaler = await cluster.create(HPAS, hpa(namespace, least=3))
    await eventually(lambda: has_replicas(3))
    await member.deliver(name, [deployment("web", namespace, "app:2", replicas=2)], annotations)
    assert await has_replicas(3)
    await cluster.delete(HPAS, autoscaler)
    await eventually(lambda: has_replicas(2))


@both_strategies
@pytest.mark.parametrize("where", ["cluster", "same work"])
async def test_a_manifest_can_stop_naming_replicas(applying, cluster, namespace, annotations, where):
    await applying.apply(deployment("web", namespace, replicas=4), annotations=annotations)
    if where == "cluster":
        await cluster.create(HPAS, hpa(namespace))
    others = [] if where == "cluster" else [hpa(namespace)]
    for image in "app:2", "app:3":
        live = await applying.apply(deployment("web", namespace, image), *others, annotations=annotations)
        assert live["spec"]["replicas"] == 4
        applying.restart()


@pytest.mark.parametrize(
    ("manager", "count", "expected"),
    [("kubectl", 5, 2), ("kube-controller-manager", 5, 2), ("kubectl", 0, 2), ("custom-scaler", 5, 5)],
)
async def test_only_a_controller_may_scale(applying, cluster, namespace, manager, count, expected):
    await cluster.create(HPAS, hpa(namespace, target="another"))
    await applying.apply(deployment("web", namespace, replicas=2))
    await scale(cluster, namespace, count, manager)
    assert (await applying.apply(deployment("web", namespace, replicas=2)))["spec"]["replicas"] == expected
    assert applying.state.note == (f"spec.replicas is left to {manager}" if expected == count else "")


async def test_keda_may_scale_to_zero(applying, cluster, namespace):
    names = {"plural": SCALED_OBJECTS.plural, "kind": SCALED_OBJECTS.kind}
    spec = custom_kind((SCALED_OBJECTS.version,))[0]["spec"] | {"group": SCALED_OBJECTS.group, "names": names}
    crd = await cluster.create(CRDS, CRDS.body(SCALED_OBJECTS.full_name, spec=spec))
    scaled = SCALED_OBJECTS.body("queue", namespace, spec={"scaleTargetRef": {"name": "web"}})
    await eventually(lambda: cluster.create(SCALED_OBJECTS, scaled))
    await applying.apply(deployment("web", namespace, replicas=2))
    await scale(cluster, namespace, 0, "keda")
    assert (await applying.apply(deployment("web", namespace, replicas=2)))["spec"]["replicas"] == 0
    assert applying.state.note == "spec.replicas is left to ScaledObject queue"
    await cluster.delete(CRDS, crd)


async def test_the_manifest_switches_an_autoscaled_workload_off_and_on(applying, cluster, namespace):
    await cluster.create(HPAS, hpa(namespace))
    for count in 2, 0, 3:
        assert (await applying.apply(deployment("web", namespace, replicas=count)))["spec"][
            "replicas"
        ] == count


async def test_a_write_that_keeps_the_count_looks_for_no_autoscaler(
    member, cluster, namespace, name, monkeypatch
):
    listed, real_list = [], Client.list

    def recording_list(client, resource, *arguments, **options):
        listed.append(resource)
        return real_list(client, resource, *arguments, **options)

    monkeypatch.setattr(Client, "list", recording_list)
    for image in "app:1", "app:2":
        manifests = [deployment("web", namespace, image, replicas=2), deployment("other", namespace, image)]
        await member.deliver(name, manifests, AS_RELEASE)
    assert HPAS not in listed
    await member.deliver(name, [deployment("web", namespace, replicas=3)], AS_RELEASE)
    assert HPAS in listed
