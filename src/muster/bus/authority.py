"""The keys that NATS trusts, and who may use which subjects.

NATS runs in operator mode. It is configured with an operator and a system account, and the hub pushes it the nodes'
account with its revocations. So a server that has lost its files admits no node until that push.
JWTs carry the system's time, not `muster.clock`'s, because NATS is what checks them.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec

from muster.api.builtin import Secret
from muster.api.meta import Json, Model
from muster.api.node import NAMESPACE
from muster.bus import subjects
from muster.bus.keys import Key, Role
from muster.bus.link import Login, Route
from muster.errors import MusterError

AUTHORITY_SECRET = "nats-authority"
FORMAT = 1
NODE_JWT_SECONDS = 365 * 86400  # A node's JWT expires so that its revocation need not be kept for ever.
_FIXED_ISSUE_TIME = 1  # Keeps the servers' configuration the same each time it is generated.
_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


class NatsAuthority(Model, omit_defaults=False):
    operator_seed: str
    system_seed: str
    account_seed: str
    ca: str
    ca_key: str
    server_ca: str = ""  # Set if the servers' certificates come from another CA than ours.
    servers: list[str] = []  # The servers' addresses for nodes.
    hub_servers: list[str] = []  # Their addresses for the hub, if those differ.
    local_server: str = ""  # Set if `muster up` runs NATS: its address on that machine.
    format: int = FORMAT

    @classmethod
    def new(cls, ca: str, ca_key: str) -> Self:
        operator, system, account = (
            Key.new(role).seed for role in (Role.OPERATOR, Role.ACCOUNT, Role.ACCOUNT)
        )
        return cls(operator, system, account, ca, ca_key)

    @classmethod
    def read(cls, secret: Secret) -> Self:
        source = f"the Secret {NAMESPACE}/{AUTHORITY_SECRET}"
        try:
            text = secret.data["authority.json"]
            if (found := msgspec.json.decode(text, type=Json).get("format")) != FORMAT:
                raise MusterError(f"{source} has format {found}, and this Muster reads {FORMAT}")
            authority = msgspec.json.decode(text, type=cls)
            for seed in (authority.operator_seed, authority.system_seed, authority.account_seed):
                Key(seed)
        except (KeyError, ValueError, msgspec.DecodeError):
            raise MusterError(f"{source} is damaged; restore it from a backup") from None
        return authority

    def secret_data(self) -> dict[str, bytes]:
        return {"authority.json": msgspec.json.encode(self)}

    @property
    def trusted_ca(self) -> str:
        return self.server_ca or self.ca

    def route(self, addresses: Sequence[str] = ()) -> Route:
        """The route for a command or the hub. It prefers the local server if there is one."""
        return Route(
            addresses or ([self.local_server] if self.local_server else self.servers), self.trusted_ca
        )

    def server_settings(self) -> Json:
        """What every NATS server needs in its configuration. None of it is secret."""
        operator, system = Key(self.operator_seed), Key(self.system_seed).public
        claims = {"type": "operator", "system_account": system}
        return {
            "operator": operator.issue(operator.public, "muster", claims, _FIXED_ISSUE_TIME),
            "system_account": system,
            "resolver_preload": {system: self._account(system, "system", {}, _FIXED_ISSUE_TIME)},
        }

    def account_jwt(self, revoked: Mapping[str, int], issued: int) -> str:
        """The JWT of the nodes' account. `revoked` maps a key to the time up to which its JWTs are invalid."""
        return self._account(Key(self.account_seed).public, "nodes", revoked, issued)

    def node_jwt(self, key: str, name: str, seconds: int = NODE_JWT_SECONDS) -> str:
        permissions = _permissions(key, [subjects.to_hub(key, "*")], [subjects.to_node(key, "*")])
        # A node may reply once to each request, and publish nothing else outside its own subjects.
        return self._user(key, name, permissions | {"resp": {"max": 1, "ttl": 60 * 10**9}}, seconds)

    def token_login(self, seconds: float) -> Login:
        key = Key.new()
        return Login(
            key,
            self._user(key.public, "token", _permissions(key.public, [subjects.enrol(key.public)]), seconds),
        )

    def client_login(self, verb: str, seconds: int = 7 * 86400) -> Login:
        """Credentials that can send nodes this one kind of request. With 0 seconds, they do not expire."""
        key = Key.new()
        permissions = _permissions(key.public, [subjects.to_node("*", verb)])
        return Login(key, self._user(key.public, verb, permissions, seconds))

    def hub_login(self) -> Login:
        key = Key.new()
        return Login(key, self._user(key.public, "hub", {}))

    def system_login(self) -> Login:
        key = Key.new()
        claims = {"type": "user", **_UNLIMITED, **_permissions(key.public, [subjects.ACCOUNT_UPDATE])}
        return Login(key, Key(self.system_seed).issue(key.public, "hub", claims, int(time.time())))

    def _account(self, key: str, name: str, revoked: Mapping[str, int], issued: int) -> str:
        limits = _UNLIMITED | {"conn": -1, "imports": -1, "exports": -1, "wildcards": True}
        claims = {"type": "account", "limits": limits, "revocations": dict(sorted(revoked.items()))}
        return Key(self.operator_seed).issue(key, name, claims, issued)

    def _user(self, key: str, name: str, permissions: Json, seconds: float = 0) -> str:
        now, claims = int(time.time()), {"type": "user", **_UNLIMITED, **permissions}
        return Key(self.account_seed).issue(key, name, claims, now, now + int(seconds) if seconds else 0)


def _permissions(key: str, publish: list[str], subscribe: Sequence[str] = ()) -> Json:
    return {"pub": {"allow": publish}, "sub": {"allow": [f"{subjects.inbox(key)}.>", *subscribe]}, "subs": 16}
