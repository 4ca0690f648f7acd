"""Keeps a tunnel to the hub's gateway while the hub publishes one. No failure here reaches the rest of the agent."""

import asyncio
from collections.abc import Callable

from muster.agent.optional_informer import OptionalInformer
from muster.agent.settings import AgentSettings
from muster.api import gateway
from muster.api.cluster import HUB_NAMESPACE
from muster.api.conditions import condition
from muster.api.meta import Condition
from muster.api.reasons import cluster as reasons
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.runtime.tasks import race

# It gets the condition, or None if the hub has no gateway.
Report = Callable[[Condition | None], None]


async def run(hub: Client, cluster: Connection, settings: AgentSettings, report: Report) -> None:
    published, changed = (
        OptionalInformer(hub, gateway.PUBLISHED, HUB_NAMESPACE, name=gateway.NAME),
        asyncio.Event(),
    )
    published.listen(lambda old, new: None if old and new and old.data == new.data else changed.set())

    async def follow() -> None:
        await published.synced.wait()
        while True:
            changed.clear()
            found = published.get(gateway.NAME, HUB_NAMESPACE)
            if found and found.data.urls.strip() and settings.tunnel:
                from muster.agent.gateway.connection import keep_connected

                await race(keep_connected(hub, found.data, cluster, report), changed.wait())
                continue
            disabled = condition(
                gateway.TUNNEL_CONNECTED,
                False,
                reasons.TUNNEL_DISABLED,
                "Its owner has turned the tunnel off",
            )
            report(disabled if found else None)
            await changed.wait()

    await race(published.run(), follow())
