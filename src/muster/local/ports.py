"""Finds free TCP ports."""

import random
import socket
from collections.abc import Collection

from muster.errors import MusterError

# Below the range that Linux gives to outgoing connections, so none of those takes a port while a fleet is down.
_RANGE = range(20000, 32000)


def bind_error(host: str, port: int) -> str | None:
    """Why a server could not listen there, or None if it could."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            return error.strerror or str(error)
    return None


def free_port(taken: Collection[int] = ()) -> int:
    for port in random.SystemRandom().sample(_RANGE, 200):
        if port not in taken and not bind_error("127.0.0.1", port):
            return port
    raise MusterError(f"no free port on loopback between {_RANGE.start} and {_RANGE.stop}")
