"""Loads and saves the agent's identity, in Secrets on the cluster that the agent runs on."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import replace

from muster.agent.settings import AgentSettings
from muster.api.builtin import SECRETS, Secret
from muster.api.work import hub_hash
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.pki import keys
from muster.pki.identity import PENDING_SECRET, SECRET, Identity, stored_identity
from muster.runtime.informer import Informer
from muster.runtime.tasks import pause, race


class IdentityStore:
    def __init__(self, client: Client, settings: AgentSettings, cluster: Client | None = None) -> None:
        """`client` reaches the Secrets. `cluster` is the managed cluster, if that is a different one."""
        self.client, self.settings, self.cluster = client, settings, cluster or client
        self._agent_name = ""
        # Whether a certificate may have been issued for this agent id. One that is given may be anyone's.
        self.is_id_used = bool(settings.agent_id)

    async def load(self) -> Identity:
        """Returns the identity. A new agent name is stored before any request uses it, so it never changes."""
        secret = await self._find(SECRET)
        identity = self.decode(secret)
        certified = identity.certified_cluster()
        if certified not in ("", identity.cluster_name):
            # Most likely a wrong name or kubeconfig. Continuing would disconnect the cluster that has joined.
            namespace = self.settings.namespace
            raise MusterError(
                f"{self.client.server} has joined a hub as {certified}, not as {identity.cluster_name}.\n"
                f"Use --cluster-name {certified}, or delete its Secret {namespace}/{SECRET} to join again."
            )
        stored, names = secret.data if secret else {}, _name_data(identity)
        if any(
            stored.get(key) != name and not (certified and stored.get(key)) for key, name in names.items()
        ):
            await self._write(SECRET, secret, names)
        self._agent_name = identity.agent_name
        self.is_id_used |= bool(certified)
        return identity

    async def wait_for(self, matches: Callable[[Identity], bool]) -> None:
        """Waits until a matching identity is stored, by this process or by another replica."""
        stored = Informer(self.client, SECRETS, self.settings.namespace, name=SECRET)
        changed = asyncio.Event()
        stored.listen(lambda _old, _new: changed.set())

        async def until_stored() -> None:
            while not any(matches(self.decode(secret)) for secret in stored):
                await pause(changed, None)

        await race(until_stored(), stored.run())

    def decode(self, secret: Secret | None) -> Identity:
        """The Secret's credential, under the names that this agent uses."""
        stored = stored_identity(secret)
        name = self.settings.agent_id or stored.agent_name or self._agent_name or secrets.token_hex(4)
        return replace(stored, cluster_name=self.settings.cluster_name, agent_name=name)

    async def save(self, identity: Identity) -> None:
        await self.save_keeping_pending_key(identity)
        await self.discard_pending_key()

    async def save_keeping_pending_key(self, identity: Identity) -> None:
        self.is_id_used = True
        await self._write(SECRET, await self._find(SECRET), _secret_data(identity))

    async def save_standby(self, identity: Identity) -> None:
        """Saves a copy per hub, so that failing back to that hub needs neither a token nor an approval."""
        name = _standby_secret_name(identity.connection())
        await self._write(name, await self._find(name), _secret_data(identity))

    async def load_standby(self, hub: Connection) -> Identity | None:
        standby = self.decode(await self._find(_standby_secret_name(hub)))
        return standby if standby.is_valid_for(hub) else None

    async def pending_key(self, identity: Identity) -> bytes:
        """The key to request a credential for. It stays the same until a credential is saved or it is discarded."""
        secret, names = await self._find(PENDING_SECRET), _name_data(identity)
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
        """An empty value removes its key."""
        if secret is None:
            present = {key: value for key, value in data.items() if value}
            await self.client.create(SECRETS, SECRETS.body(name, self.settings.namespace, data=present))
        else:
            await self.client.update(
                SECRETS, secret, {"data": {key: value or None for key, value in data.items()}}
            )


def _standby_secret_name(hub: Connection) -> str:
    return f"hub-kubeconfig-{hub_hash(hub.server)[:12]}"


def _secret_data(identity: Identity) -> dict[str, bytes]:
    credential = {"tls.crt": identity.certificate, "tls.key": identity.key, "kubeconfig": identity.kubeconfig}
    return _name_data(identity) | credential | {"token": identity.token}


def _name_data(identity: Identity) -> dict[str, bytes]:
    return {"cluster-name": identity.cluster_name.encode(), "agent-name": identity.agent_name.encode()}
