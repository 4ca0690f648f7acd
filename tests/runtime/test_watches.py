"""Informers on real API servers, through every kind of failure."""

import shutil
from contextlib import asynccontextmanager

import pytest

from muster.api.builtin import CRDS, LEASES, NAMESPACES
from muster.api.cluster import AVAILABLE, CLUSTER_LABEL, CLUSTERS, LEASE_NAME
from muster.api.crd import Definition
from muster.api.meta import Json, Object, Resource
from muster.clock import using
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from muster.kube.errors import Expired
from muster.local.children import stop_all
from muster.local.controlplane import ControlPlane, Etcd
from muster.local.ports import free_port
from muster.runtime import reflector
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.manager import HEAD_START_SECONDS, Manager
from muster.runtime.tasks import map_concurrently
from tests.support.clock import MovableClock
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.planes import restart_api_server
from tests.support.proxy import Gateway, TcpProxy
from tests.support.waiting import Background, eventually, reaches, unique

HOUR = 3600


@asynccontextmanager
async def watching(connection, namespace, resource=CONFIG_MAPS, silence=None, watch_seconds=None, **view):
    async with Client(connection) as client:
        informer, tasks = Informer(client, resource, namespace, **view), Background()
        informer.reflector.silence = silence or informer.reflector.silence
        informer.reflector.watch_seconds = watch_seconds or informer.reflector.watch_seconds
        tasks.start(informer.run())
        try:
            await eventually(lambda: informer.unbroken_since, 20)
            yield informer
        finally:
            await tasks.stop_all()


async def contains(informer, *names):
    await eventually(lambda: sorted(obj.name for obj in informer) == sorted(names))


def lists(gateway):
    return [query for _, query in gateway.passed if query.get("limit") == "500"]


async def test_it_follows_changes_of_any_size(hub, hub_plane, hub_namespace):
    await hub.create(CONFIG_MAPS, config_map("listed", hub_namespace))
    async with watching(hub_plane.connection, hub_namespace) as informer:
        large = await hub.create(CONFIG_MAPS, config_map("large", hub_namespace, key="é\n" * 300_000))
        await contains(informer, "listed", "large")
        assert informer.get("large", hub_namespace).json() == large.json()
        await hub.delete(CONFIG_MAPS, large)
        await contains(informer, "listed")
    assert informer.unbroken_since is None


async def test_its_own_writes_show_while_the_watch_is_silent(hub, hub_plane, hub_namespace):
    async with (
        TcpProxy(hub.server) as proxy,
        watching(proxy.route(hub_plane.connection), hub_namespace) as informer,
    ):
        proxy.go_silent()
        made = await informer.create(config_map("a", hub_namespace))
        held = await informer.add_finalizers(made, "muster.test/hold")
        assert informer.get(made.key) is held
        terminating = await informer.delete(held)
        assert informer.get(made.key).deleting
        await informer.remove_finalizers(terminating, "muster.test/hold")
        assert await informer.remove_finalizers(terminating, "muster.test/hold") is terminating
        proxy.cut()
        await contains(informer)


async def test_unreadable_objects_hide_no_others(hub, hub_plane, hub_namespace):
    class Open(Object):
        spec: Json

    class Counted(Object):
        spec: dict[str, int]

    things = Resource(f"{unique('g')}.test", "v1", "things", "Thing", Open)
    await hub.create(CRDS, Definition([things]).manifest())

    async def create(name, value):
        body = f'{{"apiVersion":"{things.api_version}","kind":"Thing","metadata":{{"name":"{name}"}},'
        body += f'"spec":{{"n":{value}}}}}'
        path, headers = things.path(None, hub_namespace), [("Content-Type", "application/json")]
        return await hub.transport.request("POST", path, {}, headers, body.encode())

    async def create_all(prefix):
        for name, value in [("deep", "[" * 3000 + "]" * 3000), ("text", '"one"'), ("usable", 1)]:
            await create(f"{prefix}-{name}", value)

    await eventually(lambda: hub.get_json(things.path()))
    await create_all("listed")
    async with watching(hub_plane.connection, hub_namespace, things.seen_as(Counted)) as informer:
        since = informer.unbroken_since
        await create_all("watched")
        await contains(informer, "listed-usable", "watched-usable")
        assert informer.unbroken_since == since
    await hub.request("DELETE", things.path(None, hub_namespace))


