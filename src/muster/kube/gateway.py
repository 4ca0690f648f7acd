"""Turns a connection to the hub into one to its gateway."""

from dataclasses import replace
from urllib.parse import urlsplit

from muster.api.gateway import GatewayAddress
from muster.kube.kubeconfig import Connection


def through_gateway(hub: Connection, address: GatewayAddress) -> Connection:
    """Of several addresses, it takes the one on the hub's own host. The hub's CAs may include that of a proxy."""
    urls, host = address.urls.split(), urlsplit(hub.server).hostname
    url = next((url for url in urls if urlsplit(url).hostname == host), urls[0])
    ca = address.ca.encode() + (b"\n" + hub.ca if hub.proxy_url else b"")
    return replace(hub, server=url, ca=ca, tls_server_name="")
