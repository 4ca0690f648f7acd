"""Large applications, whose manifests the hub stores once, with real agents."""

import gzip
import json

import pytest

from muster.admin.membership import tokens
from muster.agent.work.saved_works import Copies
from muster.api.builtin import SECRETS
from muster.api.conditions import find
from muster.api.content import PIECES, ContentPieceSpec
from muster.api.klusterlet import SAVED_LABEL
from muster.api.meta import Document, Object
from muster.api.release import RELEASES
from muster.api.work import WORK_SUMMARIES, WORKS
from muster.hub.piece_store import piece_names
from muster.hub.releases import piece_collector
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from muster.local.ports import free_port
from muster.pki.identity import SECRET, stored_identity
from tests.hub.releases.shipping import refusal
from tests.support.objects import CONFIG_MAPS, DEPLOYMENTS, config_map, deployment, read
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually, gone

GROUPS = "registration", "placement", "releases", "addons"


@pytest.fixture
def hub_groups():
    return GROUPS


def large(namespace, names="abcd", version="1", size=20_000):
    maps = [config_map(name, namespace, text=f"{namespace}{name}".ljust(size, ".")) for name in names]
    return [*maps, config_map("small", namespace, version=version)]


async def uids(cluster, namespace):
    found = await cluster.list(CONFIG_MAPS, namespace)
    return {x.name: x.metadata.uid for x in found if x.name != "kube-root-ca.crt"}


async def pieces_of(hub, name, member):
    return piece_names((await hub.get(WORK_SUMMARIES, name, member.name)).spec.pieces)


async def delete_pieces(hub, names):
    for name in names:
        await hub.delete(PIECES, await hub.get(PIECES, name))


async def exist(hub, names):
    return all([await hub.find(PIECES.seen_as(Object), name) for name in names])


async def test_a_release_is_stored_once_shown_whole_healed_and_collected(
    member, new_app, hub, cluster, namespace, monkeypatch
):
    monkeypatch.setattr(piece_collector, "GATHER_SECONDS", 0.1)
    monkeypatch.setattr(piece_collector, "UNUSED_SECONDS", 2)
    app = new_app(targets=["--clusters", member.name])
    secret = SECRETS.body("login", namespace, stringData={"password": "hunter2"})
    await cluster.create(CONFIG_MAPS, config_map("d", namespace))
    await app.apply([*large(namespace, size=200_000), secret], "--wait-healthy")
    before, first = await uids(cluster, namespace), await pieces_of(hub, app.name, member)
    assert (await cluster.get(SECRETS, "login", namespace)).data == {"password": b"hunter2"}
    (stored,) = await hub.list(WORKS.seen_as(Document), member.name)
    assert len(stored.text) < 5000
    assert [x["resourceMeta"]["name"] for x in stored.json()["status"]["resourceStatus"]["manifests"]] == [
        "d"
    ]

    shown = await app.muster("get", "work", app.name, "-n", member.name, "-o", "json", "--show-secrets")
    assert "hunter2" not in shown
    assert {x["metadata"]["name"] for x in json.loads(shown)["spec"]["workload"]["manifests"]} == {
        *before,
        "login",
    }
    assert len(json.loads(shown)["status"]["resourceStatus"]["manifests"]) == 6
    assert "small" in await app.muster("describe", "work", app.name, "-n", member.name)
    await app.muster("backup", app.folder / "backup")
    assert all(name.encode() in gzip.decompress((app.folder / "backup").read_bytes()) for name in first)
    changed = [*large(namespace, "abd", "2", 200_000), secret]
    assert f"ConfigMap {namespace}/c" in await app.diff(changed)
    await app.apply(changed, "--wait-healthy")
    await gone(cluster, CONFIG_MAPS, "c", namespace)
    await app.says("Healthy")
    second = await pieces_of(hub, app.name, member)
    assert len(set(second) - set(first)) == 1
    for name in set(first) - set(second):
        await gone(hub, PIECES, name)

    await delete_pieces(hub, second)
    await eventually(lambda: exist(hub, second))
    await app.run("rollback", "--to=1")
    await eventually(lambda: cluster.find(CONFIG_MAPS, "c", namespace))
    assert (await uids(cluster, namespace)).items() >= {x: before[x] for x in "abd"}.items()
    await app.run("delete")
    assert await uids(cluster, namespace) == {"d": before["d"]}
    for name in second:
        await gone(hub, PIECES, name)


