"""The agent's name and credential, kept in Secrets on its own cluster in the form that OCM's agent uses."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography import x509

from muster import clock
from muster.agent.settings import AgentSettings
from muster.api.builtin import SECRETS, Secret
from muster.api.cluster import IDENTITY_PREFIX
from muster.api.work import hub_hash
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.pki import keys
from muster.pki.requests import agent_user
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race

SECRET = "hub-kubeconfig-secret"
# Holds the key of a request that is not yet answered, so that a restart waits for it instead of asking again.
PENDING_SECRET = "hub-kubeconfig-pending"


@dataclass(frozen=True)
class Identity:
    cluster_name: str
    agent_name: str
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    kubeconfig: bytes = b""

    def connection(self) -> Connection:
        stored = kubeconfig.parse(self.kubeconfig, str(Path(SECRET) / "kubeconfig"))
        return replace(stored.anonymous(), certificate=self.certificate, key=self.key)

    def is_valid_for(self, hub: Connection) -> bool:
        """The hub is not asked, so an agent that starts while the hub is away keeps its credential."""
        try:
            users, _ = keys.identity(x509.load_pem_x509_certificate(self.certificate))
            return (
                users == [agent_user(self.cluster_name, self.agent_name)]
                and keys.is_pair(self.certificate, self.key)
                and clock.now() < keys.lifetime(self.certificate)[1]
                and same_hub(self.connection(), hub)
            )
        except (ValueError, MusterError):
            return False

    def certified_cluster(self) -> str:
        """The cluster that the certificate was made for. Empty if there is none, or it is no agent's."""
        try:
            users, _ = keys.identity(x509.load_pem_x509_certificate(self.certificate))
        except ValueError:
            return ""
        named = [user.removeprefix(IDENTITY_PREFIX) for user in users if user.startswith(IDENTITY_PREFIX)]
        return named[0].partition(":")[0] if named else ""

    def issued(self, certificate: bytes, key: bytes, hub: Connection) -> "Identity":
        user = {"client-certificate": "tls.crt", "client-key": "tls.key"}
        config = kubeconfig.render(
            hub, user, context="default-context", user_name="default-auth", namespace="configuration"
        )
        return replace(self, certificate=certificate, key=key, kubeconfig=config)


def same_hub(one: Connection, other: Connection) -> bool:
    return one.anonymous() == other.anonymous()


class IdentityStore:
    def __init__(self, client: Client, settings: AgentSettings, cluster: Client | None = None) -> None:
        """`cluster` is the managed one, if the Secrets are kept elsewhere."""
        self.client, self.settings, self.cluster = client, settings, cluster or client
        self._agent_name = ""

    async def load(self) -> Identity:
        """The agent's name is stored before any request carries it, so that it never changes."""
        secret = await self._find(SECRET)
        identity = self.read(secret)
        certified = identity.certified_cluster()
        if certified not in ("", identity.cluster_name):
            # Most likely a slip in the name or the kubeconfig. Going on would cut the real member off.
            namespace = self.settings.namespace
            raise MusterError(
                f"{self.client.server} has joined a hub as {certified}, not as {identity.cluster_name}.\n"
                f"Use --cluster-name {certified}, or delete its Secret {namespace}/{SECRET} to join anew."
            )
        stored, names = secret.data if secret else {}, _names(identity)
        if any(
            stored.get(key) != name and not (certified and stored.get(key)) for key, name in names.items()
        ):
            await self._write(SECRET, secret, names)
        self._agent_name = identity.agent_name
        return identity

    async def comes_to_hold(self, wanted: Callable[[Identity], bool]) -> None:
        """Waits until such a credential is stored, by this process or by another replica."""
        stored = Informer(self.client, SECRETS, self.settings.namespace, name=SECRET)
        changed = asyncio.Event()
        stored.listen(lambda _old, _new: changed.set())

        async def found() -> None:
            while not any(wanted(self.read(secret)) for secret in stored):
                await pause(changed, None)

        await race(found(), stored.run())

    def read(self, secret: Secret | None) -> Identity:
        data = secret.data if secret else {}
        stored = data.get("agent-name", b"").decode(errors="replace")
        name = self.settings.agent_id or stored or self._agent_name or secrets.token_hex(4)
        return Identity(
            self.settings.cluster_name,
            name,
            *(data.get(key, b"") for key in ("tls.crt", "tls.key", "kubeconfig")),
        )

    async def save(self, identity: Identity) -> None:
        await self._write(SECRET, await self._find(SECRET), _data(identity))
        await self.discard_pending_key()

    async def set_aside(self, identity: Identity) -> None:
        """Keeps a copy, so that coming back to its hub takes neither a token nor an approval."""
        name = _spare_name(identity.connection())
        await self._write(name, await self._find(name), _data(identity))

    async def spare_for(self, hub: Connection) -> Identity | None:
        spare = self.read(await self._find(_spare_name(hub)))
        return spare if spare.is_valid_for(hub) else None

    async def pending_key(self, identity: Identity) -> bytes:
        """The key to ask a certificate for: the same one until it is answered or discarded."""
        secret, names = await self._find(PENDING_SECRET), _names(identity)
        if (
            secret
            and names.items() <= secret.data.items()
            and secret.data.get("tls.key", identity.key) != identity.key
        ):
            return secret.data["tls.key"]
        key = keys.new_key()
        await self._write(PENDING_SECRET, secret, names | {"tls.key": key})
        return key

    async def discard_pending_key(self) -> None:
        if secret := await self._find(PENDING_SECRET):
            await self.client.delete(SECRETS, secret)

    async def _find(self, name: str) -> Secret | None:
        return await self.client.find(SECRETS, name, self.settings.namespace)

    async def _write(self, name: str, secret: Secret | None, data: dict[str, bytes]) -> None:
        if secret is None:
            await self.client.create(SECRETS, SECRETS.body(name, self.settings.namespace, data=data))
        else:
            await self.client.update(SECRETS, secret, {"data": data})


def _spare_name(hub: Connection) -> str:
    return f"hub-kubeconfig-{hub_hash(hub.server)[:12]}"


def _data(identity: Identity) -> dict[str, bytes]:
    credential = {"tls.crt": identity.certificate, "tls.key": identity.key, "kubeconfig": identity.kubeconfig}
    return _names(identity) | credential


def _names(identity: Identity) -> dict[str, bytes]:
    return {"cluster-name": identity.cluster_name.encode(), "agent-name": identity.agent_name.encode()}
