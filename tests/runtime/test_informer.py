"""What a cache does with lists, events and its own writes, in whatever order they arrive."""

import random

import msgspec
import pytest

from muster.api.builtin import NAMESPACES
from muster.api.meta import Object, ObjectMeta
from muster.runtime.cache import Cache
from muster.runtime.informer import Informer, Informers
from muster.runtime.reflector import version_of
from tests.support.objects import CONFIG_MAPS

THINGS = CONFIG_MAPS.seen_as(Object)


def thing(name, version=1, namespace="", **labels):
    return Object(ObjectMeta(name, namespace, resource_version=str(version), labels=labels))


class Interleaving:
    """A history of writes. Events, lists and the responses to our writes reach the informer late."""

    def __init__(self, seed, in_parts):
        self.random, self.in_parts = random.Random(seed), in_parts
        self.informer = Informer(None, THINGS)
        self.history, self.live, self.responses, self.snapshot = [], {}, [], None
        self.newest = {}  # The latest version of each name that the informer has shown, or seen deleted.
        self.shown, self.missing, self.vanished, self.gone = [], [], [], set()
        self.informer.list_in_parts({})
        self.informer.listen(lambda old, new: self.shown.append(new) if new else None)

    def write(self):
        obj = thing(self.random.choice("ab"), len(self.history) + 1)
        obj.metadata.uid = self.live[obj.name].metadata.uid if obj.name in self.live else str(version_of(obj))
        deleted = obj.name in self.live and self.random.random() < 0.5
        self.history.append((obj, deleted))
        self.live[obj.name] = obj
        if deleted:
            del self.live[obj.name]
        elif self.random.random() < 0.7:
            self.responses.append(obj)

    def response(self):
        if self.responses:
            obj = self.informer.observe(self.responses.pop(self.random.randrange(len(self.responses))))
            cached = self.informer.get(obj.name)
            if obj.metadata.uid in self.gone:
                return
            if cached is None:
                assert self.newest[obj.name] > version_of(obj), "our own write is missing"
            else:
                assert version_of(cached) >= version_of(obj), "our own write is hidden"

    def event(self):
        reflector = self.informer.reflector
        if self.snapshot is None and reflector.position < len(self.history):
            obj, deleted = self.history[reflector.position]
            reflector.position += 1
            self.informer.changed(obj, msgspec.json.encode(obj), deleted)
            self.note_deletions()

    def start_list(self):
        self.informer.list_started()
        self.snapshot = len(self.history)
        self.missing = [obj for obj in self.live.values() if not self.informer.reflector.keep(obj)]
        self.vanished = []
        while self.missing and not self.in_parts:
            self.part()

    def part(self):
        if self.missing:
            if obj := self.live.get((head := self.missing.pop()).name):
                self.informer.listed(obj, msgspec.json.encode(obj))
            else:
                self.vanished.append(head)

    def end_list(self):
        while self.missing:
            self.part()
        if self.snapshot is not None:
            self.informer.reflector.position, self.snapshot = self.snapshot, None
            self.check_shown()
            self.informer.list_ended(self.informer.reflector.position)
            self.gone |= {obj.metadata.uid for obj in self.vanished}
            self.note_deletions()

    def note_deletions(self):
        self.check_shown()
        for obj, deleted in self.history[: self.informer.reflector.position]:
            if deleted:
                self.newest[obj.name] = max(self.newest.get(obj.name, 0), version_of(obj))

    def check_shown(self):
        while self.shown:
            obj = self.shown.pop(0)
            assert version_of(obj) >= self.newest.get(obj.name, 0), "an object came back or went backwards"
            assert obj.metadata.uid not in self.gone, "an object that a part lacked came back"
            self.newest[obj.name] = version_of(obj)


@pytest.mark.parametrize("in_parts", [False, True])
def test_own_writes_show_and_nothing_goes_backwards_or_returns_from_deletion(in_parts):
    for seed in range(2000):
        run = Interleaving(seed, in_parts)
        steps = [run.write, run.response, run.event, run.start_list, run.part, run.end_list]
        for step in run.random.choices(steps, [5, 3, 4, 1, 1, 2], k=50):
            step()
            run.check_shown()
        run.end_list()
        for _ in run.history:
            run.event()
            run.response()
        assert {obj.name: obj for obj in run.informer} == run.live, f"seed {seed}"


@pytest.mark.parametrize("view", [{"namespace": "here"}, {"name": "mine"}, {"label": "ours"}])
def test_a_write_outside_the_view_stays_out_of_the_cache(view):
    informer, inside = Informer(None, THINGS, **view), thing("mine", 1, "here", ours="")
    informer.observe(inside)
    informer.observe(thing("other", 2, "there"))
    assert list(informer) == [inside]


def test_each_view_is_shared():
    informers = Informers(None)
    assert informers.of(NAMESPACES) is informers.of(NAMESPACES) is not informers.of(NAMESPACES, name="a")


def test_an_index_follows_changes_and_tolerates_objects_that_it_fails_on():
    cache = Cache()
    cache.store("a", thing("a"))
    teams = cache.index("team", lambda obj: [obj.metadata.labels["team"]] * 2)
    for team in ("red", "blue"):
        cache.store("a", thing("a", team=team))
        assert teams[team] == [cache.get("a")]
    assert teams["red"] == []
    cache.store("a", None)
    assert teams["blue"] == []


def test_a_failing_listener_is_logged_and_stops_no_other(caplog):
    cache, notified = Cache(), []
    cache.store("a", thing("a"))
    cache.listen(lambda old, new: 1 / 0)
    cache.listen(lambda old, new: notified.append(new.name))
    cache.store("b", thing("b"))
    assert notified == ["a", "b"]
    assert caplog.messages == ["cache listener failed"] * 2
