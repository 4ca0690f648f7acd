"""Lists that begin with metadata and fetch the rest in parts."""

from collections import Counter
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.api.builtin import LEASES, NAMESPACES
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Object
from muster.api.work import WORK_SUMMARIES, WORKS
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.kube.client import Client
from muster.runtime import list_parts as planning
from muster.runtime import reflector
from muster.runtime.informer import Informer
from muster.runtime.list_parts import ListPart, plan_parts
from muster.runtime.tasks import map_concurrently
from tests.support.objects import config_map, work
from tests.support.proxy import Gateway
from tests.support.waiting import eventually, unique


def selects(part, name, namespace):
    terms = [term.removeprefix("metadata.name").split("=") for term in part.fields.split(",") if term]
    return part.namespace in ("", namespace) and all(
        (name == value) != bool(negated) for negated, value in terms
    )


def fleet(**counts):
    return [(name, f"c{number}") for name, count in counts.items() for number in range(count)]


def plan(objects, missing):
    return plan_parts(Counter(name for name, _ in objects), missing)


def test_many_different_names_are_listed_by_namespace():
    objects = [(f"w{number}", f"c{number // 10}") for number in range(6000)]
    assert plan(objects, objects[:25]) == [ListPart(f"c{number}", "") for number in range(3)]


