"""Secrets between a real hub and a real agent: sealed in every work of the hub's, whatever becomes of the key."""

import asyncio
import base64
import zlib

import pytest

from muster.agent.sealing_keys import ROTATION_SECONDS
from muster.api import builtin
from muster.api.cluster import CLUSTERS, SEALING_KEY_CLAIM
from muster.api.hook_run import HOOK_RUNS
from muster.api.klusterlet import SEALING_SECRET
from muster.api.meta import Document
from muster.api.release import RELEASES
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import WORKS
from muster.kube.patch import JSON_PATCH
from muster.works.sealing import SEALED_TO, key_id_of
from tests.charts.test_hooks import hook, pod
from tests.hub.placement.sites import PlacementSite
from tests.support.git import run
from tests.support.objects import SECRETS
from tests.support.waiting import eventually

PASSWORD = "correct-horse-battery"


def secret(name, namespace, password=PASSWORD):
    return SECRETS.body(name, namespace, stringData={"password": password})


async def delivered(cluster, name, namespace, password=PASSWORD):
    async def check():
        found = await cluster.get(builtin.SECRETS, name, namespace)
        return found.data["password"] == password.encode() and found.metadata.uid

    return await eventually(check)


async def sealed_anew(hub, member, old_key, count):
    async def check():
        key, works = key_id_of(await hub.get(CLUSTERS, member.name)), await hub.list(WORKS, member.name)
        assert key != old_key
        assert [work.metadata.annotations.get(SEALED_TO) for work in works] == [key] * count
        return key, works

    key, works = await eventually(check)
    for work in works:
        await member.work_reaches(work.name)
    return key


@pytest.mark.parametrize("hub_groups", [()], ids=["all"])
async def test_releases_replica_sets_and_add_ons_are_sealed_and_follow_the_key(
    member, new_app, addon, hub, hub_namespace, cluster, namespace
):
    app = new_app(targets=["--clusters", member.name])
    await app.apply([secret("release", namespace)], "--wait-healthy")
    await addon.template(secret("addon", namespace))
    await addon.define()
    await addon.enable(member.name)
    site = PlacementSite(hub, hub_namespace)
    await site.bind("global")
    selector = {"celSelector": {"celExpressions": [f'managedCluster.metadata.name == "{member.name}"']}}
    placement = await site.place(predicates=[{"requiredClusterSelector": selector}])
    template = {"workload": {"manifests": [secret("replicas", namespace)]}}
    spec = {"placementRefs": [{"name": placement.name}], "manifestWorkTemplate": template}
    replicas = await hub.create(REPLICA_SETS, REPLICA_SETS.body("replicas", hub_namespace, spec=spec))
    names = "release", "addon", "replicas"
    uids = [await delivered(cluster, name, namespace) for name in names]

    for kind in WORKS, RELEASES, builtin.EVENTS:
        for found in await hub.list(kind.seen_as(Document)):
            assert PASSWORD.encode() not in found.text
            assert base64.b64encode(PASSWORD.encode()) not in found.text
    assert "(sealed)" not in await app.diff([secret("release", namespace)])

    # A key that is 30 days old is replaced.
    place, first = (SEALING_SECRET, member.settings.namespace), await sealed_anew(hub, member, None, 3)
    ((name, key),) = (await cluster.get(builtin.SECRETS, *place)).data.items()
    aged = f"created-{int(name.removeprefix('created-')) - ROTATION_SECONDS}"
    await cluster.patch(builtin.SECRETS, *place, {"data": {name: None, aged: key}})
    second = await sealed_anew(hub, member, first, 3)

    # So is one that is lost, as when a cluster joins again.
    await member.stop()
    await cluster.delete(builtin.SECRETS, await cluster.get(builtin.SECRETS, *place))
    await member.start()
    await sealed_anew(hub, member, second, 3)
    assert [await delivered(cluster, name, namespace) for name in names] == uids
    assert len((await app.says("Healthy")).history) == 1

    await app.apply([secret("release", namespace, "changed-password")])
    await delivered(cluster, "release", namespace, "changed-password")
    await app.run("rollback")
    await delivered(cluster, "release", namespace)
    await hub.delete(REPLICA_SETS, replicas)
    await site.clean_up()


async def test_two_releases_share_an_equal_secret_and_no_other(member, new_app, namespace):
    first, second, third = (new_app(targets=["--clusters", member.name]) for _ in range(3))
    await first.apply([secret("shared", namespace)])
    await second.apply([secret("shared", namespace)])
    await third.apply([secret("shared", namespace, "another-password")], "--no-wait")
    await third.says("Failed", "already managed by")


async def test_hooks_are_sealed_too(member, new_app, hub, cluster, namespace):
    hooks = [
        hook(manifest, "pre-install") for manifest in (secret("a", namespace), pod("b", namespace, "hang"))
    ]
    app = new_app(targets=["--clusters", member.name])
    await app.apply([secret("app", namespace), *hooks], "--no-wait")
    await delivered(cluster, "a", namespace)
    (run,) = await hub.list(HOOK_RUNS, member.name)
    assert run.spec.sealed_to == key_id_of(await hub.get(CLUSTERS, member.name))
    assert not run.spec.content.startswith(zlib.compress(b"")[:2])


async def test_an_agent_without_a_key_gets_plain_works(member, new_app, hub, namespace):
    app = new_app(targets=["--clusters", member.name])
    await app.apply([secret("app", namespace)], "--wait-healthy")
    await member.stop()
    claims = [
        x for x in (await hub.get(CLUSTERS, member.name)).status.cluster_claims if x.name != SEALING_KEY_CLAIM
    ]
    await hub.patch(CLUSTERS, member.name, "", {"status": {"clusterClaims": claims}}, "status")

    async def is_plain():
        return PASSWORD.encode() in (await hub.get(WORKS.seen_as(Document), app.name, member.name)).text

    await eventually(is_plain)


async def test_direct_works_are_sealed(member, new_app, hub, cluster, namespace):
    app = new_app(targets=["--clusters", member.name])
    for _ in range(2):
        await app.apply([secret("app", namespace)], "--direct")
    await delivered(cluster, "app", namespace)
    work = await hub.get(WORKS.seen_as(Document), app.name, member.name)
    assert (PASSWORD.encode() in work.text, work.metadata.generation) == (False, 1)


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
async def test_a_release_does_not_keep_the_secrets_that_are_written_in_it(
    member, new_app, hub, cluster, namespace, kubectl_path, how
):
    app = new_app()

    async def apply(password):
        patch = {"target": {"kind": "Secret", "name": "b"}, "merge": {"stringData": {"password": password}}}
        manifests = [secret("a", namespace, password), secret("b", namespace, "unpatched")]
        spec = {"manifests": manifests, "patches": [patch], "targets": {"clusters": [member.name]}}
        file = app.file([RELEASES.body(app.name, app.namespace, spec=spec)])
        await asyncio.to_thread(run, kubectl_path, "--kubeconfig", app.kubeconfig, "apply", how, "-f", file)
        for name in "ab":
            await delivered(cluster, name, namespace, password)
        status = await app.says("Healthy")
        assert (
            password.encode() not in (await hub.get(RELEASES.seen_as(Document), app.name, app.namespace)).text
        )
        return status.revision

    assert [await apply(x) for x in (PASSWORD, PASSWORD, "another-password")] == [1, 1, 2]
    rename = [{"op": "replace", "path": "/spec/manifests/0/metadata/name", "value": "c"}]
    await hub.request("PATCH", RELEASES.path(app.name, app.namespace), rename, content_type=JSON_PATCH)
    await app.says("Blocked", "write it whole")
