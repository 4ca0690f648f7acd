"""Points the add-on CRDs at the hub's conversion webhook while that answers. `install.conversion` says why.

The operator does this, not the hub, so that it is done when the hub's pods are gone as well.
"""

import asyncio
from dataclasses import dataclass

from muster import clock
from muster.api.meta import Json
from muster.install import conversion
from muster.kube.client import Client
from muster.runtime.backoff import backoff

PATIENCE_SECONDS = 10  # For the API server to take up the CRD, and the Service its first pod.


@dataclass
class Conversion:
    problem: str = ""
    retry_at: float = 0
    _failures: int = 0
    _settled: object = None

    async def steer(self, client: Client, target: Json | None, why_not: str, crds: object) -> None:
        """`crds` is anything that changes when they do. Without a `target`, `why_not` is the problem."""
        if self._settled == (target, crds) and not (self.retry_at and clock.monotonic() >= self.retry_at):
            return
        if target is None:
            self.problem, self.retry_at, self._failures = why_not, 0, 0
            await switch_off_unless_answered(client)
        elif clock.monotonic() >= self.retry_at:
            for name in conversion.CONVERTED:
                await conversion.publish(client, await client.get(conversion.SWITCHES, name), target)
            if cause := await _lasting_failure(client):
                await conversion.withdraw(client)
                self._failures += 1
                self.problem = f"The API server cannot reach the webhook: {cause}"
                self.retry_at = clock.monotonic() + backoff(self._failures, 5, 600)
            else:
                self.problem, self.retry_at, self._failures = "", 0, 0
        self._settled = target, crds


async def present_webhook(client: Client) -> Json | None:
    crd = await client.find(conversion.SWITCHES, conversion.CONVERTED[0])
    return crd.spec.conversion.get("webhook", {}).get("clientConfig") if crd else None


async def switch_off_unless_answered(client: Client) -> None:
    """Another program's webhook is left to it."""
    crds = [await client.find(conversion.SWITCHES, name) for name in conversion.CONVERTED]
    served = [crd for crd in crds if crd and crd.served]
    if served and (not all(crd.has_webhook for crd in served) or await conversion.failure(client)):
        await conversion.withdraw(client)


async def _lasting_failure(client: Client) -> str:
    cause = "it does not answer"
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await clock.sleep(0.5)  # Any sooner, and the answer could be from before the change.
            while cause := await conversion.failure(client):
                await clock.sleep(0.5)
    except TimeoutError:
        return cause
    return ""
