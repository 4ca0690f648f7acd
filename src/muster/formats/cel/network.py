"""Kubernetes' URL, IP and CIDR libraries."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote, unquote_to_bytes

from muster.formats.cel.errors import EvaluationError
from muster.formats.cel.values import Frame, Library, Metered, parse_check, short_repr

_MAX_URL_LENGTH = 8192
# urlsplit is too lenient to reject what Go rejects.
_URL = re.compile(
    r"""(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*+):|(?=/))
        (?://(?:[^/?\#\ ]*@)?
            (?P<host>
                (?:\[(?P<bracketed>[^\]/?\#\ ]*+)\] | (?P<name>[^:/?\#@\[\]\ \\^`{|}]*+))
                (?::(?P<port>[0-9]*+))?
            )
            (?=[/?\#]|\Z)
          |(?!//))
        (?P<path>[^?\#]*+)(?:\?(?P<query>[^\#]*+))?(?:\#.*+)?""",
    re.VERBOSE,
)
_BAD_ESCAPE = re.compile("%(?![0-9A-Fa-f]{2})")
_ESCAPED_PATH = re.compile(r"[A-Za-z0-9%/._~!$&'()*+,;=:@\[\]-]*")


@dataclass(frozen=True, slots=True)
class URL:
    scheme: str
    host: str
    hostname: str
    port: str
    escaped_path: str
    query: str


@dataclass(frozen=True, slots=True)
class IP:
    address: ipaddress.IPv4Address | ipaddress.IPv6Address

    def is_link_local_multicast(self) -> bool:
        first, second, third = self.address.packed[:3]
        if self.address.version == 4:
            return (first, second, third) == (224, 0, 0)
        return first == 0xFF and second & 0x0F == 2

    def is_global_unicast(self) -> bool:
        """Private ranges count as global here, unlike in Python's `is_global`."""
        address = self.address
        special = (
            address.is_unspecified or address.is_loopback or address.is_multicast or address.is_link_local
        )
        return not special and address.packed != b"\xff\xff\xff\xff"


@dataclass(frozen=True, slots=True)
class CIDR:
    ip: IP
    length: int

    def masked(self) -> "CIDR":
        address = self.ip.address
        host_bits = address.max_prefixlen - self.length
        return CIDR(IP(type(address)(int(address) >> host_bits << host_bits)), self.length)

    def contains_ip(self, other: IP) -> bool:
        same_family = other.address.version == self.ip.address.version
        return same_family and CIDR(other, self.length).masked() == self.masked()

    def contains(self, other: "CIDR") -> bool:
        return other.length >= self.length and self.contains_ip(other.ip)


def parse_url(text: str) -> URL:
    if len(text) > _MAX_URL_LENGTH:
        raise EvaluationError(f"a URL is longer than the limit of {_MAX_URL_LENGTH} characters")
    match = None if re.search("[\0-\x1f\x7f\ud800-\udfff]", text) else _URL.fullmatch(text)
    if not match or _BAD_ESCAPE.search(text.partition("?")[0]):
        raise EvaluationError(f"{short_repr(text)} is not an absolute URL or an absolute path")
    parts = match.groupdict("")
    # What follows `mailto:` and the like is not a path.
    path = parts["path"] if parts["path"].startswith("/") else ""
    return URL(
        scheme=parts["scheme"].lower(),
        host=unquote(parts["host"]),
        hostname=unquote(parts["bracketed"] or parts["name"]),
        port=parts["port"],
        escaped_path=path
        if _ESCAPED_PATH.fullmatch(path)
        else quote(unquote_to_bytes(path), safe="/$&+,:;=@"),
        query=parts["query"],
    )


def _query(frame: Frame, url: URL) -> dict[str, list[str]]:
    frame.charge(5 * len(url.query))
    return parse_qs(url.query, keep_blank_values=True)


def _parse_ip(text: str) -> IP:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise EvaluationError(f"{short_repr(text)} is not an IP address") from None
    if isinstance(address, ipaddress.IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise EvaluationError(
            f"{short_repr(text)} has a zone or is an IPv4-mapped address, which is not allowed"
        )
    return IP(address)


def _parse_cidr(text: str) -> CIDR:
    address, _, length = text.rpartition("/")
    if (
        re.fullmatch("0|[1-9][0-9]{0,2}", length)
        and int(length) <= (ip := _parse_ip(address)).address.max_prefixlen
    ):
        return CIDR(ip, int(length))
    raise EvaluationError(f"{short_repr(text)} is not a CIDR; write it like 10.0.0.0/8")


LIBRARY: Library = {
    "url(string) URL": parse_url,
    "isURL(string) bool": parse_check(parse_url),
    "URL.getScheme() string": lambda url: url.scheme,
    "URL.getHost() string": lambda url: url.host,
    "URL.getHostname() string": lambda url: url.hostname,
    "URL.getPort() string": lambda url: url.port,
    "URL.getEscapedPath() string": lambda url: url.escaped_path,
    "URL.getQuery() map<string,list<string>>": Metered(_query),
    "ip(string) IP": _parse_ip,
    "isIP(string) bool": parse_check(_parse_ip),
    "ip.isCanonical(string) bool": lambda text: str(_parse_ip(text).address) == text,
    "string(IP) string": lambda ip: str(ip.address),
    "IP.family() int": lambda ip: ip.address.version,
    "IP.isUnspecified() bool": lambda ip: ip.address.is_unspecified,
    "IP.isLoopback() bool": lambda ip: ip.address.is_loopback,
    "IP.isLinkLocalUnicast() bool": lambda ip: ip.address.is_link_local,
    "IP.isLinkLocalMulticast() bool": IP.is_link_local_multicast,
    "IP.isGlobalUnicast() bool": IP.is_global_unicast,
    "cidr(string) CIDR": _parse_cidr,
    "isCIDR(string) bool": parse_check(_parse_cidr),
    "string(CIDR) string": lambda cidr: f"{cidr.ip.address}/{cidr.length}",
    "CIDR.ip() IP": lambda cidr: cidr.ip,
    "CIDR.prefixLength() int": lambda cidr: cidr.length,
    "CIDR.masked() CIDR": CIDR.masked,
    "CIDR.containsIP(IP) bool": CIDR.contains_ip,
    "CIDR.containsIP(string) bool": lambda cidr, text: cidr.contains_ip(_parse_ip(text)),
    "CIDR.containsCIDR(CIDR) bool": CIDR.contains,
    "CIDR.containsCIDR(string) bool": lambda cidr, text: cidr.contains(_parse_cidr(text)),
}
