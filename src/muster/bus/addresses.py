"""The addresses of NATS servers."""

import ipaddress
import re
from urllib.parse import urlsplit

from muster.errors import UsageError

DEFAULT_PORT = 4222
_HOST_NAME = re.compile(r"\w[-\w]{0,62}(\.\w[-\w]{0,62})*\.?", re.ASCII)


def parse_address(text: str) -> str:
    """Normalises HOST:PORT, a bare host, or a nats:// or tls:// URL to HOST:PORT. TLS is used for any scheme."""
    try:
        url = urlsplit(text.strip() if "://" in text else f"tls://{text.strip()}")
        host, port = url.hostname or "", DEFAULT_PORT if url.port is None else url.port
        valid_host = _HOST_NAME.fullmatch(host) or ipaddress.ip_address(host)
        if (
            valid_host
            and port
            and url.scheme in ("nats", "tls")
            and url.path in ("", "/")
            and not url.username
        ):
            return join_host_port(host, port)
    except ValueError:
        pass
    raise UsageError(f"{text.rpartition('@')[2]!r} is not a NATS address; write HOST:PORT, with no user")


def join_host_port(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")
