"""What ordinary edits of a release do to the objects on a real cluster. On OCM, several of these destroy data."""

import base64

import pytest

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Document, Resource
from muster.api.release import HEALTH
from muster.api.work import WORKS
from muster.hub.releases import planner
from muster.works import stored_content
from muster.works.orphaning import HELM_POLICY
from tests.hub.releases.shipping import refusal
from tests.support.objects import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    JOBS,
    SECRETS,
    config_map,
    custom_kind,
    deployment,
    job,
    read,
)
from tests.support.waiting import eventually, gone, unique
from tests.support.webhooks import dead_webhook, until_guarded

SERVICES = Resource("", "v1", "services", "Service", Document)


@pytest.fixture
def app(member, new_app):
    return new_app(targets=["--clusters", member.name])


async def uids(cluster, resource, namespace):
    found = await cluster.list(resource, namespace)
    return {obj.name: obj.metadata.uid for obj in found if obj.name != "kube-root-ca.crt"}


@pytest.mark.parametrize("inline_bytes", [0, 100_000], ids=["stored", "plain"])
async def test_objects_survive_moves_between_works_even_with_the_agent_down(
    app, member, cluster, namespace, monkeypatch, inline_bytes
):
    monkeypatch.setattr(stored_content, "STORED_PART_BYTES", 4000)
    monkeypatch.setattr(stored_content, "INLINE_BYTES", inline_bytes)
    crd, widgets = custom_kind()

    def edition(size, padding=0):
        padded = crd | {"metadata": crd["metadata"] | {"annotations": {"padding": "x" * padding}}}
        return [padded, *(config_map(f"m{index}", namespace, a="x" * size) for index in range(6))]

    async def homes():
        works = (await app.works())[member.name]
        return [x.name for x in works for raw in x.spec.workload.manifests if b'"m5"' in bytes(raw)]

    await app.apply(edition(10))
    theirs = await eventually(lambda: cluster.create(widgets, widgets.body("theirs", namespace)))
    before = await uids(cluster, CONFIG_MAPS, namespace)
    await member.stop()
    for manifests in edition(900), edition(1500, padding=3000):
        await app.apply(manifests, "--no-wait")
        await app.says("Progressing", "is moving to another work")
    first, *later = await homes()
    assert (first, bool(later)) == (app.name, True)

    await member.start()
    await app.says("Healthy")
    assert len(await homes()) == 1
    assert await uids(cluster, CONFIG_MAPS, namespace) == before
    assert len((await read(cluster, CONFIG_MAPS, "m5", namespace))["data"]["a"]) == 1500
    assert await uids(cluster, widgets, namespace) == {"theirs": theirs.metadata.uid}


async def test_deletion_spares_what_was_adopted_and_what_holds_others_objects(app, cluster, namespace):
    (used, widgets), (unused, _), shared, own = custom_kind(), custom_kind(), unique("ns"), unique("ns")
    await cluster.create(CONFIG_MAPS, config_map("adopted", namespace))
    precious = CONFIG_MAPS.body("precious", namespace, {"annotations": {HELM_POLICY: "keep"}})
    manifests = [*map(NAMESPACES.body, (namespace, shared, own)), used, unused, precious]
    await app.apply([*manifests, config_map("adopted", namespace), config_map("ours", shared)])
    await cluster.create(CONFIG_MAPS, config_map("theirs", shared))
    await eventually(lambda: cluster.create(widgets, widgets.body("theirs", namespace)))

    await app.run("delete")
    assert not await cluster.find(CRDS, unused["metadata"]["name"])
    assert not await cluster.find(NAMESPACES, own)
    assert (await uids(cluster, CONFIG_MAPS, namespace)).keys() == {"adopted", "precious"}
    assert (await uids(cluster, CONFIG_MAPS, shared)).keys() == {"theirs"}
    assert (await uids(cluster, widgets, namespace)).keys() == {"theirs"}
    assert not (await cluster.get(NAMESPACES, shared)).metadata.owner_references


@pytest.mark.parametrize(("flag", "left"), [("--everything", set()), ("--keep-objects", {"adopted", "ours"})])
async def test_deletion_can_be_told_otherwise(app, hub, cluster, namespace, flag, left):
    await cluster.create(CONFIG_MAPS, config_map("adopted", namespace))
    await app.apply([config_map("adopted", namespace), config_map("ours", namespace)])
    await app.run("delete", flag)
    assert (await uids(cluster, CONFIG_MAPS, namespace)).keys() == left
    assert not await hub.list(SECRETS, "muster", labels=f"fleet.muster.dev/release={app.name}")


async def test_a_second_release_cannot_overwrite_an_object(app, new_app, member, cluster, namespace):
    def service(port):
        return SERVICES.body("web", namespace, spec={"ports": [{"port": port}]})

    second = new_app(targets=["--clusters", member.name])
    await app.apply([service(80)])
    cause = await refusal(second.apply([service(81)]))
    assert f"{member.name}: Service {namespace}/web is already managed by release {app.name}" in cause
    assert (await read(cluster, SERVICES, "web", namespace))["spec"]["ports"][0]["port"] == 80
    await second.apply([service(80)])
    await app.run("delete")
    assert await cluster.find(SERVICES, "web", namespace)


