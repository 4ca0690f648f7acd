"""The hub's connections to NATS: one to talk to nodes, and one to tell NATS whom to admit.

Watches the Secrets that hold the keys and the revocations. With no keys, the hub has no nodes and no connection.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from muster import clock
from muster.api.builtin import SECRETS, Secret
from muster.api.meta import Json, Model
from muster.api.node import NAMESPACE
from muster.bus import subjects
from muster.bus.authority import AUTHORITY_SECRET, NODE_SECONDS, Authority
from muster.bus.link import Handler, Link, NoAnswer
from muster.errors import MusterError
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import pause, race

REVOCATIONS_SECRET = "nats-revocations"
_KEY = "revocations.json"
_ACCOUNT = "account"


class Revocations(Model, omit_defaults=False):
    until: dict[str, int] = {}  # By key: a time after which every JWT that was issued for it has expired.
    issued: int = 1  # Rises with each change, which is how NATS servers tell the newer of two lists.
    format: int = 1

    def adding(self, key: str, now: int) -> "Revocations":
        kept = {each: until for each, until in self.until.items() if until > now}
        return Revocations(kept | {key: now + NODE_SECONDS + 86400}, max(now, self.issued + 1))


class Bus(Controller):
    name = "node-bus"
    workers = 1

    def __init__(self, hub: Manager, addresses: Sequence[str]) -> None:
        super().__init__()
        self.authority: Authority | None = None
        self.link: Link | None = None
        self.handlers: dict[str, Handler] = {}
        self.listeners: list[Callable[[], None]] = []  # Told when the connection comes or goes.
        self._addresses = addresses
        self._system: Link | None = None
        self._told = asyncio.Event()
        self._revoking, self._telling = asyncio.Lock(), asyncio.Lock()
        self._keys_changed = asyncio.Event()
        self._keys = self.needs(hub.informers.of(SECRETS, NAMESPACE, name=AUTHORITY_SECRET))
        self._keys.listen(lambda *_: self._keys_changed.set())
        self.revocations = self.watch(
            hub.informers.of(SECRETS, NAMESPACE, name=REVOCATIONS_SECRET), lambda _: [_ACCOUNT]
        )

    @property
    def up_since(self) -> float | None:
        """The monotonic time since which the hub could have heard any node. None while it cannot."""
        return self.link.up_since if self.link else None

    async def wake(self, node_key: str) -> None:
        if self.link:
            await self.link.send(subjects.to_node(node_key, subjects.WAKE))

    def is_revoked(self, key: str) -> bool:
        return key in self._revoked()[1].until

    async def revoke(self, key: str) -> None:
        """Once it is stored, NATS will be told, now or when it is back."""
        async with self._revoking:
            secret, revoked = self._revoked()
            if key not in revoked.until:
                data = {_KEY: msgspec.json.encode(revoked.adding(key, int(clock.now())))}
                if secret:
                    await self.revocations.update(secret, {"data": data})
                else:
                    await self.revocations.create(SECRETS.body(REVOCATIONS_SECRET, NAMESPACE, data=data))
        with suppress(NoAnswer):
            await self.reconcile(_ACCOUNT)

    async def reconcile(self, key: str) -> None:
        """Gives NATS the account of the nodes."""
        async with self._telling:
            if self.authority is None or self._system is None or self._system.up_since is None:
                return
            revoked = self._revoked()[1]
            jwt = self.authority.account_jwt(revoked.until, revoked.issued)
            answer = await self._system.request(subjects.ACCOUNT_UPDATE, jwt.encode())
            if error := msgspec.json.decode(answer, type=Json).get("error"):
                raise NoAnswer(f"NATS does not take the account of the nodes: {error}")
            self._told.set()

    async def run(self) -> None:
        await race(super().run(), self._follow_keys())

    async def _follow_keys(self) -> None:
        await self.wait_until_synced()
        while True:
            self._keys_changed.clear()
            await race(self._connect(), pause(self._keys_changed, None))

    async def _connect(self) -> None:
        secret = self._keys.get(AUTHORITY_SECRET, NAMESPACE)
        try:
            authority = self.authority = Authority.read(secret) if secret else None
            if authority and (route := authority.route(self._addresses or authority.hub_servers)).addresses:
                self._told.clear()
                self._system = Link(
                    route, authority.system_login(), on_change=lambda: self.queue.add(_ACCOUNT)
                )
                self.link = Link(route, authority.hub_login(), self.handlers, self._changed)
                await race(self._system.run(), self._serve(self.link))
            elif self._addresses:
                raise MusterError("it has no keys for NATS; make them with `muster node nats-setup`")
        except (MusterError, OSError) as error:
            logs.failure("the hub cannot serve nodes", MusterError(str(error)))
        finally:
            self.authority = self.link = self._system = None
        await asyncio.Future()

    async def _serve(self, link: Link) -> None:
        await self._told.wait()
        await link.run()

    def _changed(self) -> None:
        self.queue.add(_ACCOUNT)
        for listener in self.listeners:
            listener()

    def _revoked(self) -> tuple[Secret | None, Revocations]:
        secret = self.revocations.get(REVOCATIONS_SECRET, NAMESPACE)
        if secret is None:
            return None, Revocations()
        with suppress(KeyError, msgspec.DecodeError):
            if (revoked := msgspec.json.decode(secret.data[_KEY], type=Revocations)).format == 1:
                return secret, revoked
        raise MusterError(f"the Secret {NAMESPACE}/{REVOCATIONS_SECRET} is damaged, or from a newer Muster")
