"""The resource-usage add-on: publishes a cluster's free CPU and memory to the hub, as an AddOnPlacementScore.

It watches nodes and pods.
"""

import asyncio
from fractions import Fraction

from muster import clock
from muster.addons.resource_usage import GIB, PODS, SCALES, Node, free, score
from muster.api.builtin import NODES
from muster.api.conditions import condition, merged
from muster.api.placement import SCORES, AddOnPlacementScore, Score, ScoreStatus
from muster.api.reasons import addon as reasons
from muster.api.times import timestamp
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
GATHER_SECONDS = 1  # Changes are batched, because each computation adds up every pod.


class ResourceUsageAddOn:
    def __init__(self, cluster: Connection, hub: Connection, cluster_name: str) -> None:
        self._cluster, self._hub, self._name = cluster, hub, cluster_name
        self._problem = "no score has been published yet"

    def problems(self) -> list[str]:
        return [self._problem] if self._problem else []

    async def run(self) -> None:
        async with Client(self._cluster) as cluster, Client(self._hub) as hub:
            manager = Manager(cluster)
            await race(self._keep_published(manager, hub), manager.run())

    async def _keep_published(self, manager: Manager, hub: Client) -> None:
        nodes, pods = manager.informers.of(NODES.seen_as(Node)), manager.informers.of(PODS)
        changed, failures, renew_at, published = asyncio.Event(), 0, 0.0, list[Score]()
        nodes.listen(lambda _old, _new: changed.set())
        pods.listen(lambda _old, _new: changed.set())
        await nodes.synced.wait()
        await pods.synced.wait()
        while True:
            amounts = {resource: free(nodes, pods, resource) for resource in SCALES}
            scores = [score(amount, resource) for resource, amount in amounts.items()]
            try:
                # Scores from a disconnected cache are not renewed, so that they expire.
                if error := nodes.error or pods.error:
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
        conditions = merged(present.status.conditions, condition("Measured", True, reasons.MEASURED, message))
        await hub.update_status(
            SCORES, present, ScoreStatus(conditions, scores, timestamp(clock.now() + VALID_SECONDS))
        )
