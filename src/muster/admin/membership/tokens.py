"""Join tokens: the hub's address, its CA and a short-lived bootstrap credential, packed into one string."""

import asyncio
import base64
import ssl
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cryptography import x509

from muster.api.cluster import BOOTSTRAP_ACCOUNT, CLUSTERS, HUB_NAMESPACE, Driver
from muster.api.join_request import JOIN_REQUESTS
from muster.api.meta import api_root
from muster.errors import MusterError, UsageError
from muster.install.accounts import request_token
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import ApiError, Forbidden, NotFound, Unauthorized, Unreachable
from muster.kube.kubeconfig import Connection
from muster.pki.identity import Identity
from muster.pki.keys import PEM

PREFIX = "muster1."  # The digit is the format's version.
MIN_SECONDS = 600
CHECK_SECONDS = 3
MAX_BYTES = 1 << 20


async def bootstrap_kubeconfig(
    hub: Client, seconds: float, server: str = "", *, ca: bytes | None = None, driver: Driver | None = None
) -> tuple[bytes, str]:
    """Returns a kubeconfig that can only ask to join, and its expiry time.

    `server` and `ca` are the hub's as joining clusters see it, if they differ from the ones in use here. An empty
    `ca` stands for the system's. Without `driver`, an agent keeps the one that it has, and a new one uses csr.
    """
    if seconds < MIN_SECONDS:
        raise UsageError("a token must last at least 10m")
    try:
        if driver == "token":
            with suppress(Forbidden):
                await hub.peek(JOIN_REQUESTS)
    except NotFound:
        raise MusterError(f"{hub.server} lacks the token driver; run `muster init`") from None
    try:
        token, expiry = await request_token(hub, Account(BOOTSTRAP_ACCOUNT, HUB_NAMESPACE), int(seconds))
    except NotFound:
        raise MusterError(f"{hub.server} has no bootstrap account; run `muster init`") from None
    # The caller's proxy URL may contain a password, and is unlikely to suit the cluster.
    connection = replace(
        hub.transport.connection.anonymous(),
        server=server or hub.server,
        proxy_url="",
        cluster_name="hub",
        driver=driver,
    )
    if ca is not None:
        connection = replace(connection, ca=ca, tls_server_name="" if server else connection.tls_server_name)
    config = kubeconfig.render(connection, {"token": token})
    kubeconfig.parse(config, "--server")  # Validates the address.
    return config, expiry


async def check_usable(config: bytes, proxy_url: str) -> None:
    """Raises if the address in a bootstrap kubeconfig answers, and a cluster could not use it.

    One that does not answer may be reachable only from the clusters.
    """
    connection = replace(kubeconfig.parse(config, "the token"), proxy_url=proxy_url)
    try:
        async with asyncio.timeout(CHECK_SECONDS), Client(connection) as hub:
            await hub.request("GET", api_root(CLUSTERS.api_version))
    except Unauthorized:
        raise MusterError(
            f"{connection.server} does not accept the hub's tokens, so it is not the hub's own API server.\n"
            "Give that server's address with --server and its CA with --ca, or pass --no-check."
        ) from None
    except Unreachable as error:
        if isinstance(error.__cause__, ssl.CertificateError):
            raise MusterError(
                f"the token's CA does not verify the certificate of {connection.server}.\n"
                "Give the CA of what ends TLS there with --ca or --system-ca, or pass --no-check."
            ) from None
    except (ApiError, TimeoutError):
        pass


def read_ca(file: Path) -> bytes:
    """The certificates in a PEM file. Anything else in it, such as a key, is left out."""
    try:
        certificates = x509.load_pem_x509_certificates(kubeconfig.read_file(file, "certificate authority"))
    except (ValueError, x509.InvalidVersion):
        raise UsageError(f"{file} holds no certificate in PEM") from None
    return b"".join(certificate.public_bytes(PEM) for certificate in certificates)


def through_proxy(config: bytes, proxy_url: str, extra_ca: bytes) -> bytes:
    """The bootstrap kubeconfig with a proxy, and with further CAs to trust. Either may be empty."""
    if proxy_url and not kubeconfig.is_http_url(proxy_url):
        raise UsageError("--proxy must be an http or https proxy, such as http://proxy:3128")
    connection = kubeconfig.parse(config, "the token")
    if not isinstance(connection.token, str) or not connection.token:
        raise UsageError("--proxy and --ca need a token from `muster token`")
    ca = b"\n".join(filter(None, [connection.ca.rstrip(), extra_ca])) if extra_ca else connection.ca
    routed = replace(connection, proxy_url=proxy_url or connection.proxy_url, ca=ca)
    return kubeconfig.render(routed, {"token": connection.token})


def check_same_hub(identity: Identity, bootstrap: Connection, cluster_server: str) -> None:
    """Raises if joining with `bootstrap` would take the cluster from the hub that it has joined."""
    try:
        current = identity.connection().server
    except MusterError:
        return  # It has no credential.
    if current.rstrip("/") != bootstrap.server.rstrip("/"):
        raise MusterError(
            f"{cluster_server} has joined the hub {current}, and joining {bootstrap.server} would cut that one off.\n"
            "To move the cluster, or if the hub has a new address, pass --switch-hub."
        )


def pack(config: bytes) -> str:
    return PREFIX + base64.urlsafe_b64encode(zlib.compress(config, 9)).decode().rstrip("=")


def unpack(token: str) -> bytes:
    """Line breaks and spaces from copying are ignored. The compression's checksum catches other damage."""
    token = "".join(token.split())
    if not token.startswith(PREFIX):
        raise UsageError(f"a join token starts with {PREFIX!r}; get one from `muster token`")
    inflater = zlib.decompressobj()
    try:
        config = inflater.decompress(base64.urlsafe_b64decode(token.removeprefix(PREFIX) + "=="), MAX_BYTES)
    except (ValueError, zlib.error):
        config = b""
    if not config or not inflater.eof:
        raise UsageError("the join token is damaged or truncated; copy all of it")
    return config
