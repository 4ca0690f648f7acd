"""Publishes a cluster's free CPU and memory to the hub, as an AddOnPlacementScore.

Free means what schedulable, ready nodes offer less what their pods request. It watches nodes and pods.
"""

import asyncio
import math
from collections.abc import Iterable
from fractions import Fraction

from msgspec import field

from muster import clock
from muster.api.builtin import NODES, NodeSpec, RequestCondition
from muster.api.conditions import condition, merged
from muster.api.meta import Model, Object, Resource
from muster.api.placement import SCORES, AddOnPlacementScore, Score, ScoreStatus
from muster.api.times import timestamp
from muster.formats import quantity
from muster.kube.client import Client
from muster.kube.errors import KubeError
from muster.kube.kubeconfig import Connection
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.manager import Manager
from muster.runtime.tasks import pause, race

SCORE_NAME = "resource-usage-score"
VALID_SECONDS = 600
RENEW_SECONDS = 180
GATHER_SECONDS = 1  # A pass adds up every pod.
GIB = 2**30
# For each resource: its score's name, the unit that it is counted in, and how many of those score 100.
_SCALES = {"cpu": ("cpuAvailable", 1, 4096), "memory": ("memAvailable", GIB, 16384)}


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


class _Readiness(Model):
    allocatable: dict[str, str] = {}
    conditions: list[RequestCondition] = []


class Machine(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: _Readiness = field(default_factory=_Readiness)

    @property
    def usable(self) -> bool:
        ready = any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)
        return ready and not self.spec.unschedulable


PODS = Resource("", "v1", "pods", "Pod", Pod)


def requested(pod: Pod, resource: str) -> Fraction:
    """As the scheduler counts: init containers run one at a time, beside the sidecars that started before them."""

    def amount(amounts: dict[str, str]) -> Fraction:
        return quantity.parse(amounts.get(resource, 0))

    spec, sidecars, peak = pod.spec, Fraction(), Fraction()
    for each in spec.init_containers:
        peak = max(peak, sidecars + amount(each.resources.requests))
        sidecars += amount(each.resources.requests) if each.restart_policy == "Always" else 0
    running = sum((amount(each.resources.requests) for each in spec.containers), sidecars)
    return (amount(spec.resources.requests) or max(peak, running)) + amount(spec.overhead)


def free(machines: Iterable[Machine], pods: Iterable[Pod], resource: str) -> Fraction:
    left = {x.name: quantity.parse(x.status.allocatable.get(resource, 0)) for x in machines if x.usable}
    for pod in pods:
        if pod.spec.node_name in left and pod.status.phase not in ("Succeeded", "Failed"):
            left[pod.spec.node_name] -= requested(pod, resource)
    return sum((max(each, Fraction()) for each in left.values()), Fraction())


def score(amount: Fraction, resource: str) -> Score:
    """From -100 for nothing to 100. The scale is logarithmic, so that it tells apart small and large clusters alike."""
    name, unit, most = _SCALES[resource]
    return Score(name, min(100, round(200 * math.log1p(amount / unit) / math.log1p(most)) - 100))


class ResourceUsage:
    def __init__(self, cluster: Connection, hub: Connection, cluster_name: str) -> None:
        self._cluster, self._hub, self._name = cluster, hub, cluster_name
        self._problem = "no score has been published yet"

    def problems(self) -> list[str]:
        return [self._problem] if self._problem else []

    async def run(self) -> None:
        async with Client(self._cluster) as cluster, Client(self._hub) as hub:
            manager = Manager(cluster)
            await race(self._follow(manager, hub), manager.run())

    async def _follow(self, manager: Manager, hub: Client) -> None:
        machines, pods = manager.informers.of(NODES.seen_as(Machine)), manager.informers.of(PODS)
        changed, failures, renew_at, published = asyncio.Event(), 0, 0.0, list[Score]()
        machines.listen(lambda _old, _new: changed.set())
        pods.listen(lambda _old, _new: changed.set())
        await machines.synced.wait()
        await pods.synced.wait()
        while True:
            amounts = {resource: free(machines, pods, resource) for resource in _SCALES}
            scores = [score(amount, resource) for resource, amount in amounts.items()]
            try:
                # Figures from a cache that has lost its server are left to expire.
                if error := machines.error or pods.error:
                    raise error
                if scores != published or clock.monotonic() >= renew_at:
                    await self._publish(hub, scores, amounts)
                    published, renew_at = scores, clock.monotonic() + RENEW_SECONDS
                failures, self._problem = 0, ""
            except KubeError as error:
                failures, self._problem = failures + 1, str(error)
                logs.failure("cannot publish the scores; retrying", error)
            await clock.sleep(backoff(failures, 1, 60) if failures else GATHER_SECONDS)
            await pause(changed, 0 if failures else renew_at - clock.monotonic())

    async def _publish(self, hub: Client, scores: list[Score], amounts: dict[str, Fraction]) -> None:
        present: AddOnPlacementScore | None = await hub.find(SCORES, SCORE_NAME, self._name)
        present = present or await hub.create(SCORES, SCORES.body(SCORE_NAME, self._name))
        message = f"{float(amounts['cpu']):.1f} cores and {float(amounts['memory'] / GIB):.1f} GiB are free"
        conditions = merged(present.status.conditions, condition("Measured", True, "Measured", message))
        await hub.update_status(
            SCORES, present, ScoreStatus(conditions, scores, timestamp(clock.now() + VALID_SECONDS))
        )
