"""Answers each ClusterQuery in the cluster's namespace on the hub once, and deletes those that are left behind."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from muster import clock
from muster.agent.work.failures import failure_message
from muster.api.query import EXPIRY_SECONDS, QUERIES, ClusterQuery, QuerySpec, QueryStatus
from muster.errors import MusterError
from muster.kube.errors import NotFound
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.informer import Informer
from muster.runtime.tasks import race

SLOW_SECONDS = 2  # After this, the asker is told that an answer is coming.


class QueryController(Controller):
    name = "queries"
    workers = 4

    def __init__(
        self, queries: Informer[ClusterQuery], answer: Callable[[QuerySpec], Awaitable[QueryStatus]]
    ) -> None:
        super().__init__()
        self._queries, self._answer_to = self.watch(queries), answer
        # On this process's clock: by a creationTimestamp, an agent whose clock is ahead would expire new queries.
        self._expires_at: dict[str, float] = {}
        self._withdrawn: dict[str, asyncio.Event] = {}
        queries.listen(self._notice_deletion)

    async def reconcile(self, key: str) -> float | None:
        if (query := self._queries.get(key)) is None:
            self._expires_at.pop(key, None)
            return None
        expires_at = self._expires_at.setdefault(key, clock.monotonic() + EXPIRY_SECONDS)
        if clock.monotonic() >= expires_at:
            await self._queries.delete(query)
            return None
        if not query.status.finished:
            self._withdrawn[key] = asyncio.Event()
            try:
                with suppress(NotFound):  # The asker has given up.
                    if status := await race(self._answer(query), self._until_withdrawn(query)):
                        await self._report(query, status)
            finally:
                del self._withdrawn[key]
        return expires_at - clock.monotonic()

    async def _answer(self, query: ClusterQuery) -> QueryStatus | None:
        try:
            return await self._answer_to(query.spec)
        except Exception as error:
            if not isinstance(error, MusterError):
                logs.failure("cannot answer a query", error, query=query.name)
            return QueryStatus("Failed", failure_message(error))

    async def _until_withdrawn(self, query: ClusterQuery) -> QueryStatus | None:
        withdrawn = self._withdrawn[query.key]
        try:
            async with clock.timeout(SLOW_SECONDS):
                await withdrawn.wait()
        except TimeoutError:
            # Conditional, so that it cannot overwrite the answer if it is still in flight when that is written.
            await self._queries.update(query, {"status": {"phase": "Working"}}, "status")
            await withdrawn.wait()
        return None

    async def _report(self, query: ClusterQuery, status: QueryStatus) -> None:
        namespace, client = query.metadata.namespace, self._queries.client
        self._queries.observe(
            await client.patch(QUERIES, query.name, namespace, {"status": status}, "status")
        )

    def _notice_deletion(self, old: ClusterQuery | None, new: ClusterQuery | None) -> None:
        if old and not new and (withdrawn := self._withdrawn.get(old.key)):
            withdrawn.set()
