"""Pure: scores a cluster's free CPU and memory.

Free means what is allocatable on ready, schedulable nodes, less what their pods request.
"""

import math
from collections.abc import Iterable
from fractions import Fraction

from msgspec import field

from muster.api.builtin import NodeSpec, SigningRequestCondition
from muster.api.meta import Model, Object, Resource
from muster.api.placement import Score
from muster.formats import quantity

GIB = 2**30
# For each resource: its score's name, the unit that it is counted in, and how many of those score 100.
SCALES = {"cpu": ("cpuAvailable", 1, 4096), "memory": ("memAvailable", GIB, 16384)}


class _Requests(Model):
    requests: dict[str, str] = {}


class _Container(Model):
    resources: _Requests = field(default_factory=_Requests)
    restart_policy: str = ""


class _PodSpec(Model):
    node_name: str = ""
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    overhead: dict[str, str] = {}
    resources: _Requests = field(default_factory=_Requests)


class _PodStatus(Model):
    phase: str = ""


class Pod(Object):
    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)


class _NodeStatus(Model):
    allocatable: dict[str, str] = {}
    conditions: list[SigningRequestCondition] = []


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)

    @property
    def usable(self) -> bool:
        ready = any(
            (condition.type, condition.status) == ("Ready", "True") for condition in self.status.conditions
        )
        return ready and not self.spec.unschedulable


PODS = Resource("", "v1", "pods", "Pod", Pod)


def requested(pod: Pod, resource: str) -> Fraction:
    """As the scheduler counts: init containers run one at a time, beside the sidecars that started before them."""

    def amount(amounts: dict[str, str]) -> Fraction:
        return quantity.parse(amounts.get(resource, 0))

    spec, sidecars, peak = pod.spec, Fraction(), Fraction()
    for container in spec.init_containers:
        peak = max(peak, sidecars + amount(container.resources.requests))
        sidecars += amount(container.resources.requests) if container.restart_policy == "Always" else 0
    running = sum((amount(container.resources.requests) for container in spec.containers), sidecars)
    return (amount(spec.resources.requests) or max(peak, running)) + amount(spec.overhead)


def free(nodes: Iterable[Node], pods: Iterable[Pod], resource: str) -> Fraction:
    left = {
        node.name: quantity.parse(node.status.allocatable.get(resource, 0)) for node in nodes if node.usable
    }
    for pod in pods:
        if pod.spec.node_name in left and pod.status.phase not in ("Succeeded", "Failed"):
            left[pod.spec.node_name] -= requested(pod, resource)
    return sum((max(amount, Fraction()) for amount in left.values()), Fraction())


def score(amount: Fraction, resource: str) -> Score:
    """From -100 for nothing to 100. The scale is logarithmic, so that it tells apart small and large clusters alike."""
    name, unit, maximum = SCALES[resource]
    return Score(name, min(100, round(200 * math.log1p(amount / unit) / math.log1p(maximum)) - 100))