async def test_an_immutable_field_is_named_and_replacement_is_asked_for(app, member, cluster, namespace):
    async def image():
        live = await read(cluster, JOBS, "once", namespace)
        return live["spec"]["template"]["spec"]["containers"][0]["image"]

    def migration(image):
        """With no node to run on it would never be healthy, and so never a revision to return to."""
        body = job("once", namespace, image)
        return [body | {"metadata": body["metadata"] | {"annotations": {HEALTH: "ignore"}}}]

    await app.apply(migration("app:1"), "--wait-healthy")
    before = await uids(cluster, JOBS, namespace)
    cause = await refusal(app.apply(migration("app:2")))
    assert f"Job {namespace}/once: spec.template cannot be changed" in cause
    assert "--replace" in cause
    assert len(cause) < 300
    assert await uids(cluster, JOBS, namespace) == before

    await app.apply(migration("app:2"), "--replace", "--wait-healthy")
    assert await image() == "app:2"
    assert "spec.template cannot be changed" in await refusal(app.run("rollback"))
    assert await image() == "app:2"

    await member.stop()  # However late it is, the failure before is not taken for this attempt's.
    assert "back to revision 1" in await app.run("rollback", "--replace", "--no-wait")
    await app.says("Progressing", "its agent has not reported on this version")
    await member.start()
    await app.says("Healthy")
    assert await image() == "app:1"


async def test_custom_resources_go_before_their_controller_and_what_blocks_is_named(
    app, member, cluster, namespace
):
    crd, widgets = custom_kind()
    held = widgets.body("held", namespace, {"finalizers": ["example.com/cleanup"]})
    await app.apply([crd, deployment("operator", namespace, replicas=0), held])
    assert len((await app.works())[member.name]) == 2

    await app.run("delete", "--no-wait")
    status = await app.says("Deleting", "waiting for the finalizers example.com/cleanup")
    assert f"{namespace}/held" in status.message
    await member.catch_up()
    assert not (await cluster.get(DEPLOYMENTS, "operator", namespace)).deleting

    await cluster.patch(widgets, "held", namespace, {"metadata": {"finalizers": []}})
    await gone(cluster, DEPLOYMENTS, "operator", namespace)
    await gone(cluster, CRDS, crd["metadata"]["name"])


async def test_a_webhook_that_is_not_ready_is_waited_for_until_the_deadline(
    app, member, cluster, namespace, clock
):
    crd, widgets = custom_kind()
    operator = [crd, dead_webhook(widgets, namespace)]
    await app.apply(operator, "--wait-healthy")
    await until_guarded(cluster, widgets, widgets.body("probe", namespace))
    await app.apply([*operator, widgets.body("own", namespace)], "--no-wait")
    await app.says("Progressing", f"waiting to apply Widget {namespace}/own")
    await member.catch_up()
    assert (await app.says("Progressing", "failed calling webhook")).target_revision == 2

    await app.apply([*operator, widgets.body("own", namespace)], "--deadline", "1s", "--no-wait")
    clock.advance(planner.GRACE_SECONDS)
    await app.says("RolledBack", f"not healthy after 1s: waiting to apply Widget {namespace}/own")
    await app.run("delete")


async def test_secrets_are_masked_unless_asked_for(app, member, namespace):
    def secret(word):
        return SECRETS.body("login", namespace, data={"word": base64.b64encode(word.encode()).decode()})

    old, new = (secret(word)["data"]["word"] for word in ("swordfish", "marlinspike"))
    await app.apply([secret("swordfish")])
    works = ["works", app.name, "--cluster", member.name]
    shown = [
        await app.muster("get", *works, "-o", "yaml"),
        await app.muster("get", *works, "-o", "json"),
        await app.muster("get", "releases", app.name, "-o", "yaml"),
        await app.muster("describe", *works),
        await app.diff([secret("marlinspike")]),
    ]
    assert [text for text in shown if old in text or new in text] == []
    assert "word: (hidden)" in shown[0]
    assert "data.word: changed (hidden)" in shown[-1]
    assert old not in await app.muster("get", *works, "-o", "yaml", "--show-secrets")  # It is sealed.
    assert old in await app.run("render", "--cluster", member.name, "--show-secrets")
    assert f'"{old}" -> "{new}"' in await app.diff([secret("marlinspike")], "--show-secrets")


async def test_works_that_were_written_directly_are_adopted(app, hub, member, cluster, namespace):
    manifests = [config_map("kept", namespace), config_map("dropped", namespace)]
    await app.apply(manifests, "--direct")
    work, before = await hub.get(WORKS, app.name, member.name), await uids(cluster, CONFIG_MAPS, namespace)
    assert "No change" in await app.diff(manifests)
    await app.apply(manifests[:1])
    await app.says("Healthy")
    assert [work.metadata.uid for work in (await app.works())[member.name]] == [work.metadata.uid]
    assert await uids(cluster, CONFIG_MAPS, namespace) == {"kept": before["kept"]}
    assert "would undo --direct" in await refusal(app.apply(manifests, "--direct"))


async def test_health_gates_need_no_rules(app, cluster, namespace):
    """The cluster has no nodes, so only a Deployment of no replicas becomes healthy."""
    await app.apply([deployment("web", namespace, replicas=0)], "--wait-healthy")
    stuck = deployment("web", namespace, "app:2", replicas=1, progressDeadlineSeconds=1)
    cause = await refusal(app.apply([stuck], "--wait-healthy"))
    assert f"Deployment {namespace}/web: the rollout passed its progress deadline" in cause
    assert "Rolled back to revision 1" in cause
    assert (await read(cluster, DEPLOYMENTS, "web", namespace))["spec"]["replicas"] == 0
