"""Long computations leave the event loop, and namespaces take turns. Shown by order and by counts, not by time."""

import asyncio
import itertools
import threading
import time

import pytest

from muster.formats.cel import Budget, Dialect, compile_expression
from muster.runtime import cpu
from muster.runtime.controller import Controller
from muster.runtime.cpu import Abandoned, CpuJob, CpuShares, checkpoint
from muster.runtime.queue import FairQueue
from tests.support.waiting import eventually


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("computation")]


def until(event):
    def work():
        while not event.is_set():
            checkpoint()
        return threading.current_thread()

    return work


async def test_a_short_computation_needs_no_thread_and_lets_nothing_run_in_between():
    ran = []
    asyncio.get_running_loop().call_soon(ran.append, "other")
    assert await CpuJob(CpuShares(), "a").run(threading.current_thread) is threading.main_thread()
    assert ran == []


async def test_a_long_computation_holds_up_only_its_own_namespaces_long_ones():
    shares, first, second, other = CpuShares(), *(threading.Event() for _ in range(3))
    tasks = [
        asyncio.create_task(CpuJob(shares, namespace).run(until(event)))
        for namespace, event in (("a", first), ("a", second), ("b", other))
    ]
    await eventually(lambda: len(threads()) == 2 and shares._budgets["a"].users == 2)
    assert await CpuJob(shares, "a").run(lambda: "short") == "short"
    second.set()
    other.set()
    assert await tasks[2] is not threading.main_thread()
    assert not tasks[1].done()
    first.set()
    await asyncio.gather(*tasks)
    await eventually(lambda: not threads())


@pytest.mark.parametrize("error", [Abandoned, asyncio.CancelledError])
async def test_an_unwanted_computation_ends_whether_it_runs_or_waits(error):
    shares = CpuShares()
    jobs = [CpuJob(shares, "a") for _ in range(2)]
    tasks = [asyncio.create_task(job.run(until(threading.Event()))) for job in jobs]
    await eventually(lambda: threads() and shares._budgets["a"].users == 2)
    for job, task in reversed(list(zip(jobs, tasks, strict=True))):
        job.abandon() if error is Abandoned else task.cancel()
        with pytest.raises(error):
            await task
    await eventually(lambda: not threads())


def test_a_namespace_pauses_once_its_burst_is_used():
    budget = cpu._NamespaceBudget()
    assert budget.charge(cpu.BURST_SECONDS / 2, 0.25) == 0
    assert budget.charge(cpu.BURST_SECONDS / 2 + 100, 0.25) == pytest.approx(400, rel=0.05)


async def test_namespaces_take_turns_on_the_event_loop_and_other_tasks_run_in_between():
    shares, order, ticks = CpuShares(), [], itertools.count()

    def work(namespace):
        order.append(namespace)
        end = time.thread_time() + cpu.INLINE_SECONDS
        while time.thread_time() < end:
            pass

    async def tick():
        while True:
            order.append(next(ticks))
            await asyncio.sleep(0)

    ticking = asyncio.create_task(tick())
    await asyncio.gather(*(CpuJob(shares, name).run(lambda name=name: work(name)) for name in "aaaaaabb"))
    ticking.cancel()
    assert "".join(each for each in order if isinstance(each, str)) == "aababaaa"
    assert not any(isinstance(a, str) and isinstance(b, str) for a, b in itertools.pairwise(order))


def test_checkpoints_are_passed_inside_one_expression_and_do_not_change_its_cost():
    digits, calls = list(range(100)), []
    program = compile_expression(f"{digits}.all(a, {digits}.all(b, a + b >= 0))", Dialect.RULE)
    plain, checked = Budget(), Budget(checkpoint=lambda: calls.append(1))
    assert program.test({}, budget=plain)
    assert program.test({}, budget=checked)
    assert checked.spent == plain.spent
    assert len(calls) >= plain.spent // 11_000 > 10


async def test_a_fair_queue_serves_namespaces_in_turn():
    queue, taken = FairQueue("test"), []
    for key in "a/1", "a/2", "a/3", "b/1", "b/2", "cluster-scoped":
        queue.add(key)
    while queue:
        taken.append(await queue.take())
        queue.done(taken[-1])
    assert taken == ["a/1", "b/1", "cluster-scoped", "a/2", "b/2", "a/3"]


async def test_namespaces_that_hold_every_worker_block_no_other(background):
    class Stuck(Controller):
        name, workers, fair = "stuck", 2, True

        async def reconcile(self, key):
            started.append(key)
            if key.startswith("hog"):
                await asyncio.Future()

    controller, started = Stuck(), []
    for number in range(5):
        controller.queue.add(f"hog1/{number}")
    background.start(controller.run())
    await eventually(lambda: len(started) == 2)
    for key in "hog2/0", "hog2/1", "team/0", "team/1":
        controller.queue.add(key)
    await eventually(lambda: "team/1" in started)
    assert started == ["hog1/0", "hog1/1", "hog2/0", "team/0", "team/1"]
