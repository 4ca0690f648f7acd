"""Reading Prometheus metrics: an API server's, and those of a Muster process."""

from collections.abc import Callable

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from muster.kube.client import Client
from muster.local.controlplane import LOOPBACK
from muster.local.ports import free_port

Labels = dict[str, str]


def total(text: str, name: str, counts: Callable[[Labels], bool] = lambda _: True) -> float:
    """The sum of one metric's samples."""
    lines = "\n".join(line for line in text.splitlines() if line.startswith((f"{name}{{", f"{name} ")))
    families = text_string_to_metric_families(lines)
    return sum(sample.value for family in families for sample in family.samples if counts(sample.labels))


async def requests_served(client: Client) -> float:
    """Requests for objects, from anyone. Watches are left out, since they count only when they end."""
    text = (await client.request("GET", "/metrics", accept="text/plain")).decode()
    return total(text, "apiserver_request_total", lambda x: bool(x["resource"]) and x["verb"] != "WATCH")


class HealthPort:
    """Give `flag` to a hub or an agent, and then ask this about it."""

    def __init__(self) -> None:
        address = f"{LOOPBACK}:{free_port()}"
        self.flag, self._url = f"--health-address={address}", f"http://{address}"

    async def get(self, path: str) -> str:
        async with aiohttp.ClientSession() as session, session.get(self._url + path) as answer:
            return await answer.text()

    async def is_idle(self, *controllers: str) -> bool:
        """It has run, and no key waits: for these controllers, or else for any, and with all caches in order."""
        try:
            if not controllers and await self.get("/readyz") != "ok\n":
                return False
            text = await self.get("/metrics")
        except aiohttp.ClientError:
            return False

        def chosen(labels: Labels) -> bool:
            return not controllers or labels["controller"] in controllers

        has_run = total(text, "muster_reconciles_total", chosen) > 0
        return has_run and not total(text, "muster_queue_depth", chosen)

    async def writes(self) -> float:
        """What its controllers have sent. Its leader leases are not among them."""
        return total(await self.get("/metrics"), "muster_api_requests_total", lambda x: x["method"] != "GET")

    async def conversions(self) -> float:
        return total(await self.get("/metrics"), "muster_addon_conversions_total")
