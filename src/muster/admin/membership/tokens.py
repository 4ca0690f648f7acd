"""Join tokens: the hub's address, its CA and a short-lived bootstrap credential, packed into one string."""

import base64
import zlib
from dataclasses import replace

import msgspec

from muster.api.builtin import SERVICE_ACCOUNTS
from muster.api.cluster import BOOTSTRAP_ACCOUNT, HUB_NAMESPACE
from muster.errors import MusterError, UsageError
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import NotFound

PREFIX = "muster1."  # The digit is the format's version.
MIN_SECONDS = 600
MAX_BYTES = 1 << 20


async def bootstrap_kubeconfig(hub: Client, seconds: float, server: str = "") -> tuple[bytes, str]:
    """Returns a kubeconfig that can only ask to join, and its expiry time.

    `server` is the hub's address as joining clusters see it, if it differs from the one in use here.
    """
    if seconds < MIN_SECONDS:
        raise UsageError("a token must last at least 10m")
    path = SERVICE_ACCOUNTS.path(BOOTSTRAP_ACCOUNT, HUB_NAMESPACE, "token")
    try:
        response = await hub.request("POST", path, {"spec": {"expirationSeconds": int(seconds)}})
    except NotFound:
        raise MusterError(f"{hub.server} has no bootstrap account; run `muster init`") from None
    status = msgspec.json.decode(response)["status"]
    # The caller's proxy URL may contain a password, and is unlikely to suit the cluster.
    connection = replace(
        hub.transport.connection.anonymous(), server=server or hub.server, proxy_url="", cluster_name="hub"
    )
    config = kubeconfig.render(connection, {"token": status["token"]})
    kubeconfig.parse(config, "--server")  # Validates the address.
    return config, status["expirationTimestamp"]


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