async def test_a_throttled_watch_resumes_without_a_list_and_is_ready_again(
    hub, hub_plane, hub_namespace, background
):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        gateway.throttles = lambda request: "watch" in request.query
        manager = Manager(client)
        informer = manager.informers.of(CONFIG_MAPS, hub_namespace)
        assert manager.problems() == ["configmaps: not listed yet"]
        task = background.start(manager.run())
        await eventually(lambda: "429" in "".join(manager.problems()))
        await hub.create(CONFIG_MAPS, config_map("a", hub_namespace))
        gateway.throttles = lambda _: False
        await contains(informer, "a")
        assert manager.problems() == []
        assert len(lists(gateway)) == 1
        await background.stop(task)


async def test_an_idle_watch_is_renewed_with_no_gap_and_no_other_request(hub_plane, hub_namespace):
    assert max(reflector.WATCH_SECONDS) < reflector.SILENCE_SECONDS
    async with (
        Gateway(hub_plane) as gateway,
        watching(gateway.connection, hub_namespace, watch_seconds=(1, 1)) as informer,
    ):
        since = informer.unbroken_since
        await eventually(lambda: len(gateway.passed) >= 3)
        assert ["watch" in query for _, query in gateway.passed[:3]] == [False, True, True]
        assert informer.unbroken_since == since


async def test_all_silent_connections_are_abandoned(hub, hub_plane, hub_namespace):
    async with (
        TcpProxy(hub.server) as proxy,
        watching(proxy.route(hub_plane.connection), hub_namespace, silence=1) as informer,
    ):
        await map_concurrently(lambda _: informer.client.get_json("/version"), range(8))  # Fills the pool.
        since = informer.unbroken_since
        proxy.go_silent()
        await hub.create(CONFIG_MAPS, config_map("a", hub_namespace))
        await contains(informer, "a")
        assert informer.unbroken_since != since


async def test_the_backoff_and_unbroken_since_use_the_clock(hub_plane, hub_namespace, background, clock):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        gateway.fails = lambda: "before"
        informer, errors = Informer(client, CONFIG_MAPS, hub_namespace), []
        informer.failed = errors.append
        task = background.start(informer.run())
        # In real time, this many failures take over five minutes.
        await clock.advance_until(lambda: len(errors) > 30, reflector.LONG_OUTAGE_RETRY_SECONDS)
        recovered_at, gateway.fails = clock.monotonic(), lambda: None
        since = await clock.advance_until(
            lambda: informer.unbroken_since, reflector.LONG_OUTAGE_RETRY_SECONDS
        )
        assert recovered_at <= since <= clock.monotonic()
        await background.stop(task)


@pytest.fixture
async def empty_twin(programs, hub_plane, tmp_path):
    """An API server with the hub's CA and an etcd of its own, so that its versions start from nothing."""
    port = free_port()
    etcd = Etcd(programs, tmp_path, port, free_port([port]))
    shutil.copytree(hub_plane.certificates.folder, tmp_path / "pki" / "planes" / "twin")
    plane = ControlPlane(etcd, "twin", free_port())
    try:
        etcd.child.start()
        plane.api_server.start()
        await plane.wait_until_ready()
        yield plane
    finally:
        stop_all([plane.api_server, etcd.child], grace_seconds=0)
        shutil.rmtree(tmp_path / "etcd")


