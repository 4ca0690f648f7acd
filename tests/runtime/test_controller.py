"""The queue and the loop around `reconcile`, on a virtual clock."""

import asyncio
import selectors
from collections import defaultdict
from itertools import pairwise

import pytest
from prometheus_client import REGISTRY

from muster.api.builtin import NAMESPACES
from muster.api.meta import Object, ObjectMeta
from muster.clock import Clock, using
from muster.errors import MusterError, TerminalError
from muster.runtime.controller import MAX_RETRY_SECONDS, Controller
from muster.runtime.informer import Informer
from muster.runtime.tasks import race
from tests.support.waiting import unique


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


class LoopClock(Clock):
    def monotonic(self):
        return asyncio.get_running_loop().time()


@pytest.fixture(autouse=True)
def clock():
    with using(LoopClock()):
        yield


class Recording(Controller):
    workers = 2

    def __init__(self, act=lambda key: asyncio.sleep(0)):
        self.name = unique("recording")
        super().__init__()
        self.act, self.starts = act, defaultdict(list)

    async def reconcile(self, key):
        self.starts[key].append(asyncio.get_running_loop().time())
        return await self.act(key)

    def metric(self, name, **labels):
        return REGISTRY.get_sample_value(f"muster_{name}", {"controller": self.name, **labels})

    def results(self):
        return {
            result: self.metric("reconciles_total", result=result) for result in ("ok", "error", "terminal")
        }

    def play(self, seconds, *script):
        """Runs that long, and returns each key's start times. A step is (time, key to add or function to call)."""

        async def main():
            for when, step in script:
                action = (step,) if callable(step) else (self.queue.add, step)
                asyncio.get_running_loop().call_at(when, *action)
            await race(self.run(), asyncio.sleep(seconds))

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(main())
        return {key: [round(start, 1) for start in starts] for key, starts in self.starts.items()}


def test_a_key_added_during_its_reconcile_runs_once_more_and_never_concurrently():
    controller = Recording(lambda key: asyncio.sleep(10))
    assert controller.play(100, (0, "a"), (0, "a"), (1, "a"), (2, "a"), (3, "b")) == {"a": [0, 10], "b": [3]}


def test_keys_wait_their_turn_when_all_workers_are_busy():
    controller = Recording(lambda key: asyncio.sleep(10))
    assert controller.play(100, *enumerate("abcd")) == {"a": [0], "b": [1], "c": [10], "d": [11]}


def test_a_returned_delay_counts_from_the_latest_reconcile():
    controller = Recording(lambda key: asyncio.sleep(0, 10))
    assert controller.play(30, (0, "a"), (15, "a")) == {"a": [0, 10, 15, 25]}


def test_the_earliest_of_several_delays_counts():
    controller = Recording()
    script = [(0, lambda delay=delay: controller.queue.add_after("a", delay)) for delay in (20, 5, 10)]
    assert controller.play(30, *script) == {"a": [5]}


def test_retries_back_off_to_a_cap_and_reset_after_a_success():
    async def act(key):
        if not 600 <= asyncio.get_running_loop().time() < 700:
            raise MusterError("no")

    controller = Recording(act)
    controller.play(701, (0, "a"), (700, "a"))
    gaps = [later - earlier for earlier, later in pairwise(at for at in controller.starts["a"] if at < 600)]
    assert gaps[0] < 0.1
    assert gaps[:10] == sorted(gaps[:10])
    assert all(MAX_RETRY_SECONDS * 0.7 < gap < MAX_RETRY_SECONDS + 0.1 for gap in gaps[12:])
    assert len([at for at in controller.starts["a"] if at >= 700]) > 3


def test_a_crashing_key_and_a_stuck_key_delay_no_other(caplog):
    async def act(key):
        if key == "crashing":
            raise KeyError(key)
        await asyncio.sleep(1000 if key == "stuck" else 0)

    controller = Recording(act)
    starts = controller.play(9, (0, "crashing"), (0, "stuck"), (1, "good"), (5, "good"))
    assert starts["good"] == [1, 5]
    assert caplog.records[0].fields == {"controller": controller.name, "key": "crashing"}
    assert caplog.records[0].exc_info


def test_a_terminal_error_waits_for_an_event_and_resets_the_backoff(caplog):
    async def act(key):
        now = asyncio.get_running_loop().time()
        raise TerminalError("fix the spec") if 100 <= now < 900 else MusterError("try again")

    controller = Recording(act)
    starts = controller.play(901, (0, "a"), (100, "a"), (500, "a"), (900, "a"))["a"]
    assert [at for at in starts if 100 < at < 900] == [500]
    assert len([at for at in starts if at >= 900]) > 3
    assert controller.results() == {"ok": 0, "terminal": 2, "error": len(starts) - 2}
    assert caplog.messages.count("reconcile failed; waiting for a change") == 2


def test_a_reconcile_that_hangs_is_cancelled_and_retried_and_frees_its_worker(caplog):
    async def act(key):
        if key == "stuck" and len(controller.starts[key]) == 1:
            await asyncio.Future()

    controller = Recording(act)
    controller.workers, controller.timeout = 1, 60
    assert controller.play(200, (0, "stuck"), (1, "next")) == {"stuck": [0, 60], "next": [60]}
    assert controller.results() == {"ok": 2, "error": 1, "terminal": 0}
    assert controller.metric("reconcile_timeouts_total") == 1
    [record] = caplog.records
    assert (record.fields["error"], record.exc_info) == ("the reconcile timed out after 60 s", None)


def test_a_timeout_inside_a_reconcile_is_an_ordinary_failure():
    async def act(key):
        async with asyncio.timeout(5):
            await asyncio.Future()

    controller = Recording(act)
    assert controller.play(9, (0, "a")) == {"a": [0, 5]}
    assert controller.results()["error"] == 1
    assert controller.metric("reconcile_timeouts_total") == 0


def test_queue_metrics_show_the_backlog_and_are_cleared_when_the_controller_stops():
    controller, gauges = Recording(lambda key: asyncio.sleep(10)), []

    def scrape():
        gauges.append((controller.metric("queue_depth"), controller.metric("longest_reconcile_seconds")))

    async def scrape_after_stop():
        scrape()

    controller.play(10.5, *enumerate("abcddd"), (7, scrape))
    asyncio.run(scrape_after_stop())
    assert gauges == [(2, 7), (0, 0)]
    assert controller.metric("queue_adds_total") == 4
    assert controller.metric("queue_wait_seconds_count") == 3
    assert controller.metric("queue_wait_seconds_sum") == pytest.approx(8)


@pytest.fixture
def informer():
    return Informer(None, NAMESPACES)


def change(informer, **labels):
    return lambda: informer.store("a", Object(ObjectMeta("a", labels=labels)))


def test_no_reconcile_runs_before_the_caches_have_synced(informer):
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
