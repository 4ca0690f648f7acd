"""Which steps a cluster gets, and what their results leave in its status."""

from contextlib import suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.api.conditions import find
from muster.api.kubeadm import DELETION_ANNOTATION, KubeadmCluster
from muster.api.node import CLUSTER_LABEL, FleetNode
from muster.api.operation import NodeTask, Operation, StepStatus, new_operation
from muster.api.times import timestamp
from muster.hub.kubeadm import status_updates
from muster.hub.nodes.planner import spec_problem
from muster.kubeadm import maintenance
from muster.kubeadm.backup_schedule import with_overdue
from muster.kubeadm.changes import plan_change
from muster.kubeadm.plan import next_operation_name
from muster.kubeadm.validation import PlanBlocked
from muster.node.kubeadm import ACTIONS

DAY = 86400
NOW = 1_800_000_000


class Simulation:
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

    def request(self, type, name=""):
        return maintenance.plan_request(self.cluster, self.find, type, f"{name}/1")

    def due(self):
        return maintenance.plan_due(self.cluster, self.find, self.now, matches_spec=True)

    def run(self, plan, fail=None):
        """Every step succeeds up to the one named. Each must be one that a node can read."""
        name = next_operation_name(self.cluster)
        body = msgspec.to_builtins(new_operation(name, "cluster/edge", plan.steps))
        operation, tasks = msgspec.convert(body, Operation), []
        assert spec_problem(operation) == ""
        operation.status.phase = "Failed" if fail else "Succeeded"
        operation.status.steps = []
        outputs = {
            "path": "/b",
            "sha256": "0",
            "size": "1",
            "certificatesExpire": timestamp(self.now + 365 * DAY),
        }
        for step in plan.steps:
            inputs = {step_input.name: "value" for step_input in step.inputs}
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
        status = status_updates.after_start(self.cluster.status, name, plan.intent)
        self.cluster.status = status_updates.after_end(status, operation, plan.intent, tasks, self.now)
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
        ({"packages": {"bundle": "https://me:secret@files.test/b.tar"}}, "contains a password"),
        ({"packages": {"downloads": {"runc": "https://me:secret@files.test/runc"}}}, "contains a password"),
        ({"packages": {"downloads": {"runc": "files.test/runc"}}}, "not an http or https URL"),
        ({"kubeadm": {"clusterConfiguration": {"etcd": {"local": {"dataDir": "/d"}}}}}, "etcd.local.dataDir"),
        ({"backup": {"every": "soon"}}, "soon"),
        ({"hub": {"agentImage": "not an image"}}, "not an image"),
    ],
)
def test_a_cluster_that_cannot_be_built_is_refused_with_the_cause(spec, cause):
    simulation = Simulation()
    simulation.down, simulation.labels = {"x"}, {"y": {CLUSTER_LABEL: "other"}}
    with pytest.raises(PlanBlocked, match=cause):
        simulation.plan(**spec)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"version": "1.35.0"}, "one minor version at a time"),
        ({"version": "1.33.3"}, "cannot be downgraded"),
        ({"version": "1.9.9"}, "too old"),
        ({"network": {"podCIDR": "10.1.0.0/16"}}, "network cannot change"),
        ({"controlPlane": ["b"], "workers": ["a"]}, "cannot change its role"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused_with_the_cause(spec, cause):
    with pytest.raises(PlanBlocked, match=cause):
        Simulation("a", "b").build().plan(**spec)


def test_versions_are_compared_as_numbers_and_each_node_is_drained_before_its_kubelet_changes():
    names = list(steps(Simulation("a", "b").build().plan(version="1.33.10")))
    order = ["stage", "backup", "upgrade-1", "drain-1", "kubelet-1", "uncordon-1", "drain-2", "kubelet-2"]
    assert [name for name in names if name in order] == order


def test_an_upgrade_can_be_reverted_only_until_it_has_changed_a_node():
    simulation = Simulation("a", "b").build()
    simulation.run(simulation.plan(version="1.34.3"), fail="stage")
    simulation.run(simulation.plan(version="1.33.4"))
    simulation.run(simulation.plan(version="1.34.3"), fail="drain-2")
    with pytest.raises(PlanBlocked, match="must be finished first"):
        simulation.plan(version="1.33.4")


def test_the_largest_upgrade_fits_in_one_operation():
    simulation = Simulation("abcde", [f"{number:063}" for number in range(1000, 1250)])
    plan = simulation.build().plan(version="1.34.3")
    assert len(plan.steps) <= 256
    assert len(msgspec.json.encode([plan.steps, plan.intent])) < 1_000_000
    assert len(msgspec.json.encode(msgspec.json.encode(plan.intent).decode())) < 256 * 1024  # An annotation.


def test_a_worker_joins_through_any_control_plane_node_and_one_that_was_down_is_caught_up():
    simulation = Simulation("abc").build()
    simulation.down = {"a"}
    plan = simulation.plan(workers=["d"])
    assert [step.name for step in plan.steps if "a" in step.nodes and step.run_on == "All"] == []
    assert steps(plan)["invite"] == "abc"
    simulation.run(plan)
    simulation.down = set()
    assert steps(simulation.due()) == {"announce": "a"}


def test_a_restore_stops_nothing_until_every_control_plane_node_has_answered():
    simulation = Simulation("abc").build()
    simulation.run(simulation.request("backup", "good"))
    assert list(steps(simulation.request("restore", "good")).items())[:3] == [
        (name, "abc") for name in ("verify", "roll-call", "stop")
    ]
    assert (
        simulation.run(simulation.request("restore", "good"), fail="roll-call").cluster.status.failure == ""
    )
    simulation.down = {"b"}
    with pytest.raises(PlanBlocked, match="b is not Ready"):
        simulation.request("restore", "good")


def test_a_restore_that_leaves_the_cluster_unhealthy_fails_and_pauses_scheduled_backups():
    simulation = Simulation(backup={"every": "1h", "keep": 1}).build()
    name = simulation.run(simulation.due()).cluster.status.backups[0].name
    assert simulation.run(simulation.request("restore", name), fail="check").cluster.status.failure
    assert [step.parameters["fresh"] for step in simulation.plan().steps] == [True]  # What a retry does.
    simulation.now += DAY
    assert simulation.due() > 300 * DAY
    assert simulation.run(simulation.request("restore", name)).cluster.status.failure == ""
    assert "backup" in steps(simulation.due())


def test_scheduled_backups_prune_only_scheduled_ones_and_only_when_they_succeed():
    simulation = Simulation(backup={"every": "1h", "keep": 2}).build()
    simulation.run(simulation.request("backup", "mine"))
    for _ in range(4):
        assert simulation.run(simulation.due()).due() == 3600
        simulation.now += 3600
    kept = simulation.cluster.status.backups
    assert [backup.scheduled for backup in kept] == [False, True, True]
    assert simulation.run(simulation.due(), fail="backup").cluster.status.backups == kept
    assert simulation.due() == 300


def test_certificates_are_renewed_a_month_before_they_expire():
    simulation = Simulation().build()
    assert simulation.due() == 335 * DAY
    simulation.now += 335 * DAY
    assert "renew" in steps(simulation.due())
    assert simulation.run(simulation.due()).due() == 335 * DAY


def test_a_deletion_waits_for_a_node_that_is_down_unless_it_is_forced():
    simulation = Simulation("a", "b").build()
    simulation.down = {"b"}
    with pytest.raises(PlanBlocked, match="b is not Ready"):
        maintenance.plan_deletion(simulation.cluster, simulation.find)
    simulation.cluster.metadata.annotations = {DELETION_ANNOTATION: "force"}
    assert steps(maintenance.plan_deletion(simulation.cluster, simulation.find)) == {"reset": "a"}


def test_another_agent_image_is_rolled_out():
    simulation = Simulation(hub={"agentImage": "muster:1"}).build()
    plan = simulation.plan(hub={"agentImage": "muster:2"})
    assert steps(plan) == {"agent": "a"}
    assert simulation.run(plan).plan() is None


def test_a_failed_creation_is_resumed_unless_the_version_changed():
    simulation = Simulation("a", "b")
    simulation.run(simulation.plan(), fail="join")
    assert "wipe" not in steps(simulation.plan(workers=["b", "c"]))
    assert steps(simulation.plan(version="1.34.3"))["wipe"] == "ab"


EDITS = st.tuples(
    st.sampled_from(["a", "abc", "bcd", "d", "abd"]),
    st.sets(st.sampled_from("efg")),
    st.sets(st.sampled_from("abcdefg"), max_size=1),
    st.none() | st.integers(0, 30),
)


@settings(max_examples=150)
@given(st.lists(EDITS, max_size=6))
def test_after_any_failures_the_cluster_converges_and_no_wanted_member_is_reset_or_lost(edits):
    simulation = Simulation("abc", "e").build()
    touched, inside = set("abce"), set("abce")

    def carry_out(plan, fail=None):
        members = simulation.cluster.status.built.members
        wanted = {*simulation.spec["controlPlane"], *simulation.spec["workers"]}
        serving = {member.name for member in members if member.phase == "Joined"} & wanted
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
        members = simulation.run(plan, failing).cluster.status.built.members
        assert {member.name for member in members if member.phase == "Joined"} <= inside
        assert inside & set("abcd")
        assert touched <= {member.name for member in members}
        assert len({member.pod_cidr for member in members}) == len(members)

    for servers, workers, simulation.down, fail in edits:
        with suppress(PlanBlocked):
            if plan := simulation.plan(controlPlane=[*servers], workers=sorted(workers)):
                carry_out(plan, fail)
    simulation.down = set()
    if plan := simulation.plan():
        carry_out(plan)
    simulation.now += DAY
    if not isinstance(due := simulation.due(), int | float):
        carry_out(due)
    assert simulation.plan() is None
    assert touched == inside == {*simulation.spec["controlPlane"], *simulation.spec["workers"]}


def stored_cluster(control_plane="abc", workers="w", **backup):
    cluster = Simulation(control_plane, workers, backup={"store": "s3", **backup}).build()
    return cluster.run(cluster.request("backup", "good"))


def phases(cluster):
    return {member.name: member.phase for member in cluster.cluster.status.built.members}


def test_a_failed_upload_is_a_condition_and_is_repeated_without_another_snapshot():
    cluster = Simulation(backup={"store": "s3", "every": "1h"}).build()
    cluster.run(cluster.due(), fail="store")
    assert find(cluster.cluster.status.conditions, "BackedUp").status == "False"
    assert cluster.cluster.last_backup_time is None
    assert steps(cluster.due()) == {"store": "a"}
    assert cluster.run(cluster.due(), fail="store").due() == 300
    cluster.now += 300
    cluster.run(cluster.due())
    assert find(cluster.cluster.status.conditions, "BackedUp").status == "True"
    assert cluster.due() == 3300


def test_a_backup_is_overdue_until_one_succeeds_or_the_schedule_ends():
    cluster = stored_cluster(every="4h").cluster
    assert with_overdue(cluster, NOW) == (cluster.status.conditions, 5 * 3600)
    cluster.status.conditions, _ = with_overdue(cluster, NOW + 5 * 3600)
    assert find(cluster.status.conditions, "BackedUp").reason == "Overdue"
    cluster.spec.backup.every = ""
    assert find(with_overdue(cluster, NOW + DAY)[0], "BackedUp") is None


@pytest.mark.parametrize("targets", ["x", "a", "xyz", "abc", "bxa"])
def test_a_recovery_restores_one_node_and_the_others_then_join_it(targets):
    cluster = stored_cluster()
    cluster.down = set("abc") - set(targets)
    plan = cluster.request("recover", ",".join(["good", *targets]))
    assert list(steps(plan))[:4] == ["confirm-loss", "precheck", "verify", "prepare"]
    assert (steps(plan)["confirm-loss"], steps(plan)["recover"]) == (targets, targets[0])
    assert phases(cluster.run(plan)) == dict.fromkeys("abc", "Left") | dict.fromkeys(
        [targets[0], "w"], "Joined"
    )
    if rest := cluster.plan(controlPlane=plan.intent.control_plane):
        assert targets[0] not in steps(rest).get("wipe", "") + steps(rest).get("clean", "")
        cluster.run(rest)
    members = [member for member in cluster.cluster.status.built.members if member.phase == "Joined"]
    assert {member.name for member in members} == {*targets, "w"}
    assert len({member.pod_cidr for member in members}) == len(members)


@pytest.mark.parametrize("fail", ["confirm-loss", "verify", "recover", "check"])
def test_a_failed_recovery_never_leads_to_wiping_the_old_control_plane(fail):
    cluster = stored_cluster()
    cluster.run(cluster.request("recover", "good,x"), fail=fail)
    assert phases(cluster) == dict.fromkeys("abcw", "Joined") | {"x": "Left"}
    assert bool(cluster.cluster.status.failure) == (fail in ("recover", "check"))
    assert steps(cluster.due())["clean"] == "x"
    assert "recover" in steps(cluster.request("recover", "good,x"))


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        ("typo,x", "no backup"),
        ("good,w", "is a worker"),
        ("good,x,y", "1, 3 or 5"),
        ("good", "1, 3 or 5"),
        ("good,nowhere", "no node"),
    ],
)
def test_a_recovery_that_cannot_work_is_refused(subject, cause):
    with pytest.raises(PlanBlocked, match=cause):
        stored_cluster().request("recover", subject)


def test_only_the_node_labels_that_changed_are_written():
    cluster = Simulation("a", "b", nodeLabels={"a": {"disk": "ssd"}, "b": {"old": "1"}}).build()
    assert cluster.plan() is None
    (step,) = cluster.plan(nodeLabels={"a": {"disk": "ssd"}, "b": {"new": "2"}}).steps
    assert step.parameters["labels"] == {"b": {"old": None, "new": "2"}}


@pytest.mark.parametrize(
    ("spec", "dns"),
    [
        ({}, None),
        ({"mirror": "m.test/k8s"}, {"imageRepository": "m.test/k8s/coredns"}),
        ({"mirror": "m.test", "imageRepository": "flat.test"}, None),
    ],
)
def test_coredns_is_taken_from_where_a_true_mirror_has_it(spec, dns):
    description = Simulation(**spec).plan().steps[0].parameters["description"]
    assert description.get("kubeadm", {}).get("clusterConfiguration", {}).get("dns") == dns
