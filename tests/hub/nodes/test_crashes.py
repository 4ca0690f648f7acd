"""The hub, NATS and agents are killed while operations run."""

import asyncio
import json
import random
import re
import signal
from functools import partial

import pytest

from muster.admin.nodes import fleet_nodes, operations
from muster.api.operation import OPERATIONS, StepInput
from muster.bus import subjects
from muster.bus.link import NatsLink
from muster.bus.messages import Empty, PollResponse, TaskPoll
from muster.clock import using
from muster.kube.client import Client
from muster.runtime.tasks import gather_all
from tests.support.clock import MovableClock
from tests.support.nodes import noop, shell
from tests.support.processes import is_running
from tests.support.waiting import eventually


def journal(machine):
    return json.loads((machine.config.state_dir / "journal.json").read_text())


async def test_a_result_survives_a_crash_of_the_hub_nats_and_the_agent_together(nats_site, hub, gate):
    site = nats_site
    hub_process = site.hub_process()
    await site.admits_nodes()
    node = await site.node(process=True)
    step = shell("work", [node], f"{gate.script}; echo precious", retries=3, parameters={"secretOutput": "o"})
    operation = await site.begin(step)
    await gate.reached()
    hub_process.kill()
    site.nats.child.kill()
    gate.open()
    await eventually(lambda: journal(node).get("result"))
    node.process.kill()

    for child in (site.nats.child, node.process, hub_process):
        child.start()
    assert (await site.outputs(await site.ends(operation), "work"))[node.name]["o"] == "precious"
    assert len(gate.visitors) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_no_attempt_starts_while_the_previous_agents_command_runs(site, gate, tmp_path, number):
    node = await site.node(process=True)
    script = f"trap '' TERM; exec 9> {tmp_path}/lock; flock -n 9 || touch {tmp_path}/overlap; {gate.script}"
    operation = await site.begin(shell("work", [node], script, retries=1))
    await gate.reached()
    node.process.send(number)
    await eventually(lambda: not node.process.alive)
    assert is_running(gate.visitors[0]) == (number == signal.SIGKILL)
    if number == signal.SIGTERM:
        assert node.process.last_log_line().endswith("info stopped")
        await node.reaches("False", "AgentStopped")

    node.process.start()
    await gate.reached(2)
    assert not is_running(gate.visitors[0])
    gate.open()
    await site.ends(operation)
    assert [outcome for *_, outcome in await site.attempts(operation)] == ["Interrupted", "Succeeded"]
    assert not (tmp_path / "overlap").exists()


async def test_a_task_whose_delivery_was_lost_is_given_again_but_only_to_the_same_journal(site):
    node = await site.node()
    await node.stop()

    async def take_task(link, executor):
        subject = subjects.to_hub(node.key.public, subjects.POLL)
        return (await link.ask(subject, TaskPoll(executor), PollResponse)).task

    for executor, outcomes in [
        (journal(node)["id"], ["Succeeded"]),
        ("another", ["Interrupted", "Succeeded"]),
    ]:
        operation = await site.begin(noop("work", [node], retries=1))
        await eventually(lambda operation=operation: site.attempts(operation))
        async with node.link().connect_once() as link:
            await eventually(partial(take_task, link, executor))
        await node.start()
        await site.ends(operation)
        assert [outcome for *_, outcome in await site.attempts(operation)] == outcomes
        await node.stop()


async def test_a_silent_node_blocks_the_target_until_the_user_abandons_its_task(site, hub, gate):
    lost, other = await gather_all(site.node(process=True), site.node())
    holder = await site.begin(shell("work", [lost], gate.script, retries=3), target="t")
    await gate.reached()
    lost.process.kill()
    queued = await site.begin(noop("next", [other]), noop("later", [lost]), target="t")
    await operations.cancel(hub, holder.name)
    await site.until(holder, lambda current: "stopping" in current.status.message)
    await site.run(noop("marker", [other]))
    assert (await site.attempts(holder), await site.attempts(queued)) == (
        [("work", lost.name, "Running")],
        [],
    )

    await operations.cancel(hub, holder.name, abandon=True)
    await site.ends(holder, "Cancelled")
    await site.until(queued, lambda current: len(current.status.steps) == 2)
    await fleet_nodes.remove_nodes(hub, [lost.name], force=True, timeout=60)
    await site.ends(queued, "Failed")

    await (await site.machine(lost.name).join()).start()
    retried = await site.ends(await operations.retry(hub, queued.name), "Failed")
    assert "the node has been removed" in retried.status.message
    assert len(await site.attempts(queued)) == 2


def traced_steps(machine, folder):
    """Two steps, of which the second needs the first's secret. Each run of either leaves a line in `trace`."""
    return [
        shell(
            "make",
            [machine],
            f"echo make >> {folder}/trace; echo key",
            retries=10,
            parameters={"secretOutput": "o"},
        ),
        shell(
            "use",
            [machine],
            f"echo use $(cat) >> {folder}/trace",
            retries=10,
            inputs=[StepInput("stdin", "o", "make")],
        ),
    ]


