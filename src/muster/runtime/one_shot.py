"""The entry point of a process that carries out one request. It comes on standard input, and so may hold secrets."""

import sys
from collections.abc import Callable
from typing import TypeVar

import msgspec

from muster.errors import MusterError

Request = TypeVar("Request")


def run_request(model: type[Request], handle: Callable[[Request], None]) -> None:
    """The cause of a failure is the last line of standard error."""
    try:
        handle(msgspec.json.decode(sys.stdin.buffer.read(), type=model))
    except (MusterError, OSError) as error:
        sys.exit(" ".join(str(error).split()))
