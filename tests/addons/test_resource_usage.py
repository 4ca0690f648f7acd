from fractions import Fraction

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster.addons.resource_usage import Node, Pod, free, requested, score


def container(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}, **more}


def pod(phase="Running", **spec):
    return msgspec.convert(
        {"metadata": {}, "spec": {"nodeName": "a", **spec}, "status": {"phase": phase}}, Pod
    )


def node(name, ready="True", **spec):
    status = {"allocatable": {"cpu": "4"}, "conditions": [{"type": "Ready", "status": ready}]}
    return msgspec.convert({"metadata": {"name": name}, "spec": spec, "status": status}, Node)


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
    nodes = [
        node("a"),
        node("full"),
        node("down", "False"),
        node("drained", unschedulable=True),
    ]
    pods = [
        pod(containers=[container("1")]),
        pod("Succeeded", containers=[container("1")]),
        pod(containers=[container("1")], nodeName=""),
        pod(containers=[container("9")], nodeName="full"),
    ]
    assert free(nodes, pods, "cpu") == 3


@given(st.integers(0, 2**50), st.integers(0, 2**50), st.sampled_from(["cpu", "memory"]))
def test_more_free_capacity_never_scores_less(amount, more, resource):
    assert (
        -100
        <= score(Fraction(amount), resource).value
        <= score(Fraction(amount + more), resource).value
        <= 100
    )
