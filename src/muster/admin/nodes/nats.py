"""Sets NATS up for a hub: its keys, and the files that its servers need."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from cryptography import x509
from msgspec.structs import replace

from muster.api.builtin import NAMESPACES, SECRETS
from muster.api.meta import Json
from muster.api.node import NAMESPACE, PROXY_ALIAS
from muster.bus.authority import AUTHORITY_SECRET, NatsAuthority
from muster.bus.link import NatsLink, NoReply, Route
from muster.bus.messages import MAX_PAYLOAD
from muster.errors import MusterError, UsageError
from muster.kube.client import Client
from muster.pki.authority import CertificatePair, issue, new_authority
from muster.pki.keys import PEM

NO_NATS = (
    "this hub has no NATS server, which nodes need.\n"
    "For a local fleet, put nats-server 2.9 or later on PATH (`apt install nats-server`, which uses /usr/sbin) "
    "and restart it with `muster down` and `muster up`; otherwise see `muster node nats-setup --help`."
)


async def find_authority(hub: Client) -> NatsAuthority | None:
    secret = await hub.find(SECRETS, AUTHORITY_SECRET, NAMESPACE)
    return NatsAuthority.read(secret) if secret else None


async def require_authority(hub: Client) -> NatsAuthority:
    authority = await find_authority(hub)
    if authority is None or not authority.servers:
        raise MusterError(NO_NATS)
    return authority


@asynccontextmanager
async def node_link(hub: Client, verb: str) -> AsyncIterator[NatsLink]:
    """A connection on which a command can send nodes this kind of request."""
    authority = await require_authority(hub)
    login, route = authority.client_login(verb), authority.route()
    try:
        async with NatsLink(route, login).connect_once():
            pass
    except NoReply as error:
        if not authority.local_server or authority.servers == [authority.local_server]:
            raise MusterError(f"cannot connect to {error}") from None
        route = Route(authority.servers, authority.trusted_ca)  # The hub is on another machine.
    async with NatsLink(route, login).running() as link:
        yield link


async def record_servers(
    hub: Client, servers: Sequence[str], local_server: str = "", ca: str = "", hub_servers: Sequence[str] = ()
) -> NatsAuthority:
    """Stores the servers' addresses on the hub. The keys are generated the first time, and never change."""
    addresses: dict[str, Any] = {"servers": list(servers), "local_server": local_server, "server_ca": ca}
    addresses["hub_servers"] = list(hub_servers)
    if secret := await hub.find(SECRETS, AUTHORITY_SECRET, NAMESPACE):
        old = NatsAuthority.read(secret)
        if (authority := replace(old, **addresses)) != old:
            await hub.update(SECRETS, secret, {"data": authority.secret_data()})
        return authority
    if await hub.find(NAMESPACES, NAMESPACE) is None:
        raise MusterError(f"{hub.server} is not ready for nodes; run `muster init`")
    pair = new_authority("muster-nats")
    authority = replace(NatsAuthority.new(pair.certificate.decode(), pair.key.decode()), **addresses)
    await hub.create(SECRETS, SECRETS.body(AUTHORITY_SECRET, NAMESPACE, data=authority.secret_data()))
    return authority


def server_files(authority: NatsAuthority, hosts: Sequence[str]) -> dict[str, bytes]:
    """The servers' files, by name. Users who bring their own CA provide the certificate themselves."""
    files = {"muster.conf": config_text(authority.server_settings() | {"max_payload": MAX_PAYLOAD})}
    if not authority.server_ca:
        ca = CertificatePair(authority.ca.encode(), authority.ca_key.encode())
        pair = issue(ca, "nats", hosts=list(dict.fromkeys([*hosts, PROXY_ALIAS])))
        files |= {"ca.crt": ca.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    return files


def config_text(settings: Json) -> bytes:
    """Renders a NATS config. NATS reads values as JSON, except for Unicode escapes."""
    lines = (f"{key}: {json.dumps(value, ensure_ascii=False, indent=2)}\n" for key, value in settings.items())
    return "".join(lines).encode(errors="surrogateescape")


def read_certificates(file: Path) -> str:
    """The file's certificates as PEM, without anything else that it holds: they go into every token."""
    try:
        found = x509.load_pem_x509_certificates(file.read_bytes())
    except ValueError:
        raise UsageError(f"{file} holds no PEM certificate") from None
    return b"".join(certificate.public_bytes(PEM) for certificate in found).decode()
