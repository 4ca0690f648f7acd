"""The hub's connections to NATS: one for the nodes' traffic, and one to push their account and its revocations.

Watches the Secrets that hold the keys and the revocations. Without keys, the hub has no nodes and no connection.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from muster import clock
from muster.api.builtin import SECRETS, Secret
from muster.api.cluster import HUB_NAMESPACE
from muster.api.meta import Json, Model
from muster.api.node import NAMESPACE
from muster.bus import shell_access, subjects
from muster.bus.authority import AUTHORITY_SECRET, NODE_JWT_SECONDS, NatsAuthority
from muster.bus.keys import Key
from muster.bus.link import Handler, NatsLink, NoReply
from muster.bus.shell_access import ShellAccess
from muster.errors import MusterError, TerminalError
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.tasks import pause, race

REVOCATIONS_SECRET = "nats-revocations"
_KEY = "revocations.json"
_ACCOUNT, _GATEWAY = "account", "gateway"


class _UnreadableRevocations(MusterError):
    pass


class Revocations(Model, omit_defaults=False):
    until: dict[str, int] = {}  # By key: when the last JWT that was issued for it will have expired.
    issued: int = 1  # Increases with each change, which is how NATS servers tell which list is newer.
    format: int = 1

    def adding(self, key: str, now: int) -> "Revocations":
        kept = {revoked_key: until for revoked_key, until in self.until.items() if until > now}
        return Revocations(kept | {key: now + NODE_JWT_SECONDS + 86400}, max(now, self.issued + 1))


class NodeBus(Controller):
    name = "node-bus"
    workers = 1

    def __init__(self, hub: Manager, addresses: Sequence[str]) -> None:
        super().__init__()
        self.authority: NatsAuthority | None = None
        self.link: NatsLink | None = None
        self.handlers: dict[str, Handler] = {}
        self.listeners: list[Callable[[], None]] = []  # Called on connecting and disconnecting.
        self._client, self._addresses = hub.client, addresses
        self._system: NatsLink | None = None
        self._account_pushed = asyncio.Event()
        self._revoking, self._pushing = asyncio.Lock(), asyncio.Lock()
        self._keys_changed = asyncio.Event()
        self._keys = self.needs(hub.informers.of(SECRETS, NAMESPACE, name=AUTHORITY_SECRET))
        self._keys.listen(lambda *_: self._keys_changed.set())
        self.revocations = self.watch(
            hub.informers.of(SECRETS, NAMESPACE, name=REVOCATIONS_SECRET), lambda _: [_ACCOUNT]
        )

    @property
    def up_since(self) -> float | None:
        """The monotonic time since which the hub has been connected. None while it is not."""
        return self.link.up_since if self.link else None

    async def wake(self, node_key: str) -> None:
        if self.link:
            await self.link.send(subjects.to_node(node_key, subjects.WAKE))

    def is_revoked(self, key: str) -> bool:
        return key in self._read_revocations()[1].until

    async def revoke(self, key: str) -> None:
        """Stores the revocation and pushes it to NATS. If NATS is unreachable, it is pushed on reconnection."""
        async with self._revoking:
            secret, revoked = self._read_revocations()
            if key not in revoked.until:
                data = {_KEY: msgspec.json.encode(revoked.adding(key, int(clock.now())))}
                if secret:
                    await self.revocations.update(secret, {"data": data})
                else:
                    await self.revocations.create(SECRETS.body(REVOCATIONS_SECRET, NAMESPACE, data=data))
        with suppress(NoReply):
            await self._push_account()

    async def reconcile(self, key: str) -> None:
        if key == _GATEWAY:
            return await self._publish_shell_access()
        try:
            await self._push_account()
        except _UnreadableRevocations as error:  # Only a change to the Secret, which is watched, can fix it.
            raise TerminalError(str(error)) from None

    async def _publish_shell_access(self) -> None:
        if (authority := self.authority) is None:
            return
        route, login = (
            authority.route(self._addresses or authority.hub_servers),
            authority.client_login(subjects.SHELL, 0),
        )
        access = ShellAccess(
            list(route.addresses), route.ca, Key(authority.account_seed).public, login.key.seed, login.jwt
        )
        secret = await self._client.find(SECRETS, shell_access.SECRET, HUB_NAMESPACE)
        with suppress(msgspec.DecodeError):
            old = msgspec.json.decode(
                secret.data.get(shell_access.KEY, b"") if secret else b"", type=ShellAccess
            )
            if (old.servers, old.ca, old.account) == (access.servers, access.ca, access.account):
                return
        data = {shell_access.KEY: msgspec.json.encode(access)}
        await self._client.apply(SECRETS, SECRETS.body(shell_access.SECRET, HUB_NAMESPACE, data=data))

    async def _push_account(self) -> None:
        async with self._pushing:
            if self.authority is None or self._system is None or self._system.up_since is None:
                return
            revoked = self._read_revocations()[1]
            jwt = self.authority.account_jwt(revoked.until, revoked.issued)
            reply = await self._system.request(subjects.ACCOUNT_UPDATE, jwt.encode())
            if error := msgspec.json.decode(reply, type=Json).get("error"):
                raise NoReply(f"NATS rejected the nodes' account: {error}")
            self._account_pushed.set()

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
            authority = self.authority = NatsAuthority.read(secret) if secret else None
            if authority and (route := authority.route(self._addresses or authority.hub_servers)).addresses:
                self._account_pushed.clear()
                self.queue.add(_GATEWAY)
                self._system = NatsLink(
                    route, authority.system_login(), on_change=lambda: self.queue.add(_ACCOUNT)
                )
                self.link = NatsLink(route, authority.hub_login(), self.handlers, self._notify_listeners)
                await race(self._system.run(), self._serve(self.link))
            elif self._addresses:
                raise MusterError("it has no keys for NATS; create them with `muster node nats-setup`")
        except (MusterError, OSError) as error:
            logs.failure("the hub cannot serve nodes", MusterError(str(error)))
        finally:
            self.authority = self.link = self._system = None
        await asyncio.Future()

    async def _serve(self, link: NatsLink) -> None:
        await self._account_pushed.wait()
        await link.run()

    def _notify_listeners(self) -> None:
        self.queue.add(_ACCOUNT)
        for listener in self.listeners:
            listener()

    def _read_revocations(self) -> tuple[Secret | None, Revocations]:
        secret = self.revocations.get(REVOCATIONS_SECRET, NAMESPACE)
        if secret is None:
            return None, Revocations()
        with suppress(KeyError, msgspec.DecodeError):
            if (revoked := msgspec.json.decode(secret.data[_KEY], type=Revocations)).format == 1:
                return secret, revoked
        raise _UnreadableRevocations(
            f"the Secret {NAMESPACE}/{REVOCATIONS_SECRET} is damaged, or from a newer Muster"
        )
