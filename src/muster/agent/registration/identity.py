"""The agent's name and credential, kept in Secrets on its own cluster in the form that OCM's agent uses."""

import secrets
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from cryptography import x509

from muster.agent.settings import AgentSettings
from muster.api.builtin import SECRETS, Secret
from muster.errors import MusterError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.pki import keys
from muster.pki.requests import agent_user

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
                and time.time() < keys.lifetime(self.certificate)[1]
                and same_hub(self.connection(), hub)
            )
        except (ValueError, MusterError):
            return False

    def issued(self, certificate: bytes, key: bytes, hub: Connection) -> "Identity":
        user = {"client-certificate": "tls.crt", "client-key": "tls.key"}
        config = kubeconfig.render(
            hub, user, context="default-context", user_name="default-auth", namespace="configuration"
        )
        return replace(self, certificate=certificate, key=key, kubeconfig=config)


def same_hub(one: Connection, other: Connection) -> bool:
    return one.anonymous() == other.anonymous()


class IdentityStore:
    def __init__(self, client: Client, settings: AgentSettings) -> None:
        self.client, self.settings = client, settings
        self._agent_name = ""

    async def load(self) -> Identity:
        """The agent's name is stored before any request carries it, so that it never changes."""
        secret = await self._find(SECRET)
        identity = self.read(secret)
        if secret is None or b"" in (
            secret.data.get("agent-name", b""),
            secret.data.get("cluster-name", b""),
        ):
            await self._write(SECRET, secret, _names(identity))
        self._agent_name = identity.agent_name
        return identity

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
        credential = {
            "tls.crt": identity.certificate,
            "tls.key": identity.key,
            "kubeconfig": identity.kubeconfig,
        }
        await self._write(SECRET, await self._find(SECRET), _names(identity) | credential)
        await self.discard_pending_key()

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


def _names(identity: Identity) -> dict[str, bytes]:
    return {"cluster-name": identity.cluster_name.encode(), "agent-name": identity.agent_name.encode()}
