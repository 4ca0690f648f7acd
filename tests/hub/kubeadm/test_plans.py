"""The pure part: which steps a cluster gets, and what their outcomes leave in its status."""

from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.api.kubeadm import DELETION, KubeadmCluster
from muster.api.node import CLUSTER_LABEL, FleetNode
from muster.api.operation import NodeTask, Operation, StepStatus, new_operation
from muster.api.times import timestamp
from muster.hub.kubeadm import chores, outcomes
from muster.hub.kubeadm.changes import plan_change
from muster.hub.kubeadm.checks import Blocked
from muster.hub.kubeadm.steps import operation_name
from muster.hub.nodes.plan import flaw
from muster.node.kubeadm import ACTIONS

DAY = 86400
NOW = 1_800_000_000


class Ground:
    """A cluster on nodes named by letters."""

    def __init__(self, control_plane="a", workers="", **spec):
        self.spec = {"version": "1.33.4", "controlPlane": [*control_plane], "workers": [*workers]} | spec
        self.cluster = self._read(self.spec)
        self.down, self.labels, self.now = set(), {}, NOW

    def _read(self, spec):
        return msgspec.convert(
            {"metadata": {"name": "edge", "uid": "12345678"}, "spec": spec}, KubeadmCluster
        )

    def find(self, name):
        if name == "nowhere":
            return None
        number = int(name) if name.isdigit() else int(name, 36)
        host = {"nodeIP": f"192.168.{number // 256}.{number % 256}", "machineID": name}
        ready = {"type": "Ready", "status": str(name not in self.down), "reason": "R", "message": ""}
        status = {"host": host, "conditions": [ready | {"lastTransitionTime": timestamp(0)}]}
        metadata = {"name": name, "labels": self.labels.get(name, {})}
        return msgspec.convert({"metadata": metadata, "status": status}, FleetNode)

    def plan(self, **changes):
        self.spec |= changes
        self.cluster.spec = self._read(self.spec).spec
        return plan_change(self.cluster, self.find, "https://hub")

    def ask(self, type, name=""):
        return chores.plan_request(self.cluster, self.find, type, f"{name}/1")

    def due(self):
        return chores.plan_due(self.cluster, self.find, self.now, settled=True)

    def run(self, plan, fail=None):
        """Every step succeeds up to the one named. Each must be one that a node can read."""
        name = operation_name(self.cluster)
        body = msgspec.to_builtins(new_operation(name, "cluster/edge", plan.steps))
        operation, tasks = msgspec.convert(body, Operation), []
        assert flaw(operation) == ""
        operation.status.phase = "Failed" if fail else "Succeeded"
        operation.status.steps = []
        outputs = {
            "path": "/b",
            "sha256": "0",
            "size": "1",
            "certificatesExpire": timestamp(self.now + 365 * DAY),
        }
        for step in plan.steps:
            inputs = {each.name: "value" for each in step.inputs}
            msgspec.convert(step.parameters | inputs, ACTIONS[step.action].parameters)
            operation.status.steps.append(
                StepStatus(step.name, "Failed" if step.name == fail else "Succeeded")
            )
            if step.name == fail:
                break
            for node in step.nodes[: 1 if step.run_on == "Any" else None]:
                spec = {"operation": name, "step": step.name, "node": node, "nodeUID": "", "attempt": 1}
                status = {"outputs": outputs, "endTime": timestamp(self.now)}
                tasks.append(msgspec.convert({"metadata": {}, "spec": spec, "status": status}, NodeTask))
        status = outcomes.begun(self.cluster.status, name, plan.intent)
        self.cluster.status = outcomes.ended(status, operation, plan.intent, tasks, self.now)
        return self

    def build(self):
        return self.run(self.plan())


