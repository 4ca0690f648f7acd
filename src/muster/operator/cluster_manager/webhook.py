"""Points the add-on CRDs at the hub's conversion webhook while it works. `install.conversion` explains why.

The operator does this rather than the hub, so that it also happens when the hub's pods are gone.
"""

from dataclasses import dataclass

from muster import clock
from muster.api.meta import Json
from muster.install import conversion
from muster.kube.client import Client
from muster.runtime.backoff import backoff

# How long the API server may take to load the changed CRD, and the Service to get its first endpoint.
PROBE_SECONDS = 10


@dataclass
class ConversionState:
    """Whether one hub's conversion works, and when to try again if it does not."""

    problem: str = ""
    retry_at: float = 0
    _failures: int = 0
    _last_inputs: object = None

    async def sync(
        self, client: Client, client_config: Json | None, absent_cause: str, crd_state: object
    ) -> None:
        """Enables v1beta1 through the webhook at `client_config`, and disables it again if that fails.

        `absent_cause` says why there is no `client_config`. `crd_state` is any value that changes when the CRDs do.
        """
        retry_is_due = self.retry_at and clock.monotonic() >= self.retry_at
        if self._last_inputs == (client_config, crd_state) and not retry_is_due:
            return
        if client_config is None:
            self.problem, self.retry_at, self._failures = absent_cause, 0, 0
            await _disable_unless_converted(client)
        elif clock.monotonic() >= self.retry_at:
            for name in conversion.CRD_NAMES:
                await conversion.enable_beta(
                    client, await client.get(conversion.CONVERTED_CRDS, name), client_config
                )
            if cause := await _persistent_failure(client):
                await conversion.disable_beta(client)
                self._failures += 1
                self.problem = f"The API server cannot reach the webhook: {cause}"
                self.retry_at = clock.monotonic() + backoff(self._failures, 5, 600)
            else:
                self.problem, self.retry_at, self._failures = "", 0, 0
        self._last_inputs = client_config, crd_state


async def current_client_config(client: Client) -> Json | None:
    crd = await client.find(conversion.CONVERTED_CRDS, conversion.CRD_NAMES[0])
    return crd.spec.conversion.get("webhook", {}).get("clientConfig") if crd else None


async def _disable_unless_converted(client: Client) -> None:
    """Stops serving v1beta1, unless another program's webhook converts it."""
    crds = [await client.find(conversion.CONVERTED_CRDS, name) for name in conversion.CRD_NAMES]
    served = [crd for crd in crds if crd and crd.served]
    if served and (not all(crd.has_webhook for crd in served) or await conversion.probe_error(client)):
        await conversion.disable_beta(client)


async def _persistent_failure(client: Client) -> str:
    """Probes conversion until it works. Returns the last error if it does not within PROBE_SECONDS."""
    cause = "it does not answer"
    try:
        async with clock.timeout(PROBE_SECONDS):
            await clock.sleep(0.5)  # An earlier probe could still be answered with the old CRD.
            while cause := await conversion.probe_error(client):
                await clock.sleep(0.5)
    except TimeoutError:
        return cause
    return ""