async def test_a_rebuilt_server_then_a_restart_then_lost_history(hub, hub_plane, hub_namespace, empty_twin):
    """One test, because each start of a server takes seconds."""
    async with Client(empty_twin.connection) as twin:
        await twin.create(NAMESPACES, NAMESPACES.body(hub_namespace))
        await twin.create(CONFIG_MAPS, config_map("both", hub_namespace, key="new"))
        await hub.create(CONFIG_MAPS, config_map("both", hub_namespace, key="old"))
        while int(await hub.version(CONFIG_MAPS)) < int(await twin.version(CONFIG_MAPS)) + 100:
            await map_concurrently(
                lambda _: hub.apply(CONFIG_MAPS, config_map("former", hub_namespace, key=unique("v"))),
                range(50),
                1,
            )

        async with (
            TcpProxy(hub.server) as breaking,
            TcpProxy(hub.server) as quiet,
            watching(breaking.route(hub_plane.connection), hub_namespace) as cut_off,
            watching(quiet.route(hub_plane.connection), hub_namespace, silence=1) as unaware,
        ):
            breaking.target = quiet.target = twin.server
            breaking.cut()
            quiet.go_silent()
            await twin.create(CONFIG_MAPS, config_map("rebuilt", hub_namespace))
            for informer in (cut_off, unaware):
                await contains(informer, "both", "rebuilt")
                assert informer.get("both", hub_namespace).json()["data"] == {"key": "new"}

        async with watching(empty_twin.connection, hub_namespace) as informer:
            changes, since = [], informer.unbroken_since
            informer.listen(lambda old, new: changes.append((old or new).name))
            await restart_api_server(empty_twin)
            await twin.create(CONFIG_MAPS, config_map("restarted", hub_namespace))
            await contains(informer, "both", "rebuilt", "restarted")
            assert changes == ["both", "rebuilt", "restarted"]
            assert informer.unbroken_since != since

        # The restarted server has no history from before its start.
        async with (
            TcpProxy(twin.server) as proxy,
            watching(proxy.route(empty_twin.connection), hub_namespace, silence=1) as informer,
        ):
            errors = []
            informer.failed = errors.append
            proxy.go_silent()
            informer.reflector.position = 1
            await twin.delete(CONFIG_MAPS, informer.get("both", hub_namespace))
            await contains(informer, "rebuilt", "restarted")
            assert any(isinstance(error, Expired) for error in errors)


class HeadStartClock(MovableClock):
    """Stretches the head start to an hour, so that a busy machine cannot end it and only `advance` does."""

    def call_later(self, seconds, callback):
        return super().call_later(HOUR if seconds == HEAD_START_SECONDS else seconds, callback)


@pytest.fixture
def head_start_clock():
    with using(clock := HeadStartClock()):
        yield clock


@pytest.mark.parametrize("ended_by", ["sync", "timeout"])
async def test_urgent_caches_sync_first_but_delay_the_others_only_for_the_head_start(
    ended_by, hub_plane, hub_namespace, background, head_start_clock
):
    class Urgent(Controller):
        name, urgent = "urgent", True

        async def reconcile(self, key):
            pass

    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        gateway.throttles = lambda request: request.path.endswith("configmaps")
        manager, controller = Manager(client), Urgent()
        other = manager.informers.of(NAMESPACES, name=hub_namespace)
        controller.needs(manager.informers.of(CONFIG_MAPS, hub_namespace))
        task = background.start(manager.run([controller]))
        await eventually(lambda: gateway.throttled > 20)
        assert gateway.passed == []
        if ended_by == "sync":
            gateway.throttles = lambda request: False
        else:
            head_start_clock.advance(HOUR)
        await contains(other, hub_namespace)
        await background.stop(task)


async def test_an_urgent_queue_is_drained_before_other_caches_are_listed(
    hub_plane, hub_namespace, background, head_start_clock
):
    class Urgent(Controller):
        name, urgent, workers = "urgent", True, 1

        async def reconcile(self, key):
            for _ in range(20 if key == "49" else 1):  # The last is still running when the queue is empty.
                await client.get(NAMESPACES, hub_namespace)
            listed.append(other.synced.is_set())

    async with Client(hub_plane.connection) as client:
        manager, controller, listed = Manager(client), Urgent(), []
        other = manager.informers.of(NAMESPACES, name=hub_namespace)
        for number in range(50):
            controller.queue.add(str(number))
        task = background.start(manager.run([controller]))
        await contains(other, hub_namespace)
        await background.stop(task)
    assert listed == [False] * 50


