"""The gateway's keys, which its replicas share through a Secret, and its TLS settings."""

import secrets
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from muster.api import gateway
from muster.api.builtin import SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.credentials import load_identity
from muster.kube.errors import Conflict
from muster.pki import keys
from muster.pki.authority import CertificatePair, issue, new_authority

PEER_NAME = "muster-gateway.invalid"  # Replicas verify each other under this name, whatever their addresses.


class GatewayKeys(NamedTuple):
    authority: CertificatePair
    peer_token: str


async def load_keys(hub: Client) -> GatewayKeys:
    """The first replica makes them."""
    if await hub.find(SECRETS, gateway.NAME, HUB_NAMESPACE) is None:
        new = new_authority(gateway.NAME)
        data = {"ca.crt": new.certificate, "ca.key": new.key, "peer-token": secrets.token_hex(32).encode()}
        with suppress(Conflict):
            await hub.create(SECRETS, SECRETS.body(gateway.NAME, HUB_NAMESPACE, data=data))
    data = (await hub.get(SECRETS, gateway.NAME, HUB_NAMESPACE)).data
    authority, token = (
        CertificatePair(data.get("ca.crt", b""), data.get("ca.key", b"")),
        data.get("peer-token", b""),
    )
    if not (keys.is_pair(authority.certificate, authority.key) and token.isalnum()):
        raise MusterError(
            f"the Secret {HUB_NAMESPACE}/{gateway.NAME} is damaged; delete it, and a new one is made"
        )
    return GatewayKeys(authority, token.decode())


class ServerTls:
    """Asks for a client certificate of the hub's CA. `trust` changes that CA without ending any connection."""

    def __init__(self, authority: CertificatePair, hosts: Sequence[str]) -> None:
        self._pair = issue(authority, gateway.NAME, hosts=[*hosts, PEER_NAME])
        self.context, self._current = self._context(""), self._context("")
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._current)

    def trust(self, client_ca: str) -> None:
        self._current = self._context(client_ca)

    def _context(self, client_ca: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_identity(context, self._pair.certificate + self._pair.key)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.options |= ssl.OP_NO_TICKET  # A resumed session would skip the check of the certificate.
        context.num_tickets = 0
        if client_ca:
            context.load_verify_locations(cadata=client_ca)
        return context