async def test_a_hub_that_dies_after_each_of_its_writes_runs_every_step_once(
    site, hub, tmp_path, monkeypatch
):
    with using(node_clock := MovableClock()):  # Advanced so that the node soon resends to a hub that died.
        node = await site.node()
    request, written, died = Client.request, [], asyncio.Event()

    async def request_then_die(client, method, path, *arguments, **options):
        fatal = client is not hub and method != "GET" and re.search("/(operations|nodetasks|secrets)", path)
        if fatal and died.is_set():
            await asyncio.Future()
        answer = await request(client, method, path, *arguments, **options)
        write = path, re.sub(r"resourceVersion\W+\d+", "", repr(arguments))
        if fatal and write not in written:  # A write that each new hub repeats is not counted again.
            written.append(write)
            died.set()
            await asyncio.Future()
        return answer

    async def death_or_end():
        return died.is_set() or (await hub.get(OPERATIONS, operation.name)).ended

    monkeypatch.setattr(Client, "request", request_then_die)
    operation = await site.begin(*traced_steps(node, tmp_path))
    while await node_clock.advance_until(death_or_end, step=1) and died.is_set():
        await site.stop_hub()
        died.clear()
        await site.start_hub()
    await site.ends(operation)
    assert (tmp_path / "trace").read_text() == "make\nuse key\n"
    assert len(await site.attempts(operation)) == 2
    assert len(written) >= 6


async def test_losing_each_assignment_and_acknowledgement_in_a_nats_crash_repeats_no_step(
    site, tmp_path, monkeypatch
):
    node, reply, lost = await site.node(), NatsLink.reply, []

    async def drop_first_reply(link, subject, message):
        steps = (tmp_path / "trace").read_text() if (tmp_path / "trace").exists() else ""
        moment = type(message), steps
        is_acknowledgement = isinstance(message, Empty) and journal(node).get("result")
        if (is_acknowledgement or getattr(message, "task", None)) and moment not in lost:
            lost.append(moment)
            site.nats.child.kill()
            site.nats.child.start()
        else:
            await reply(link, subject, message)

    monkeypatch.setattr(NatsLink, "reply", drop_first_reply)
    operation = await site.run(*traced_steps(node, tmp_path))
    await eventually(lambda: len(lost) == 4)
    assert (tmp_path / "trace").read_text() == "make\nuse key\n"
    assert len(await site.attempts(operation)) == 2


async def test_a_connection_that_breaks_with_data_unsent_reconnects(site):
    link = (await site.machine().join()).link()
    site.background.start(link.run())
    await link.connected.wait()
    broken = link._client
    broken._flusher_task.cancel()  # So that the data is still waiting when the break is seen.
    await link.send(subjects.to_hub(link.login.key.public, subjects.LEASE), b"{}")

    async def reset():
        raise ConnectionResetError

    broken._transport.drain = reset
    site.nats.child.kill()
    site.nats.child.start()
    await eventually(lambda: link._client not in (None, broken))


DYING_AGENT = """
import os, sys
from muster.cli.main import main
from muster.node import tasks

write, fatal, moments = tasks.write_record, int(sys.argv.pop(1)), iter(range(99))

def write_or_die(*arguments):
    next(moments) == fatal and os.kill(os.getpid(), 9)
    write(*arguments)
    next(moments) == fatal and os.kill(os.getpid(), 9)

tasks.write_record = write_or_die
main()
"""


async def test_an_agent_that_dies_before_or_after_each_entry_in_its_journal(site, tmp_path):
    """The entries say that a task begins, what its result is, and that the hub has that."""
    cases = [(1, 1), (1, 2), (2, 2), (1, 1), (1, 1), (1, 1)]  # How often the command runs, and the attempts.

    async def die_at(moment):
        node, trace = await site.node(), tmp_path / f"trace{moment}"
        await node.stop()
        node.process.command[1:3] = ["-c", DYING_AGENT, str(moment)]
        operation = await site.begin(shell("work", [node], f"echo >> {trace}", retries=1))
        node.process.start()
        await eventually(lambda: not node.process.alive)
        await node.start()
        await site.ends(operation)
        return len(trace.read_text()), len(await site.attempts(operation))

    assert await gather_all(*map(die_at, range(len(cases)))) == cases


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_kills_at_random_moments_lose_no_result_and_overlap_no_attempt(nats_site, hub, tmp_path):
    site, rng, kills = nats_site, random.Random(1), 60
    victims = [site.hub_process(), site.nats.child]
    await site.admits_nodes()
    machines = await gather_all(site.node(process=True), site.node(process=True))
    victims += [machine.process for machine in machines]
    trace = tmp_path / "trace"
    trace.touch()
    guarded = (
        f"exec 9> {tmp_path}/lock; flock -n 9 || touch {tmp_path}/overlap; sleep 0.05; echo $MUSTER_TASK"
    )
    steps = [
        shell(f"s{n}", [machines[n % 2]], f"echo $MUSTER_TASK >> {trace}; {guarded}", retries=10)
        for n in range(kills * 2 + 4)
    ]
    operation = await site.begin(*steps)
    for turn in range(kills):
        await eventually(lambda turn=turn: len(trace.read_text().split()) > turn * 2)
        await asyncio.sleep(rng.uniform(0, 0.15))
        victims[turn % 4].kill()
        victims[turn % 4].start()
    await site.ends(operation)

    tasks, begun = await operations.tasks_of(hub, operation), trace.read_text().split()
    succeeded = [task for task in tasks if task.phase == "Succeeded"]
    assert not (tmp_path / "overlap").exists()
    assert len(begun) == len(set(begun))
    assert sorted(task.spec.step for task in succeeded) == sorted(step.name for step in steps)
    assert {task.metadata.uid for task in succeeded} <= set(begun)
    # Only an agent's death, at most one attempt each, may cost an attempt.
    assert {task.status.reason for task in tasks} <= {"", "Interrupted"}
    assert len(tasks) - len(succeeded) <= kills // 2
