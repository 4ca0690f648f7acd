"""Renews the certificate or token before it expires, and switches the running clients to the new one."""

import asyncio
import random
from collections.abc import Callable, Sequence

from muster import clock
from muster.agent.registration.certificates import request_certificate
from muster.agent.registration.identity_store import IdentityStore
from muster.api.builtin import SECRETS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.pki.identity import SECRET, Identity
from muster.runtime import logs, metrics
from muster.runtime.backoff import backoff
from muster.runtime.manager import Manager
from muster.runtime.process import retry_until_ready
from muster.runtime.tasks import pause, race

CLOCK_CHECK_SECONDS = 300  # Timers do not follow the wall clock when it is set, or the machine sleeps.


def renewal_time(valid_from: float, valid_until: float, now: float, share: float) -> float:
    """The time at which to renew: when `share` of the lifetime is left.

    Signers backdate certificates by minutes, so a short one can be past that point when it is new. Waiting for
    half of what is left, up to a minute, keeps renewals from running in a loop.
    """
    return max(valid_until - share * (valid_until - valid_from), now + min((valid_until - now) / 2, 60))


class CertificateRotation:
    def __init__(
        self,
        identity: Identity,
        store: IdentityStore,
        cluster: Manager,
        clients: Sequence[Client],
        on_result: Callable[[MusterError | None], None],
    ) -> None:
        self.identity, self._store, self._clients, self._on_result = identity, store, clients, on_result
        self._secrets = cluster.informers.of(SECRETS, store.settings.namespace, name=SECRET)
        self._noun = "token" if identity.driver == "token" else "certificate"
        self._changed = asyncio.Event()
        self._secrets.listen(lambda _old, _new: self._changed.set())

    async def run(self) -> None:
        """Returns when the stored credential has expired, is that of another joining, or has been removed."""
        hub, user = self.identity.connection(), self.identity.user()
        while True:
            self.identity = await race(self._renew(), self._wait_until_replaced())
            if not self.identity.is_valid_for(hub) or self.identity.user() != user:
                return
            for client in self._clients:
                client.transport.use(self.identity.connection())
            self._on_result(None)
            logs.info(f"{self._noun} was renewed")

    async def _renew(self) -> Identity:
        valid_from, valid_until = self.identity.validity_period()
        life_left = metrics.CERTIFICATE_LIFE.labels(self._store.settings.cluster_name)
        life_left.set_function(lambda: max(0, valid_until - clock.now()) / max(1, valid_until - valid_from))
        # A token is short-lived, so most of its life is kept in reserve for an outage of the hub.
        share = random.uniform(0.2, 0.25) + (0.55 if self.identity.driver == "token" else 0)
        due = renewal_time(valid_from, valid_until, clock.now(), share)
        while (wait := due - clock.now()) > 0:
            await clock.sleep(min(wait, CLOCK_CHECK_SECONDS))
        failures = 0
        while (left := valid_until - clock.now()) > 0:
            try:
                async with clock.timeout(min(left, CLOCK_CHECK_SECONDS)):
                    return await self._request()
            except TimeoutError:
                self._on_result(MusterError(f"the hub has not answered the request for a new {self._noun}"))
            except MusterError as error:
                failures += 1
                self._on_result(error)
                logs.failure(f"cannot renew the {self._noun}; retrying", error)
                await clock.sleep(min(backoff(failures, 1, 300), left))
        return self.identity

    async def _request(self) -> Identity:
        hub = self._clients[0]
        if self.identity.driver == "csr":
            return await request_certificate(
                hub,
                self._store,
                self.identity,
                renewal=True,
                on_unsigned=lambda cause: self._on_result(MusterError(cause)),
            )
        from muster.agent.registration.tokens import renew_token

        return await renew_token(hub, self._store, self.identity)

    async def _wait_until_replaced(self) -> Identity:
        """Waits for the Secret to hold a different identity, as when another replica has renewed it."""
        while True:
            await pause(self._changed, None)
            cached = self._store.decode(self._secrets.get(SECRET, self._store.settings.namespace))
            if (
                cached != self.identity
                and (stored := await retry_until_ready(self._store.load)) != self.identity
            ):
                return stored
