from fractions import Fraction

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.addons.resource_usage import Machine, Pod, free, requested, score


def container(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}, **more}


def pod(phase="Running", **spec):
    return msgspec.convert(
        {"metadata": {}, "spec": {"nodeName": "a", **spec}, "status": {"phase": phase}}, Pod
    )


def machine(name, ready="True", **spec):
    status = {"allocatable": {"cpu": "4"}, "conditions": [{"type": "Ready", "status": ready}]}
    return msgspec.convert({"metadata": {"name": name}, "spec": spec, "status": status}, Machine)


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [container("500m"), container("1"), {}]}, 1.5),
        ({"containers": [container("1")], "initContainers": [container("3"), container("2")]}, 3),
        ({"containers": [container("1")], "initContainers": [container("1", restartPolicy="Always")]}, 2),
        ({"containers": [{}], "initContainers": [container("1", restartPolicy="Always"), container("2")]}, 3),
        ({"containers": [container("1")], "overhead": {"cpu": "250m"}}, 1.25),
        ({"containers": [container("1")], "resources": {"requests": {"cpu": "2"}}}, 2),
    ],
)
def test_what_a_pod_requests(spec, cores):
    assert requested(pod(**spec), "cpu") == cores


def test_only_usable_nodes_and_live_pods_count():
    machines = [
        machine("a"),
        machine("full"),
        machine("down", "False"),
        machine("drained", unschedulable=True),
    ]
    pods = [
        pod(containers=[container("1")]),
        pod("Succeeded", containers=[container("1")]),
        pod(containers=[container("1")], nodeName=""),
        pod(containers=[container("9")], nodeName="full"),
    ]
    assert free(machines, pods, "cpu") == 3


@given(st.integers(0, 2**50), st.integers(0, 2**50), st.sampled_from(["cpu", "memory"]))
def test_more_room_never_scores_less(one, more, resource):
    assert -100 <= score(Fraction(one), resource).value <= score(Fraction(one + more), resource).value <= 100
