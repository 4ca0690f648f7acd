"""The machine's IPv4 addresses, and the methods that choose one of them."""

import re
import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

from muster.api.node import Address
from muster.errors import MusterError

Detector = Callable[[Sequence[Address]], str]

# Made by container runtimes, hypervisors and network plugins.
_VIRTUAL = re.compile(
    r"lo$|docker|br-[0-9a-f]{12}$|cbr|dummy|virbr|lxc|lxdbr|veth|vxlan\.calico|cali|tunl|flannel|kube-|cni|cilium"
    r"|podman|nodelocaldns|muster"
)
_GET_ADDRESSES, _NEW_ADDRESS, _DUMP_REQUEST, _LOCAL_ADDRESS = 22, 20, 0x301, 2
_METHODS = "use first-found, interface=PATTERN, cidr=NETWORK or can-reach=HOST"


def detector(method: str) -> Detector:
    """Parses a detection method, or raises ValueError. The detector returns "" if no address matches."""
    name, _, argument = method.partition("=")
    values = [value.strip() for value in argument.split(",")]
    if method == "first-found":
        return _last_matching(lambda address: not _VIRTUAL.match(address.interface))
    if not all(values):
        raise ValueError(_METHODS)
    if name == "interface":
        try:
            patterns = [re.compile(value) for value in values]
        except re.error as error:
            raise ValueError(f"the pattern is wrong: {error}") from None
        return _last_matching(
            lambda address: any(pattern.fullmatch(address.interface) for pattern in patterns)
        )
    if name == "cidr":
        try:
            networks = [IPv4Network(value, strict=False) for value in values]
        except ValueError:
            raise ValueError("write IPv4 networks, such as cidr=10.0.0.0/8") from None
        return _last_matching(
            lambda address: any(IPv4Interface(address.address).ip in network for network in networks)
        )
    if name == "can-reach" and re.fullmatch(r"[-.\w]+", argument, re.ASCII):
        return lambda _: _source_for(argument)
    raise ValueError(_METHODS)


def _last_matching(matches: Callable[[Address], bool]) -> Detector:
    """Picks the last interface that matches, and its first address, which is the primary one."""

    def detect(addresses: Sequence[Address]) -> str:
        usable = [
            address
            for address in addresses
            if _is_global(IPv4Interface(address.address).ip) and matches(address)
        ]
        chosen = next((address for address in usable if address.interface == usable[-1].interface), None)
        return chosen.address.partition("/")[0] if chosen else ""

    return detect


def _is_global(ip: IPv4Address) -> bool:
    return not (ip.is_loopback or ip.is_link_local or ip.is_multicast or ip.is_unspecified)


def _source_for(host: str) -> str:
    """Connecting a UDP socket asks the routing table, and sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, 9))
        except (OSError, UnicodeError):
            return ""
        return str(probe.getsockname()[0])


def addresses() -> list[Address]:
    """The addresses in interface order, read by netlink because the standard library has no call for them."""
    try:
        names = dict(socket.if_nameindex())
        found = sorted(_netlink_addresses(), key=lambda entry: entry[0])
    except OSError as error:
        raise MusterError(f"cannot list the network interfaces: {error.strerror}") from None
    return [Address(names[index], address) for index, address in found if index in names]


def _netlink_addresses() -> Iterator[tuple[int, str]]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("=IHHIIB7x", 24, _GET_ADDRESSES, _DUMP_REQUEST, 1, 0, socket.AF_INET))
        while True:
            for kind, message in _parts(kernel.recv(1 << 16), "=IH10x"):
                if kind != _NEW_ADDRESS:
                    return
                prefix, index = struct.unpack_from("=xB2xI", message)
                if local := dict(_parts(message[8:], "=HH")).get(_LOCAL_ADDRESS):
                    yield index, f"{IPv4Address(local)}/{prefix}"


def _parts(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages, and their attributes, each begin with a length and a kind."""
    size = struct.calcsize(header)
    while len(data) >= size:
        length, kind = struct.unpack_from(header, data)
        yield kind, data[size:length]
        data = data[max(size, (length + 3) & ~3) :]


def gateway(routes: Path = Path("/proc/net/route")) -> str:
    rows = [line.split() for line in routes.read_text().splitlines()[1:]] if routes.exists() else []
    defaults = [(int(row[6]), int(row[2], 16)) for row in rows if row[1] == row[7] == "00000000"]
    via = [address for _, address in sorted(defaults) if address]
    return str(IPv4Address(struct.pack("=I", via[0]))) if via else ""
