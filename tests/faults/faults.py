"""The faults. Each undoes itself, and holds its victim meanwhile so that two never fight over one."""

import asyncio
import signal
import time
from collections import Counter, defaultdict
from random import choice

from cryptography import x509

from muster.api.builtin import SECRETS
from muster.api.cluster import AGENT_NAMESPACE
from muster.pki.identity import SECRET
from muster.runtime.process import retry_until_ready

PAST_LEASE_SECONDS = 17


class Faults:
    def __init__(self, world, random, *, long=True):
        """Without `long`, no fault outlasts a lease or a certificate."""
        self._world, self._random, self._long = world, random, long
        self._held = defaultdict(asyncio.Lock)
        self.counts = Counter()
        agents = list(world.agents.values())
        # A name, how often, what, and to whom.
        self.kinds = [
            ("kill hub", 12, self._kill, world.hubs),
            ("kill agent", 12, self._kill, agents),
            ("kill API server", 3, self._kill, world.servers),
            ("kill etcd", 2, self._kill, [world.etcd]),
            ("pause hub", 8, self._pause, world.hubs),
            ("pause agent", 8, self._pause, agents),
            ("pause API server", 6, self._pause, world.servers),
            ("pause etcd", 4, self._pause, [world.etcd]),
            ("cut", 12, self._cut, world.proxies),
            ("delay", 8, self._delay, world.proxies),
            ("black hole", 8, self._black_hole, world.proxies),
            ("410", 8, self._expire_watches, world.gateways),
            ("429", 8, self._throttle, world.gateways),
            ("500", 12, self._fail, world.gateways),
            *([("expire certificate", 1, self._expire_certificate, agents)] if long else []),
        ]

    def draw(self, count):
        """The next so many. The first ones are one of each kind."""
        unseen = [kind for kind in self.kinds if not self.counts[kind[0]]][:count]
        kinds = unseen + self._random.choices(
            self.kinds, [kind[1] for kind in self.kinds], k=count - len(unseen)
        )
        return [(name, act, self._random.choice(victims), self._seconds()) for name, _, act, victims in kinds]

    async def strike(self, fault):
        name, act, victim, seconds = fault
        async with self._held[victim]:
            await act(victim, seconds)
        self.counts[name] += 1

    def revive(self):
        """An API server gives up if etcd is away while it starts. Nothing else may end by itself."""
        for child in self._world.servers:
            if not child.alive and not self._held[child].locked():
                child.start()
        for child in [*self._world.hubs, *self._world.agents.values(), self._world.etcd]:
            assert child.alive or self._held[child].locked(), (
                f"{child.name} has ended: {child.last_log_line()}"
            )

    def _seconds(self):
        return (
            PAST_LEASE_SECONDS
            if self._long and self._random.random() < 0.03
            else self._random.uniform(0.2, 3)
        )

    async def _kill(self, child, seconds):
        child.kill()
        await asyncio.sleep(seconds)
        child.start()

    async def _pause(self, child, seconds):
        child.send(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        child.send(signal.SIGCONT)

    async def _cut(self, proxy, seconds):
        await asyncio.sleep(min(seconds, 1))
        proxy.cut()

    async def _delay(self, proxy, seconds):
        proxy.delay = 0.4
        await asyncio.sleep(seconds)
        proxy.delay = 0

    async def _black_hole(self, proxy, seconds):
        proxy.black_hole = True
        proxy.go_silent()
        await asyncio.sleep(seconds)
        proxy.black_hole = False
        proxy.cut()  # Bytes are missing from every stream, so none could go on.

    async def _expire_watches(self, gateway, seconds):
        await asyncio.sleep(min(seconds, 1))
        gateway.expire_watches()

    async def _throttle(self, gateway, seconds):
        gateway.throttles = lambda _: True
        await asyncio.sleep(seconds)
        gateway.throttles = lambda _: False

    async def _fail(self, gateway, seconds):
        """Some writes take effect all the same. The draws are not seeded, since the requests are not either."""
        gateway.fails = lambda: choice([None, "before", "after"])
        await asyncio.sleep(seconds)
        gateway.fails = lambda: None

    async def _expire_certificate(self, agent, _):
        cluster = self._world.clusters[agent.name.removesuffix("-agent")]
        agent.send(signal.SIGSTOP)
        secret = await retry_until_ready(lambda: cluster.get(SECRETS, SECRET, AGENT_NAMESPACE))
        if pem := secret.data.get("tls.crt"):
            await asyncio.sleep(
                x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp() + 1 - time.time()
            )
        agent.send(signal.SIGCONT)
