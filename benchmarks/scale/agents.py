"""Simulated agents. To the hub they are real ones, except that they open no tunnel. They apply nothing.

Each joins by token, and has its own connections, the seven watches of an agent, and the agent's heartbeat code. It
fetches and verifies the content of each work, and reports the work healthy.
"""

import asyncio
from dataclasses import replace
from typing import Any

from benchmarks.scale.clusters import first_status
from muster.agent.registration.heartbeat import Heartbeat
from muster.agent.registration.mirrored_cluster import MirroredCluster
from muster.api import gateway
from muster.api import work as api
from muster.api.addon import ADDONS
from muster.api.cluster import AGENT_USER, CLUSTERS, HUB_NAMESPACE
from muster.api.conditions import condition, merged
from muster.api.hook_run import HOOK_RUNS
from muster.api.join_request import JOIN_REQUESTS
from muster.api.kept import KEPT
from muster.api.query import QUERIES
from muster.api.reasons import work as reasons
from muster.api.work import WORK_FINALIZER, WORK_SUMMARIES, WorkSummary
from muster.kube.client import Client
from muster.pki import keys
from muster.pki.requests import new_join_request
from muster.pki.tokens import unseal
from muster.pki.users import token_user
from muster.runtime.informer import Informer
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import race
from muster.works import piece_reader, pieces
from muster.works.reports import current_conditions
from tests.support.waiting import Background, eventually

JOIN_SECONDS = 600
_connecting = asyncio.Semaphore(32)


def connect_in_turn(client: Client) -> None:
    """Real agents each have a processor. With thousands of TLS handshakes at once on one, all would time out."""
    connector: Any = client.transport._session.connector
    connect = connector.connect

    async def in_turn(*arguments: Any, **options: Any) -> Any:
        async with _connecting:
            return await connect(*arguments, **options)

    connector.connect = in_turn


class SimulatedAgent:
    def __init__(self, name: str) -> None:
        self.name, self.heartbeats = name, 0
        self._fetched: set[str] = set()

    async def join(self, admin: Client, user: str, labels: dict[str, str], tasks: Background) -> None:
        """The administrator, whose name is `user`, makes its requests, and approves it in advance."""
        key = keys.new_key()
        approval = {AGENT_USER: token_user(self.name, "simulated", keys.load_key(key).public_key())}
        metadata = {"labels": labels, "annotations": approval}
        await admin.create(CLUSTERS, CLUSTERS.body(self.name, "", metadata, spec={"hubAcceptsClient": True}))
        request = await admin.create(JOIN_REQUESTS, new_join_request(self.name, "simulated", key, user))

        async def answer() -> str:
            await asyncio.sleep(0.5)
            return (await admin.get(JOIN_REQUESTS, request.name)).status.sealed_token

        token = unseal(await eventually(answer, JOIN_SECONDS), key).decode()
        self._hub = Client(replace(admin.transport.connection, certificate=b"", key=b"", token=token))
        connect_in_turn(self._hub)
        self._own, self._works = (
            MirroredCluster(self._hub, self.name),
            Informer(self._hub, WORK_SUMMARIES, self.name),
        )
        self.heartbeat = Heartbeat(self._own, self.name, self._count)
        tasks.start(self._run())

        async def report_in() -> bool:
            if (cluster := self._own.get(self.name)) is None or not cluster.takes_work:
                return False
            return bool(
                await self._hub.update(CLUSTERS, cluster, first_status(cluster, has_key=True), "status")
            )

        await eventually(report_in, JOIN_SECONDS, pause=0.2)

    @property
    def is_watching(self) -> bool:
        return all(watch.reflector.unbroken_since is not None for watch in self._watches)

    async def _run(self) -> None:
        idle: list[Any] = [ADDONS, KEPT, QUERIES, HOOK_RUNS]
        self._watches = [self._works, *(Informer(self._hub, kind, self.name) for kind in idle)]
        self._watches.append(Informer(self._hub, gateway.PUBLISHED, HUB_NAMESPACE, name=gateway.NAME))
        async with self._hub:
            await race(
                self._own.run(), self.heartbeat.run(), self._report(), *(x.run() for x in self._watches)
            )

    async def _report(self) -> None:
        changed = asyncio.Event()
        self._works.listen(lambda _old, _new: changed.set())
        while await changed.wait():
            changed.clear()
            for work in self._works:
                await retry_until_ready(lambda key=work.key: self._take(self._works.get(key)))  # type: ignore[misc]

    async def _take(self, work: WorkSummary | None) -> None:
        if work is None or api.APPLIED in current_conditions(work):
            return
        for digest in set(work.spec.pieces.split()) - self._fetched:
            pieces.verified(await piece_reader.fetch(self._hub, digest), digest)
            self._fetched.add(digest)
        work, generation = await self._works.add_finalizers(work, WORK_FINALIZER), work.metadata.generation
        reported = merged(
            work.status.conditions,
            condition(api.APPLIED, True, reasons.WORK_APPLIED, "All manifests are applied", generation),
            condition(api.AVAILABLE, True, reasons.AVAILABLE, "All objects exist", generation),
            condition(api.PROGRESSING, False, reasons.HEALTHY, "All objects are healthy", generation),
            condition(api.DEGRADED, False, reasons.HEALTHY, "All objects are healthy", generation),
        )
        await self._works.update(work, {"status": {"conditions": reported}}, "status")

    def _count(self, renewed: bool) -> None:
        self.heartbeats += renewed
