"""The local fleet's lifecycle, and delivery while its processes are killed."""

import asyncio
import os
import signal
import socket
from collections import defaultdict
from pathlib import Path

import pytest

from muster.admin.access.gateway import cluster_access
from muster.api.builtin import NAMESPACES
from muster.api.work import APPLIED_WORKS, WORKS
from muster.runtime.informer import Informer
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import map_concurrently
from tests.support.objects import CONFIG_MAPS, SERVER_SIDE_APPLY, config, config_map, work
from tests.support.waiting import eventually, reaches, unique

pytestmark = pytest.mark.slow


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("victim", ["hub", "cluster1-agent", "hub-apiserver", "cluster1-apiserver", "etcd"])
async def test_a_kill_in_mid_delivery_loses_recreates_and_leaks_nothing(fleet, background, victim):
    namespace, uids, kills = unique("ns"), defaultdict(set), []
    names = [f"{namespace}-{index}" for index in range(30)]
    async with fleet.client("hub") as hub, fleet.client("cluster1") as cluster:
        await cluster.create(NAMESPACES, NAMESPACES.body(namespace))
        maps, pid = Informer(cluster, CONFIG_MAPS, namespace), fleet.children()[victim]

        def notice(_, new):
            if new and new.name != "kube-root-ca.crt":
                uids[new.name].add(new.metadata.uid)
            if len(uids) >= 20 and not kills:
                # A lone etcd 3.4.16 announces a write before it has logged it (etcd-io/etcd#14370). Killed on that
                # very event, it can lose an object that it has acknowledged, and no watch ever says so.
                kills.append(os.kill(pid, signal.SIGTERM if victim == "etcd" else signal.SIGKILL))

        maps.listen(notice)
        background.start(maps.run())
        await maps.synced.wait()

        async def send(name, suffixes):
            configs = [config(CONFIG_MAPS, f"{name}-a", updateStrategy=SERVER_SIDE_APPLY)]
            body = work(
                name,
                "cluster1",
                [config_map(f"{name}-{x}", namespace) for x in suffixes],
                manifestConfigs=configs,
            )
            await retry_until_ready(lambda: hub.apply(WORKS, body))

        await map_concurrently(lambda name: send(name, "abc"), names)
        await eventually(lambda: kills)
        await map_concurrently(lambda name: send(name, "abd"), names)
        kept, dropped = names[:20], names[20:]
        await map_concurrently(
            lambda name: retry_until_ready(lambda: hub.request("DELETE", WORKS.path(name, "cluster1"))),
            dropped,
        )
        await asyncio.gather(
            *(reaches(hub, WORKS, name, "cluster1", "Available", timeout=120) for name in kept)
        )

        async def converged():
            live = {x.name for x in await cluster.list(CONFIG_MAPS, namespace)} - {"kube-root-ca.crt"}
            assert live == {f"{name}-{suffix}" for name in kept for suffix in "abd"}
            assert {x.spec.manifest_work_name for x in await cluster.list(APPLIED_WORKS)} & set(names) == set(
                kept
            )
            assert {x.name for x in await hub.list(WORKS, "cluster1")} & set(names) == set(kept)
            return live <= {x.name for x in maps} and fleet.children().get(victim, pid) != pid

        await eventually(converged, timeout=120)
        assert {name: found for name, found in uids.items() if len(found) > 1} == {}
        await background.stop_all()


@pytest.mark.parametrize("victim", ["gateway", "cluster1-agent"])
async def test_a_tunnel_heals_after_a_kill_and_delivery_goes_on(fleet, victim):
    async with fleet.client("hub") as hub, cluster_access(hub) as access:
        cluster, name = access.client("cluster1"), unique("meanwhile")
        await eventually(lambda: cluster.get(NAMESPACES, "default"))
        os.kill(fleet.children()[victim], signal.SIGKILL)
        await hub.create(WORKS, work(name, "cluster1", [config_map(name, "default")]))
        await reaches(hub, WORKS, name, "cluster1", "Available")
        await eventually(lambda: cluster.get(CONFIG_MAPS, name, "default"))


@pytest.mark.parametrize("how", ["down", "kill"])
async def test_state_and_addresses_survive_a_stop(fleet, how):
    app = unique("app")
    fleet.apply(app, [config_map(app, "default")], "--clusters", "cluster1")
    uid = ["get", "configmap", app, "-o", "jsonpath={.metadata.uid}"]
    before, ports, children = fleet.kubectl("cluster1", *uid), fleet.description()["ports"], fleet.children()
    old_kubeconfig = fleet.folder.parent / "copy"
    old_kubeconfig.write_bytes(fleet.kubeconfig("hub").read_bytes())
    fleet.run("deny", "cluster2")
    if how == "down":
        fleet.run("down")
    else:
        os.kill(fleet.supervisor, signal.SIGKILL)
    await eventually(lambda: not any(map(is_running, children.values())))
    assert "no fleet is running" in fleet.run("get", "clusters", status=1).stderr
    fleet.run("up", "--detach")
    assert (fleet.kubectl("cluster1", *uid), fleet.description()["ports"]) == (before, ports)
    assert "cluster2   false" in fleet.run("get", "clusters", "--kubeconfig", old_kubeconfig).stdout
    fleet.run("delete", app)


def test_a_running_fleet_can_grow(fleet):
    fleet.run("up", "--detach", "--clusters", "3")
    fleet.apply("third", [config_map("a", "default")], "--clusters", "cluster3")


async def test_a_fleet_whose_folder_is_moved_stops(fleet):
    running, elsewhere = [fleet.supervisor, *fleet.children().values()], fleet.folder.with_name("moved")
    fleet.folder.rename(elsewhere)
    try:
        await eventually(lambda: not any(map(is_running, running)))
    finally:
        elsewhere.rename(fleet.folder)


def test_a_taken_port_is_named_and_purge_removes_only_the_fleet(fleet):
    fleet.run("down")
    with socket.create_server(("127.0.0.1", fleet.description()["ports"]["hub"])):
        assert "hub cannot listen on 127.0.0.1" in fleet.run("up", "--detach", status=1).stderr
    (fleet.folder / "notes.txt").write_text("mine")
    fleet.run("down", "--purge")
    assert [path.name for path in fleet.folder.iterdir()] == ["notes.txt"]
