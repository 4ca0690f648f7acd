"""The node's credentials: its key, which is generated here and never leaves, and the JWT from the hub."""

import ssl
from pathlib import Path

from muster.api.meta import Model
from muster.api.node import PROXY_ALIAS
from muster.bus.addresses import join_host_port
from muster.bus.keys import Key, expiry_of
from muster.bus.link import Route
from muster.errors import MusterError
from muster.node.files import read_record, write_record
from muster.node.settings import NodeConfig

_FIX = "delete it, remove the node from the hub and join again"


class Identity(Model):
    name: str
    seed: str
    ca: str
    jwt: str = ""  # Empty until the hub has answered.

    def save(self, state_dir: Path) -> None:
        write_record(identity_file(state_dir), self)


def identity_file(state_dir: Path) -> Path:
    return state_dir / "identity.json"


def load_identity(state_dir: Path) -> Identity | None:
    identity = read_record(identity_file(state_dir), Identity, _FIX)
    try:
        if (
            identity
            and Key(identity.seed)
            and ssl.create_default_context(cadata=identity.ca)
            and identity.jwt
        ):
            expiry_of(identity.jwt)
    except (ValueError, ssl.SSLError):
        raise MusterError(f"{identity_file(state_dir)} is damaged; {_FIX}") from None
    return identity


def route(config: NodeConfig, ca: str) -> Route:
    """The route to NATS. A proxy server replaces every host, at the same ports.

    The proxy is dialled by address, since the hosts file that names it may not be the one that the system reads.
    """
    if not config.proxy_server:
        return Route(config.servers, ca)
    ports = dict.fromkeys(server.rpartition(":")[2] for server in config.servers)
    return Route([join_host_port(config.proxy_server, port) for port in ports], ca, PROXY_ALIAS)
