"""Which addresses the hub may connect to for a user. Link-local ones hold a cloud's credentials."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv6Address, ip_address, ip_network

from muster.errors import MusterError

# The metadata services of Alibaba Cloud, AWS and Google Cloud that are not link-local.
_METADATA = tuple(map(ip_network, ("100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::254/128")))
_NAT64 = ip_network("64:ff9b::/96")


class RefusedAddress(MusterError):
    pass


def check_address(text: str) -> None:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = ip_address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.is_link_local or any(address in network for network in _METADATA):
        raise RefusedAddress(f"{text} is a link-local or metadata address, which Muster never connects to")
    if address.is_unspecified or address.is_multicast:
        raise RefusedAddress(f"{text} is not the address of a server")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


async def resolve(host: str) -> list[str]:
    """The host's addresses, IPv4 first. Connect to these, since the name could resolve to others next time."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise MusterError(f"cannot resolve the host {host}") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0])))
    for address in addresses:
        check_address(address)
    return addresses


async def check_proxied(host: str) -> None:
    """A proxy resolves the name itself, and may know names that this machine does not."""
    try:
        await resolve(host)
    except RefusedAddress:
        raise
    except MusterError:
        pass
