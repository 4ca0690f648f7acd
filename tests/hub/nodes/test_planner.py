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
from muster.api.reasons import operation as reasons
from muster.api.times import timestamp
from muster.hub.nodes import planner


def node(name, ready=True, uid=""):
    status = FleetNodeStatus(conditions=[condition(READY, ready, "Reason", "")])
    return FleetNode(metadata=ObjectMeta(name=name, uid=uid or name), status=status)


class Simulation:
    def __init__(self, steps, nodes, **spec):
        self.nodes, self.tasks, self.now = {machine.name: machine for machine in nodes}, [], 1000
        self.operation = Operation(metadata=ObjectMeta(name="op"), spec=OperationSpec("t", steps, **spec))
        uids = planner.pinned_node_uids(self.operation, self.nodes.get)
        self.operation.status = OperationStatus("Running", node_uids=uids, start_time=timestamp(self.now))

    def decide(self, waited=0):
        waits = {task.name: waited for task in self.tasks}
        return planner.decide(self.operation, self.tasks, self.nodes.get, self.now, waits)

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


def check(simulation, update):
    spec, steps = simulation.operation.spec, {step.name: step for step in simulation.operation.spec.steps}
    for attempt in update.start:
        step = steps[attempt.step]
        earlier = [task for task in simulation.tasks if (task.spec.step, task.spec.node) == attempt[:2]]
        assert not spec.cancel
        assert simulation.nodes[attempt.node].metadata.uid == attempt.node
        assert all(map(simulation.done, spec.steps[: spec.steps.index(step)]))
        assert all(task.phase in ("Failed", "Cancelled") for task in earlier)
        assert attempt.number == len(earlier) + 1
        assert sum(task.spec.retry == spec.retry for task in earlier) <= step.retries
        assert step.run_on == "All" or (len(update.start), simulation.active, simulation.done(step)) == (
            1,
            [],
            False,
        )
    for ending in update.end:  # Time alone never ends a running task.
        assert ending.task.phase == "Pending" or ending.reason == reasons.NODE_REMOVED
    if update.status.phase != "Running":
        assert not simulation.active
        assert (update.status.phase == "Succeeded") == all(map(simulation.done, spec.steps))


def disturb(simulation, rng):
    simulation.now += rng.choice([0, 1, 40])
    for task in simulation.active:
        if rng.random() < 0.4 and task.phase == "Pending":
            task.status = TaskStatus("Running")
        elif rng.random() < 0.4 and task.phase == "Running":
            simulation.end(task, rng.choice(["Succeeded", "Succeeded", "Failed"]))
    if rng.random() < 0.02:
        simulation.operation.spec.cancel = True
    if rng.random() < 0.01:
        simulation.nodes["a"] = node("a", uid="another machine")


def play(seed):
    rng = random.Random(seed)
    steps = [
        Step(f"s{n}", "noop", rng.sample("abc", rng.randint(1, 3)), rng.choice(["All", "Any"]))
        for n in range(rng.randint(1, 4))
    ]
    steps = [replace(step, retries=rng.randint(0, 2)) for step in steps]
    nodes = [node(name, rng.random() < 0.8) for name in "abc"]
    simulation = Simulation(steps, nodes, timeout_seconds=rng.choice([200, 5400]))
    for _ in range(1000):
        check(simulation, update := simulation.decide(waited=rng.choice([0] * 20 + [301])))
        writes = [lambda ending=ending: simulation.end(*ending) for ending in update.end]
        writes += [lambda task=task: setattr(task.spec, "cancel", True) for task in update.stop]
        writes += [lambda attempt=attempt: simulation.start(attempt) for attempt in update.start]
        writes += [lambda update=update: setattr(simulation.operation, "status", update.status)]
        # The hub may die after any.
        for write in writes[: rng.choice([None, rng.randrange(len(writes))])]:
            write()
        operation = simulation.operation
        if operation.ended and (operation.phase == "Succeeded" or operation.spec.retry == 2):
            return operation.phase
        if operation.ended:
            operation.spec = replace(operation.spec, retry=operation.spec.retry + 1, cancel=False)
            resumed = {
                "phase": "Running",
                "retry": operation.spec.retry,
                "start_time": timestamp(simulation.now),
            }
            operation.status = replace(operation.status, **resumed)
        disturb(simulation, rng)
    pytest.fail(f"seed {seed} does not end: {simulation.operation.status}")


def test_no_order_of_events_overlaps_repeats_or_skips_a_step():
    outcomes = Counter(map(play, range(1000)))
    assert outcomes.keys() == {"Succeeded", "Failed", "Cancelled"}


def test_with_any_node_a_ready_one_is_asked_first():
    simulation = Simulation([Step("s", "noop", ["down", "up"], "Any")], [node("down", False), node("up")])
    assert simulation.decide().start == [planner.NewAttempt("s", "up", 1)]


def test_a_message_about_a_thousand_nodes_stays_short():
    names = [f"n{number:03}" for number in range(1000)]
    update = Simulation([Step("s", "noop", names)], map(node, names)).decide()
    assert (len(update.start), update.status.message) == (1000, "s: n000, n001, n002 and 997 more: running")