async def test_lost_or_damaged_content_holds_the_work_and_deletes_nothing(
    member, running_hub, as_hub, new_app, hub, cluster, namespace, background
):
    app = new_app(targets=["--clusters", member.name])
    await member.deliver("plain", [config_map("plain", namespace)])
    await app.apply(large(namespace), "--wait-healthy")
    await app.says("Healthy")
    before, names = await uids(cluster, namespace), await pieces_of(hub, app.name, member)
    identity = stored_identity(await cluster.get(SECRETS, SECRET, member.settings.namespace))
    async with Client(identity.connection()) as agent:
        assert namespace.encode() not in (await agent.get(PIECES, names[0])).spec.data
        for request in agent.list(PIECES), agent.delete(PIECES, await hub.get(PIECES, names[0])):
            with pytest.raises(Forbidden):
                await request

    await background.stop(running_hub)
    await member.stop()
    await Copies(cluster, member.settings.namespace).clear()
    await delete_pieces(hub, names[:1])
    await member.start()
    await member.work_reaches(app.name, "ApplyFailed", reason="ContentMissing")
    await member.withdraw("plain", wait=False)
    await member.work_reaches("plain", "DeletionBlocked")
    await hub.create(PIECES, PIECES.body(names[0], spec=ContentPieceSpec(b"junk" * 20)))

    async def says_damaged():
        return (
            "is damaged"
            in find((await hub.get(WORKS, app.name, member.name)).status.conditions, "Applied").message
        )

    await eventually(says_damaged)
    assert await uids(cluster, namespace) == before

    # The next revision drops an object of the lost piece, which must be retained until that revision is healthy.
    await delete_pieces(hub, names[:1])
    failing = [*large(namespace, "bcd"), config_map("Invalid", namespace)]
    spec = {"content": None, "manifests": failing, "rollout": {"onFailure": "Halt"}}
    await hub.patch(RELEASES, app.name, app.namespace, {"spec": spec})
    background.start(Hub(as_hub, HubSettings(controllers=GROUPS, leader_election=False)).run())
    await app.says("Failed", "Invalid")
    await gone(hub, WORKS, "plain", member.name)
    assert await uids(cluster, namespace) | {"plain": before["plain"]} == before

    await member.stop()
    await app.run("delete", "--no-wait")

    async def is_deleting():
        return (await hub.get(WORKS, app.name, member.name)).deleting

    await eventually(is_deleting)
    await Copies(cluster, member.settings.namespace).clear()
    await delete_pieces(hub, await pieces_of(hub, app.name, member))
    await member.start()
    await gone(hub, RELEASES, app.name, app.namespace)
    assert await uids(cluster, namespace) == {}


@pytest.mark.slow
async def test_an_agent_that_starts_without_its_hub_repairs_drift(
    running_hub, new_member, new_app, hub, cluster, namespace, monkeypatch
):
    monkeypatch.setattr("muster.agent.work.offline.AWAY_SECONDS", 0)
    async with TcpProxy(hub.server) as proxy:
        member = new_member()
        member.bootstrap.write_bytes((await tokens.bootstrap_kubeconfig(hub, 3600, proxy.url))[0])
        await member.join()
        app, paused = (new_app(targets=["--clusters", member.name]) for _ in range(2))
        await app.apply(large(namespace), "--wait-healthy")
        await paused.apply([config_map("paused", namespace)], "--wait-healthy")
        await member.deliver("plain", [config_map("plain", namespace)])

        async def is_saved():
            saved = await cluster.list(SECRETS, member.settings.namespace, labels=SAVED_LABEL)
            works = await Copies(cluster, member.settings.namespace).works()
            return len(works) == 3 and len(saved) > len(await pieces_of(hub, app.name, member))

        await eventually(is_saved)
        await paused.run("pause")
        await member.stop()
        proxy.target = f"https://127.0.0.1:{free_port()}"
        for name in "a", "plain", "paused":
            await cluster.request("DELETE", CONFIG_MAPS.path(name, namespace))
        await member.start()
        for name in "a", "plain":
            await eventually(lambda name=name: cluster.find(CONFIG_MAPS, name, namespace))
        await cluster.patch(CONFIG_MAPS, "small", namespace, {"data": {"version": "drifted"}})

        async def repaired():
            return (await read(cluster, CONFIG_MAPS, "small", namespace))["data"]["version"] == "1"

        await eventually(repaired)
        assert await cluster.find(CONFIG_MAPS, "paused", namespace) is None
        proxy.target = hub.server
        await paused.run("resume")
        await eventually(lambda: cluster.find(CONFIG_MAPS, "paused", namespace))
        await member.stop()


async def test_an_add_on_is_stored_and_its_pods_still_count(member, addon, hub, cluster, namespace):
    idle, busy = deployment("idle", namespace, replicas=0), deployment("busy", namespace)
    await addon.template(*large(namespace), idle, busy)
    await addon.define()
    await addon.enable(member.name)
    await eventually(lambda: cluster.find(DEPLOYMENTS, "busy", namespace))
    await cluster.patch(
        DEPLOYMENTS, "busy", namespace, {"status": {"replicas": 1, "readyReplicas": 0}}, "status"
    )

    async def counts_pods():
        return (
            "busy has 0 of 1" in find((await addon.get(member.name)).status.conditions, "Available").message
        )

    await eventually(counts_pods)
    ((name, before),) = [
        (work.name, await uids(cluster, namespace)) for work in await addon.works(member.name)
    ]
    names = await pieces_of(hub, name, member)
    assert names
    await delete_pieces(hub, names)
    await eventually(lambda: exist(hub, names))
    await addon.template(*large(namespace, "ab"), idle, busy)
    await gone(cluster, CONFIG_MAPS, "c", namespace)
    assert (await uids(cluster, namespace))["a"] == before["a"]


async def test_a_manifest_cannot_pose_as_stored_content(member, new_app, namespace):
    posing = {"apiVersion": "fleet.muster.dev/v1alpha1", "kind": "StoredContent", "metadata": {"name": "x"}}
    app = new_app(targets=["--clusters", member.name])
    assert "cannot be of the kind StoredContent" in await refusal(app.apply([posing]))