def steps(plan):
    return {step.name: "".join(step.nodes) for step in plan.steps}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"controlPlane": ["a", "b"]}, "1, 3 or 5"),
        ({"workers": ["a"]}, "a is named twice"),
        ({"workers": ["nowhere"]}, "there is no node nowhere"),
        ({"workers": ["x"]}, "x is not Ready"),
        ({"workers": ["y"]}, "y belongs to the cluster other"),
        ({"version": "1.30.1"}, "too old"),
        ({"mirror": "https://mirror.test"}, "leave out any scheme"),
        ({"controlPlaneEndpoint": "a b"}, "not HOST"),
        ({"network": {"podCIDR": "10.96.0.0/16"}}, "overlaps"),
        ({"network": {"podCIDR": "192.168.0.0/16"}}, "a's address"),
        ({"network": {"podCIDR": "10.1.0.0/24"}, "workers": ["b"]}, "too small"),
        ({"packages": {"bundle": "http://files.test/b.tar"}}, "needs its checksum"),
        ({"packages": {"bundle": "https://me:secret@files.test/b.tar"}}, "holds a password"),
        ({"packages": {"downloads": {"runc": "https://me:secret@files.test/runc"}}}, "holds a password"),
        ({"packages": {"downloads": {"runc": "files.test/runc"}}}, "no http or https URL"),
        ({"kubeadm": {"clusterConfiguration": {"etcd": {"local": {"dataDir": "/d"}}}}}, "etcd.local.dataDir"),
        ({"backup": {"every": "soon"}}, "soon"),
        ({"hub": {"agentImage": "not an image"}}, "not an image"),
    ],
)
def test_a_cluster_that_cannot_be_built_is_refused_with_the_cause(spec, cause):
    ground = Ground()
    ground.down, ground.labels = {"x"}, {"y": {CLUSTER_LABEL: "other"}}
    with pytest.raises(Blocked, match=cause):
        ground.plan(**spec)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"version": "1.35.0"}, "one minor version at a time"),
        ({"version": "1.33.3"}, "cannot go back"),
        ({"version": "1.9.9"}, "too old"),
        ({"network": {"podCIDR": "10.1.0.0/16"}}, "network cannot change"),
        ({"controlPlane": ["b"], "workers": ["a"]}, "cannot change its role"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused_with_the_cause(spec, cause):
    with pytest.raises(Blocked, match=cause):
        Ground("a", "b").build().plan(**spec)


def test_versions_are_compared_as_numbers_and_each_node_is_drained_before_its_kubelet_changes():
    names = list(steps(Ground("a", "b").build().plan(version="1.33.10")))
    order = ["stage", "backup", "upgrade-1", "drain-1", "kubelet-1", "uncordon-1", "drain-2", "kubelet-2"]
    assert [name for name in names if name in order] == order


def test_an_upgrade_can_be_taken_back_only_until_it_has_changed_a_node():
    ground = Ground("a", "b").build()
    ground.run(ground.plan(version="1.34.3"), fail="stage")
    ground.run(ground.plan(version="1.33.4"))
    ground.run(ground.plan(version="1.34.3"), fail="drain-2")
    with pytest.raises(Blocked, match="must be finished first"):
        ground.plan(version="1.33.4")


def test_the_largest_upgrade_fits_in_one_operation():
    ground = Ground("abcde", [f"{number:063}" for number in range(1000, 1250)])
    plan = ground.build().plan(version="1.34.3")
    assert len(plan.steps) <= 256
    assert len(msgspec.json.encode([plan.steps, plan.intent])) < 1_000_000
    assert len(msgspec.json.encode(msgspec.json.encode(plan.intent).decode())) < 256 * 1024  # An annotation.


def test_a_worker_joins_through_any_control_plane_node_and_one_that_was_down_is_caught_up():
    ground = Ground("abc").build()
    ground.down = {"a"}
    plan = ground.plan(workers=["d"])
    assert [step.name for step in plan.steps if "a" in step.nodes and step.run_on == "All"] == []
    assert steps(plan)["invite"] == "abc"
    ground.run(plan)
    ground.down = set()
    assert steps(ground.due()) == {"announce": "a"}


def test_a_restore_needs_every_control_plane_node_and_stops_nothing_before_it_has_heard_from_each():
    ground = Ground("abc").build()
    ground.run(ground.ask("backup", "good"))
    assert list(steps(ground.ask("restore", "good")).items())[:3] == [
        (name, "abc") for name in ("verify", "roll-call", "stop")
    ]
    assert ground.run(ground.ask("restore", "good"), fail="roll-call").cluster.status.failure == ""
    ground.down = {"b"}
    with pytest.raises(Blocked, match="b is not Ready"):
        ground.ask("restore", "good")


def test_a_restore_that_leaves_the_cluster_unhealthy_is_a_failure_and_no_backup_displaces_the_good_one():
    ground = Ground(backup={"every": "1h", "keep": 1}).build()
    name = ground.run(ground.due()).cluster.status.backups[0].name
    assert ground.run(ground.ask("restore", name), fail="check").cluster.status.failure
    assert [step.parameters["fresh"] for step in ground.plan().steps] == [True]  # What a retry does.
    ground.now += DAY
    assert ground.due() > 300 * DAY
    assert ground.run(ground.ask("restore", name)).cluster.status.failure == ""
    assert "backup" in steps(ground.due())


def test_scheduled_backups_displace_only_scheduled_ones_and_only_when_they_succeed():
    ground = Ground(backup={"every": "1h", "keep": 2}).build()
    ground.run(ground.ask("backup", "mine"))
    for _ in range(4):
        assert ground.run(ground.due()).due() == 3600
        ground.now += 3600
    kept = ground.cluster.status.backups
    assert [each.scheduled for each in kept] == [False, True, True]
    assert ground.run(ground.due(), fail="backup").cluster.status.backups == kept
    assert ground.due() == 300


def test_certificates_are_renewed_a_month_before_they_end():
    ground = Ground().build()
    assert ground.due() == 335 * DAY
    ground.now += 335 * DAY
    assert "renew" in steps(ground.due())
    assert ground.run(ground.due()).due() == 335 * DAY


def test_a_deletion_waits_for_a_node_that_is_down_unless_it_is_forced():
    ground = Ground("a", "b").build()
    ground.down = {"b"}
    with pytest.raises(Blocked, match="b is not Ready"):
        chores.delete(ground.cluster, ground.find)
    ground.cluster.metadata.annotations = {DELETION: "force"}
    assert steps(chores.delete(ground.cluster, ground.find)) == {"reset": "a"}


def test_another_agent_image_is_rolled_out():
    ground = Ground(hub={"agentImage": "muster:1"}).build()
    plan = ground.plan(hub={"agentImage": "muster:2"})
    assert steps(plan) == {"agent": "a"}
    assert ground.run(plan).plan() is None


def test_a_failed_creation_is_resumed_unless_it_is_to_be_another_cluster():
    ground = Ground("a", "b")
    ground.run(ground.plan(), fail="join")
    assert "wipe" not in steps(ground.plan(workers=["b", "c"]))
    assert steps(ground.plan(version="1.34.3"))["wipe"] == "ab"


EDITS = st.tuples(
    st.sampled_from(["a", "abc", "bcd", "d", "abd"]),
    st.sets(st.sampled_from("efg")),
    st.sets(st.sampled_from("abcdefg"), max_size=1),
    st.none() | st.integers(0, 30),
)


@settings(max_examples=150)
@given(st.lists(EDITS, max_size=6))
def test_whatever_fails_no_wanted_member_is_wiped_none_is_lost_track_of_and_the_cluster_converges(edits):
    ground = Ground("abc", "e").build()
    touched, inside = set("abce"), set("abce")

    def carry_out(plan, fail=None):
        members = ground.cluster.status.built.members
        wanted = {*ground.spec["controlPlane"], *ground.spec["workers"]}
        serving = {each.name for each in members if each.phase == "Joined"} & wanted
        failing = None if fail is None else plan.steps[fail % len(plan.steps)].name
        for step in plan.steps:
            if step.action == "kubeadm.reset":
                assert (inside & wanted).isdisjoint(step.nodes)
                touched.difference_update(() if step.name == failing else step.nodes)
            elif step.action in ("kubeadm.forget", "kubeadm.drain"):
                assert serving.isdisjoint(step.parameters["nodes"])
                assert set(step.nodes).isdisjoint(step.parameters["nodes"])
            elif step.action == "kubeadm.prepare":
                touched.update(step.nodes)
            if step.name == failing:
                break
            if step.action == "kubeadm.join":
                inside.update(step.nodes)
            elif step.action == "kubeadm.forget":
                inside.difference_update(step.parameters["nodes"])
        members = ground.run(plan, failing).cluster.status.built.members
        assert {each.name for each in members if each.phase == "Joined"} <= inside
        assert inside & set("abcd")
        assert touched <= {each.name for each in members}
        assert len({each.pod_cidr for each in members}) == len(members)

    for servers, workers, ground.down, fail in edits:
        with suppress(Blocked):
            if plan := ground.plan(controlPlane=[*servers], workers=sorted(workers)):
                carry_out(plan, fail)
    ground.down = set()
    if plan := ground.plan():
        carry_out(plan)
    ground.now += DAY
    if not isinstance(due := ground.due(), int | float):
        carry_out(due)
    assert ground.plan() is None
    assert touched == inside == {*ground.spec["controlPlane"], *ground.spec["workers"]}