@given(st.lists(st.sampled_from([1, 20, 99, 100, 130]), max_size=70), st.integers(1, 300))
def test_each_missing_object_is_in_exactly_one_part(counts, step):
    objects = fleet(**{f"w{index}": count for index, count in enumerate(counts)})
    found = plan(objects, missing := objects[::step])
    for name, namespace in missing[:: 1 + len(missing) // 20]:
        assert sum(selects(part, name, namespace) for part in found) == 1
    assert all(part.fields.count(",") < planning.MAX_NAMES for part in found)


def test_common_names_get_a_list_each_and_a_few_objects_are_fetched_alone():
    objects = fleet(a=500, b=500, c=3, d=3)
    assert plan(objects, objects) == [
        ListPart("", "metadata.name=a"),
        ListPart("", "metadata.name=b"),
        ListPart("", "metadata.name!=a,metadata.name!=b"),
    ]
    assert plan(objects, [*fleet(a=100), ("b", "c7")]) == [
        ListPart("", "metadata.name=a"),
        ListPart("c7", "metadata.name=b"),
    ]
    assert plan(objects, []) == []


class LabelledWorks:
    """Works in three namespaces, under a label of their own. A work's TTL field serves as its content."""

    def __init__(self, hub):
        self.hub, self.label = hub, unique("label")
        self.namespaces = [unique("ns") for _ in range(3)]

    async def add(self, name, namespace, seconds=1000):
        option = {"propagationPolicy": "Foreground", "ttlSecondsAfterFinished": seconds}
        body = work(name, namespace, [config_map("a", "default")], deleteOption=option)
        body["metadata"]["labels"] = {self.label: ""}
        await self.hub.create(WORKS, body)

    async def edit(self, name, namespace, seconds):
        patch = {"spec": {"deleteOption": {"ttlSecondsAfterFinished": seconds}}}
        await self.hub.patch(WORKS, name, namespace, patch)

    async def remove(self, name, namespace):
        await self.hub.delete(WORKS, await self.hub.get(WORKS, name, namespace))

    async def live(self):
        return by_key(await self.hub.list(WORK_SUMMARIES, labels=self.label))

    def informer(self, client, earlier=None):
        informer = Informer(client, WORK_SUMMARIES, label=self.label)
        informer.reflector.quick_lists = True
        informer.list_in_parts(earlier or {})
        return informer


def by_key(objects):
    return {obj.key: obj for obj in objects}


@pytest.fixture
async def works(hub, monkeypatch):
    monkeypatch.setattr(reflector, "LARGE_LIST_OBJECTS", 2)
    monkeypatch.setattr(planning, "COMMON_NAME_OBJECTS", 3)
    monkeypatch.setattr(planning, "REQUEST_COST", 2)
    works = LabelledWorks(hub)
    for namespace in works.namespaces:
        await hub.create(NAMESPACES, NAMESPACES.body(namespace))
        await map_concurrently(
            lambda name, namespace=namespace: works.add(name, namespace), ["a", "b", namespace]
        )
    yield works
    await map_concurrently(lambda obj: hub.delete(WORKS, obj), (await works.live()).values())


@pytest.fixture
def fetches(monkeypatch):
    """Records the parts that are requested. Coroutine functions in `before` run ahead of the next."""

    class Fetches(list):
        before = ()

    seen, real = Fetches(), Client.cached_pages

    async def cached_pages(self, resource, namespace="", **options):
        if resource.plural == WORKS.plural and resource.model is not Object:
            seen.append((namespace, options.get("fields", "")))
            steps, seen.before = seen.before, ()
            for step in steps:
                await step()
        async with aclosing(real(self, resource, namespace, **options)) as pages:
            async for page in pages:
                yield page

    monkeypatch.setattr(Client, "cached_pages", cached_pages)
    monkeypatch.setattr(reflector, "CONCURRENT_PARTS", 1)
    return seen


async def matches_server(informer, works):
    live = await works.live()
    await eventually(lambda: informer.unbroken_since and by_key(informer) == live)


async def test_a_second_list_fetches_only_what_has_changed(works, hub, background, fetches):
    first, second, third = works.namespaces
    task = background.start((previous := works.informer(hub)).run())
    await matches_server(previous, works)
    assert {("", "metadata.name=a"), ("", "metadata.name=b")} <= set(fetches)
    await background.stop(task)

    await works.edit("a", first, 5)
    await works.remove("b", second)
    await works.remove(third, third)
    await works.add(third, third, 7)
    await eventually(lambda: cache_has(hub, third, third))
    fetches.clear()
    informer, shown = works.informer(hub, previous.known()), []
    informer.listen(lambda _, new: shown.append(new))
    assert not len(informer)
    background.start(informer.run())
    await matches_server(informer, works)
    assert by_key(shown) == await works.live()
    assert len(shown) == 8
    assert sorted(fetches) == sorted([(first, "metadata.name=a"), (third, f"metadata.name={third}")])


async def cache_has(hub, name, namespace):
    """The server's cache may lag, and then so may a first list."""
    cached = await hub.get_json(WORKS.path(name, namespace), resourceVersion="0")
    return cached["metadata"]["uid"] == (await hub.get(WORKS, name, namespace)).metadata.uid


async def test_changes_between_the_metadata_and_the_parts_are_not_lost_and_nothing_goes_backwards(
    works, hub_plane, background, fetches
):
    first, second, third = works.namespaces
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as client:
        informer, history = works.informer(client), {}
        informer.listen(lambda old, new: history.setdefault((old or new).key, []).append(new))
        task = background.start(informer.run())
        await matches_server(informer, works)
        await background.stop(task)

        await map_concurrently(lambda namespace: works.edit("a", namespace, 1), works.namespaces)
        informer.reflector.written = max(map(reflector.version_of, (await works.live()).values()))
        fetches.before = [
            lambda: works.edit("a", first, 2),
            lambda: works.edit("a", first, 3),
            lambda: works.edit("a", second, 2),
            lambda: works.remove("a", second),
            lambda: works.remove("a", third),
            lambda: works.add("a", third, 4),
            lambda: works.edit("b", first, 2),
            lambda: works.remove("b", second),
            lambda: works.add("new", first),
        ]
        task = background.start(informer.run())
        await eventually(lambda: informer.get("new", first))
        await matches_server(informer, works)
        await background.stop(task)
    for states in history.values():
        versions = [reflector.version_of(state) for state in states if state]
        assert versions == sorted(set(versions))
    assert history[f"{second}/a"].count(None) == 1


async def test_a_hub_that_leads_again_does_not_fetch_its_works_again(
    works, hub, as_hub, background, fetches, caplog
):
    caplog.set_level("INFO")
    running = Hub(as_hub, HubSettings(controllers=("replicasets",)))

    async def has_led(times):
        await eventually(lambda: caplog.messages.count("hub is running") == times and not running.problems())

    async def hold_lease(holder):
        patch = {"spec": {"holderIdentity": holder}}
        await hub.patch(LEASES, "muster-hub-replicasets", HUB_NAMESPACE, patch)

    task = background.start(running.run())
    await has_led(1)
    assert ("", "metadata.name=a") in fetches
    await hold_lease("a rival")
    await eventually(lambda: "lost leadership" in caplog.messages)
    fetches.clear()
    await hold_lease("")
    await has_led(2)
    await background.stop(task)
    assert ("", "metadata.name=a") not in fetches
