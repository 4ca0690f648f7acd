"""Renews the certificate before it expires, and switches the running clients to the new one."""

import asyncio
import random
from collections.abc import Callable, Sequence

from muster import clock
from muster.agent.registration.certificates import request_certificate
from muster.agent.registration.identity_store import IdentityStore
from muster.api.builtin import SECRETS
from muster.errors import MusterError
from muster.kube.client import Client
from muster.pki import keys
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
        self._changed = asyncio.Event()
        self._secrets.listen(lambda _old, _new: self._changed.set())

    async def run(self) -> None:
        """Returns when the stored credential has expired, or has been removed to force a new bootstrap."""
        hub = self.identity.connection()
        while self.identity.is_valid_for(hub):
            self.identity = await race(self._renew(), self._wait_until_replaced())
            if self.identity.is_valid_for(hub):
                for client in self._clients:
                    client.transport.use(self.identity.connection())
                self._on_result(None)
                logs.info("certificate was renewed")

    async def _renew(self) -> Identity:
        valid_from, valid_until = keys.validity_period(self.identity.certificate)
        life_left = metrics.CERTIFICATE_LIFE.labels(self._store.settings.cluster_name)
        life_left.set_function(lambda: max(0, valid_until - clock.now()) / max(1, valid_until - valid_from))
        due = renewal_time(valid_from, valid_until, clock.now(), random.uniform(0.2, 0.25))
        while (wait := due - clock.now()) > 0:
            await clock.sleep(min(wait, CLOCK_CHECK_SECONDS))
        failures = 0
        while (left := valid_until - clock.now()) > 0:
            try:
                async with clock.timeout(min(left, CLOCK_CHECK_SECONDS)):
                    return await request_certificate(
                        self._clients[0], self._store, self.identity, lambda _: None
                    )
            except TimeoutError:
                self._on_result(MusterError("the hub has not answered the request for a new certificate"))
            except MusterError as error:
                failures += 1
                self._on_result(error)
                logs.failure("cannot renew the certificate; retrying", error)
                await clock.sleep(min(backoff(failures, 1, 300), left))
        return self.identity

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