@pytest.mark.slow
async def test_a_large_list_comes_from_the_servers_cache_and_never_goes_backwards(
    hub, hub_plane, hub_namespace, background, monkeypatch, caplog
):
    monkeypatch.setattr(reflector, "LARGE_LIST_OBJECTS", 2)

    def list_versions():
        return [
            int(query.get("resourceVersion", 0))
            for _, query in gateway.passed
            if query.get("limit") == "500" or "resourceVersionMatch" in query
        ]

    async def lists_again(*names):
        count = len(list_versions())
        await eventually(lambda: gateway.expire_watches() or len(list_versions()) > count)
        await eventually(lambda: informer.unbroken_since)
        await contains(informer, *names)

    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        informer = Informer(client, CONFIG_MAPS, hub_namespace)
        informer.reflector.quick_lists = True
        task = background.start(informer.run())
        await eventually(lambda: informer.unbroken_since)
        assert list_versions() == [0]

        made = [await informer.create(config_map(name, hub_namespace)) for name in "abcde"]
        await lists_again(*"abcde")
        assert min(list_versions()[1:]) >= reflector.version_of(made[-1])

        # A version that the server's cache has not reached, since it is another resource's.
        other = await hub.patch(NAMESPACES, hub_namespace, "", {"metadata": {"labels": {"a": "b"}}})
        informer.reflector.written = reflector.version_of(other)
        await lists_again(*"abcde")
        assert informer.reflector.position >= reflector.version_of(other)
        assert "listing from the server's cache failed" in caplog.messages
        await background.stop(task)


@pytest.mark.slow
async def test_a_large_list_comes_from_the_servers_cache_also_when_that_is_behind_compaction(
    empty_twin, background, monkeypatch
):
    monkeypatch.setattr(reflector, "LARGE_LIST_OBJECTS", 2)
    empty_twin.api_server.command.append("--etcd-compaction-interval=1s")
    await restart_api_server(empty_twin)
    async with Client(empty_twin.connection) as client:
        await client.create(NAMESPACES, NAMESPACES.body("quiet"))
        await map_concurrently(lambda name: client.create(CONFIG_MAPS, config_map(name, "quiet")), "abcde")

        path = CONFIG_MAPS.path(None, "quiet")

        async def compacted():
            await client.patch(NAMESPACES, "quiet", "", {"metadata": {"labels": {"a": unique("v")}}})
            try:
                first = await client.get_json(
                    path, limit=2, resourceVersion=1, resourceVersionMatch="NotOlderThan"
                )
                return not await client.get_json(path, limit=2, **{"continue": first["metadata"]["continue"]})
            except Expired:
                return True

        await eventually(compacted, pause=0.25)
        monkeypatch.delattr(Client, "pages")
        informer = Informer(client, CONFIG_MAPS, "quiet")
        informer.reflector.quick_lists = True
        task = background.start(informer.run())
        await contains(informer, *"abcde")
        await background.stop(task)


@pytest.mark.parametrize("ours", [[], ["both"]])
async def test_a_watch_is_not_resumed_on_a_server_with_another_history_even_if_that_is_ahead(
    hub, hub_plane, hub_namespace, cluster, cluster_plane, ours
):
    """The two servers share an etcd, so each accepts the other's versions."""
    await cluster.create(NAMESPACES, NAMESPACES.body(hub_namespace))
    for name in "theirs", "both":
        theirs = await cluster.create(CONFIG_MAPS, config_map(name, hub_namespace))
    for name in ours:
        await hub.create(CONFIG_MAPS, config_map(name, hub_namespace))
    async with watching(hub_plane.connection, hub_namespace, silence=1) as informer:
        informer.client.transport.use(cluster_plane.connection)
        await eventually(lambda: informer.get("theirs", hub_namespace))
        assert informer.get("both", hub_namespace).metadata == theirs.metadata


@pytest.mark.slow
async def test_a_dead_cluster_is_noticed_although_the_watch_keeps_expiring(hub, hub_plane, background, clock):
    async with Gateway(hub_plane) as gateway:
        settings = HubSettings(controllers=("registration",), leader_election=False)
        service = Hub(gateway.connection, settings)
        task = background.start(service.run())
        await eventually(lambda: service._manager and not service.problems())
        spec = {"hubAcceptsClient": True, "leaseDurationSeconds": 60}
        dead = await hub.create(CLUSTERS, CLUSTERS.body(unique("c"), spec=spec))
        await eventually(lambda: hub.find(LEASES, LEASE_NAME, dead.name))
        leases = service._manager.informers.of(LEASES, label=CLUSTER_LABEL)
        await eventually(lambda: leases.get(LEASE_NAME, dead.name))
        for _ in range(2):  # Less than the grace period passes between two gaps, and more in all.
            since = await eventually(lambda: leases.unbroken_since)
            gateway.expire_watches()
            await eventually(lambda since=since: leases.unbroken_since not in (None, since))
            clock.advance(160)
        await reaches(hub, CLUSTERS, dead.name, "", AVAILABLE, "Unknown")
        await background.stop(task)
