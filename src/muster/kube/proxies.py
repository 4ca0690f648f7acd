"""Which HTTP proxy the environment names for a server."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def environment_proxy(server: str, environment: Mapping[str, str]) -> str:
    """The proxy that kubectl would take from HTTPS_PROXY and NO_PROXY. Loopback never has one."""
    variable = "HTTP_PROXY" if server.startswith("http://") else "HTTPS_PROXY"
    proxy = environment.get(variable) or environment.get(variable.lower()) or ""
    if not proxy:
        return ""
    url = urlsplit(server)
    exempt = environment.get("NO_PROXY") or environment.get("no_proxy") or ""
    for entry in filter(None, map(str.strip, f"localhost,127.0.0.0/8,::1,{exempt.lower()}".split(","))):
        entry = entry.removesuffix(f":{url.port or 443}") if entry.count(":") == 1 else entry
        if entry in ("*", url.netloc) or f".{url.hostname}".endswith(f".{entry.lstrip('*.')}"):
            return ""
        with suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry, strict=False):
                return ""
    return proxy if "://" in proxy else f"http://{proxy}"
