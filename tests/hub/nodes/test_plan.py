"""The planner against a model of nodes that start, succeed, fail and vanish in any order."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from muster.api.conditions import condition
from muster.api.meta import ObjectMeta
from muster.api.node import READY, FleetNode, FleetNodeStatus
from muster.api.operation import (
    NodeTask,
    Operation,
    OperationSpec,
    OperationStatus,
    Step,
    TaskSpec,
    TaskStatus,
)
from muster.api.times import timestamp
from muster.hub.nodes import plan


def node(name, ready=True, uid=""):
    status = FleetNodeStatus(conditions=[condition(READY, ready, "Reason", "")])
    return FleetNode(metadata=ObjectMeta(name=name, uid=uid or name), status=status)


class World:
    def __init__(self, steps, nodes, **spec):
        self.nodes, self.tasks, self.now = {each.name: each for each in nodes}, [], 1000
        self.operation = Operation(metadata=ObjectMeta(name="op"), spec=OperationSpec("t", steps, **spec))
        uids = plan.pinned(self.operation, self.nodes.get)
        self.operation.status = OperationStatus("Running", node_uids=uids, start_time=timestamp(self.now))

    def decide(self, waited=0):
        waits = {task.name: waited for task in self.tasks}
        return plan.decide(self.operation, self.tasks, self.nodes.get, self.now, waits)

    def start(self, attempt):
        spec = TaskSpec(
            "op", attempt.step, attempt.node, attempt.node, attempt.number, self.operation.status.retry
        )
        self.tasks.append(NodeTask(metadata=ObjectMeta(name=str(attempt)), spec=spec))

    def end(self, task, phase, reason="", message=""):
        task.status = TaskStatus(phase, reason, message, end_time=timestamp(self.now))

    @property
    def active(self):
        return [task for task in self.tasks if not task.ended]

    def done(self, step):
        nodes = {
            task.spec.node for task in self.tasks if (task.spec.step, task.phase) == (step.name, "Succeeded")
        }
        return nodes == set(step.nodes) if step.run_on == "All" else bool(nodes)


def check(world, move):
    spec, steps = world.operation.spec, {step.name: step for step in world.operation.spec.steps}
    for attempt in move.start:
        step = steps[attempt.step]
        earlier = [task for task in world.tasks if (task.spec.step, task.spec.node) == attempt[:2]]
        assert not spec.cancel
        assert world.nodes[attempt.node].metadata.uid == attempt.node
        assert all(map(world.done, spec.steps[: spec.steps.index(step)]))
        assert all(task.phase in ("Failed", "Cancelled") for task in earlier)
        assert attempt.number == len(earlier) + 1
        assert sum(task.spec.retry == spec.retry for task in earlier) <= step.retries
        assert step.run_on == "All" or (len(move.start), world.active, world.done(step)) == (1, [], False)
    for ending in move.end:  # Time alone never ends a running task.
        assert ending.task.phase == "Pending" or ending.reason == plan.NODE_REMOVED
    if move.status.phase != "Running":
        assert not world.active
        assert (move.status.phase == "Succeeded") == all(map(world.done, spec.steps))


def disturb(world, chance):
    world.now += chance.choice([0, 1, 40])
    for task in world.active:
        if chance.random() < 0.4 and task.phase == "Pending":
            task.status = TaskStatus("Running")
        elif chance.random() < 0.4 and task.phase == "Running":
            world.end(task, chance.choice(["Succeeded", "Succeeded", "Failed"]))
    if chance.random() < 0.02:
        world.operation.spec.cancel = True
    if chance.random() < 0.01:
        world.nodes["a"] = node("a", uid="another machine")


def play(seed):
    chance = random.Random(seed)
    steps = [
        Step(f"s{n}", "noop", chance.sample("abc", chance.randint(1, 3)), chance.choice(["All", "Any"]))
        for n in range(chance.randint(1, 4))
    ]
    steps = [replace(step, retries=chance.randint(0, 2)) for step in steps]
    nodes = [node(name, chance.random() < 0.8) for name in "abc"]
    world = World(steps, nodes, timeout_seconds=chance.choice([200, 5400]))
    for _ in range(1000):
        check(world, move := world.decide(waited=chance.choice([0] * 20 + [301])))
        writes = [lambda ending=ending: world.end(*ending) for ending in move.end]
        writes += [lambda task=task: setattr(task.spec, "cancel", True) for task in move.stop]
        writes += [lambda attempt=attempt: world.start(attempt) for attempt in move.start]
        writes += [lambda move=move: setattr(world.operation, "status", move.status)]
        for write in writes[
            : chance.choice([None, chance.randrange(len(writes))])
        ]:  # The hub may die after any.
            write()
        operation = world.operation
        if operation.ended and (operation.phase == "Succeeded" or operation.spec.retry == 2):
            return operation.phase
        if operation.ended:
            operation.spec = replace(operation.spec, retry=operation.spec.retry + 1, cancel=False)
            resumed = {"phase": "Running", "retry": operation.spec.retry, "start_time": timestamp(world.now)}
            operation.status = replace(operation.status, **resumed)
        disturb(world, chance)
    pytest.fail(f"seed {seed} does not end: {world.operation.status}")


def test_no_order_of_events_overlaps_repeats_or_skips_a_step():
    outcomes = Counter(map(play, range(1000)))
    assert outcomes.keys() == {"Succeeded", "Failed", "Cancelled"}


def test_with_any_node_a_ready_one_is_asked_first():
    world = World([Step("s", "noop", ["down", "up"], "Any")], [node("down", False), node("up")])
    assert world.decide().start == [plan.Attempt("s", "up", 1)]


def test_a_message_about_a_thousand_nodes_stays_short():
    names = [f"n{number:03}" for number in range(1000)]
    move = World([Step("s", "noop", names)], map(node, names)).decide()
    assert (len(move.start), move.status.message) == (1000, "s: n000, n001, n002 and 997 more: running")
