"""The node's key, which is made here and never leaves, and what the hub has given it."""

import ssl
from pathlib import Path

from muster.api.meta import Model
from muster.api.node import PROXY_ALIAS
from muster.bus.addresses import joined
from muster.bus.keys import Key, expiry_of
from muster.bus.link import Route
from muster.errors import MusterError
from muster.node.config import NodeConfig
from muster.node.files import read_record, write_record

_CURE = "delete it, remove the node from the hub and join again"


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
    identity = read_record(identity_file(state_dir), Identity, _CURE)
    try:
        if (
            identity
            and Key(identity.seed)
            and ssl.create_default_context(cadata=identity.ca)
            and identity.jwt
        ):
            expiry_of(identity.jwt)
    except (ValueError, ssl.SSLError):
        raise MusterError(f"{identity_file(state_dir)} is damaged; {_CURE}") from None
    return identity


def route(config: NodeConfig, ca: str) -> Route:
    """A proxy server stands in for every host, at the same ports.

    It is dialled by its address, since the hosts file that names it need not be the one that the system reads.
    """
    if not config.proxy_server:
        return Route(config.servers, ca)
    ports = dict.fromkeys(server.rpartition(":")[2] for server in config.servers)
    return Route([joined(config.proxy_server, port) for port in ports], ca, PROXY_ALIAS)
