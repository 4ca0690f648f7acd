"""Seals the Secrets among a work's manifests to their cluster's key, as they are written."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress

from muster.api.builtin import SECRETS
from muster.api.cluster import HUB_NAMESPACE, ManagedCluster
from muster.api.meta import Json
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict, Forbidden, NotFound
from muster.manifests.identity import identity
from muster.works import sealing
from muster.works.layout import as_stored
from muster.works.writer import Refused

MAC_SECRET = "muster-sealing"


async def find_mac_key(hub: Client) -> bytes:
    secret = await hub.find(SECRETS, MAC_SECRET, HUB_NAMESPACE)
    return secret.data.get("mac-key", b"") if secret else b""


class Sealer:
    def __init__(self, hub: Client) -> None:
        self._hub, self._mac_key = hub, b""

    async def allow_own_key(self) -> None:
        """For a user who cannot have the hub's key. Every write then changes the sealed text, though no object."""
        try:
            await self.mac_key()
        except (Forbidden, NotFound):
            self._mac_key = secrets.token_bytes(32)

    async def seal(
        self, manifests: Sequence[Json], cluster: ManagedCluster, earlier: Iterable[Json] = ()
    ) -> list[Json]:
        """A Secret that is among the `earlier` manifests keeps its text, so that its work need not change."""
        public_key, key_id = sealing.public_key_of(cluster), sealing.key_id_of(cluster)
        if not (public_key and sealing.has_secrets(manifests)):
            return list(manifests)
        mac_key = await self.mac_key()
        known = {
            (identity(manifest), envelope.mac): manifest
            for manifest in earlier
            if (envelope := sealing.envelope_of(manifest)) and envelope.key == key_id
        }

        def seal_one(manifest: Json) -> Json:
            if not sealing.has_values(manifest) or sealing.envelope_of(manifest):
                return manifest
            same = known.get((identity(manifest), sealing.mac_of(manifest, mac_key)))
            return same or sealing.sealed(manifest, public_key, mac_key)

        try:
            return list(map(seal_one, manifests))
        except MusterError as error:
            raise Refused(str(error)) from None

    async def seal_spec(self, spec: Json, cluster: ManagedCluster) -> Json:
        return spec | {"workload": {"manifests": await self.seal(spec["workload"]["manifests"], cluster)}}

    async def are_equal(self, first: Json, second: Json) -> bool:
        """Either may be sealed."""
        if not (sealing.envelope_of(first) or sealing.envelope_of(second)):
            return as_stored(first) == as_stored(second)
        mac_key = await self.mac_key()
        return sealing.mac_of(first, mac_key) == sealing.mac_of(second, mac_key)

    async def mac_key(self) -> bytes:
        if not self._mac_key and not await find_mac_key(self._hub):
            with suppress(Conflict):
                body = SECRETS.body(MAC_SECRET, HUB_NAMESPACE, data={"mac-key": secrets.token_bytes(32)})
                await self._hub.create(SECRETS, body)
        self._mac_key = self._mac_key or await find_mac_key(self._hub)
        if not self._mac_key:
            raise Refused(f"the Secret {HUB_NAMESPACE}/{MAC_SECRET} has no mac-key; delete it")
        return self._mac_key
