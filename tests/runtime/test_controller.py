"""The queue and the loop around `reconcile`, on a virtual clock."""

import asyncio
import selectors
from collections import defaultdict
from itertools import pairwise

import pytest

from muster.api.builtin import NAMESPACES
from muster.api.meta import Object, ObjectMeta
from muster.errors import MusterError
from muster.runtime.controller import MAX_RETRY_SECONDS, Controller
from muster.runtime.informer import Informer
from muster.runtime.tasks import race


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it."""

    def __init__(self):
        self.now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._skip
        super().__init__(selector)

    def time(self):
        return self.now

    def _skip(self, seconds):
        self.now += seconds or 0
        return []


class Recording(Controller):
    name = "recording"
    workers = 2

    def __init__(self, act=lambda key: asyncio.sleep(0)):
        super().__init__()
        self.act, self.starts = act, defaultdict(list)

    async def reconcile(self, key):
        self.starts[key].append(asyncio.get_running_loop().time())
        return await self.act(key)

    def play(self, seconds, *script):
        """Runs that long. The script is of (time, key to add or function to call)."""

        async def main():
            for when, step in script:
                action = (step,) if callable(step) else (self.queue.add, step)
                asyncio.get_running_loop().call_at(when, *action)
            await race(self.run(), asyncio.sleep(seconds))

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(main())
        return {key: [round(start, 1) for start in starts] for key, starts in self.starts.items()}


def test_a_busy_key_comes_round_once_more_and_never_to_a_second_worker():
    controller = Recording(lambda key: asyncio.sleep(10))
    assert controller.play(100, (0, "a"), (0, "a"), (1, "a"), (2, "a"), (3, "b")) == {"a": [0, 10], "b": [3]}


def test_keys_wait_their_turn_when_all_workers_are_busy():
    controller = Recording(lambda key: asyncio.sleep(10))
    assert controller.play(100, *enumerate("abcd")) == {"a": [0], "b": [1], "c": [10], "d": [11]}


def test_a_returned_delay_counts_from_the_latest_pass():
    controller = Recording(lambda key: asyncio.sleep(0, 10))
    assert controller.play(30, (0, "a"), (15, "a")) == {"a": [0, 10, 15, 25]}


def test_the_earliest_of_several_delays_counts():
    controller = Recording()
    script = [(0, lambda delay=delay: controller.queue.add_after("a", delay)) for delay in (20, 5, 10)]
    assert controller.play(30, *script) == {"a": [5]}


def test_retries_slow_down_to_a_cap_and_start_afresh_after_a_success():
    async def act(key):
        if not 600 <= asyncio.get_running_loop().time() < 700:
            raise MusterError("no")

    controller = Recording(act)
    controller.play(701, (0, "a"), (700, "a"))
    gaps = [b - a for a, b in pairwise(each for each in controller.starts["a"] if each < 600)]
    assert gaps[0] < 0.1
    assert gaps[:10] == sorted(gaps[:10])
    assert all(MAX_RETRY_SECONDS * 0.7 < gap < MAX_RETRY_SECONDS + 0.1 for gap in gaps[12:])
    assert len([each for each in controller.starts["a"] if each >= 700]) > 3


def test_a_crashing_key_and_a_stuck_key_delay_no_other(caplog):
    async def act(key):
        if key == "crashing":
            raise KeyError(key)
        await asyncio.sleep(1000 if key == "stuck" else 0)

    starts = Recording(act).play(9, (0, "crashing"), (0, "stuck"), (1, "good"), (5, "good"))
    assert starts["good"] == [1, 5]
    assert caplog.records[0].fields == {"controller": "recording", "key": "crashing"}
    assert caplog.records[0].exc_info


@pytest.fixture
def informer():
    return Informer(None, NAMESPACES)


def change(informer, **labels):
    return lambda: informer.store("a", Object(ObjectMeta("a", labels=labels)))


def test_no_pass_runs_before_the_caches_are_filled(informer):
    controller = Recording()
    controller.watch(informer)
    assert controller.play(9, (1, change(informer)), (5, informer.synced.set)) == {"a": [5]}


def test_a_change_that_matters_queues_old_and_new_keys_even_after_a_bad_object(informer):
    def team(obj):
        return [obj.metadata.labels["team"]]

    controller = Recording()
    controller.follow(informer, team, when=team)
    states = [{}, {"team": "red"}, {"team": "red", "other": "x"}, {"team": "blue"}]
    script = [(when, change(informer, **labels)) for when, labels in enumerate(states)]
    assert controller.play(9, *script) == {"red": [1, 3], "blue": [3]}


def test_new_objects_that_may_wait_share_a_pass_and_a_change_does_not_wait(informer):
    def arrival(name):
        return lambda: informer.store(name, Object(ObjectMeta(name)))

    controller = Recording()
    controller.follow(informer, lambda _: ["all"], delay_new=2)
    script = (0, arrival("a")), (1, arrival("b")), (4, arrival("c")), (5, change(informer, team="red"))
    assert controller.play(9, *script, (8, lambda: informer.store("b", None))) == {"all": [2, 5, 8]}
