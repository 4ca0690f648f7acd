"""Finds nats-server for the tests, or gets Debian's."""

import os

from muster.sources.programs import nats_program
from tests.support import debian


def require_nats():
    """Returns its path, and puts it on PATH for `muster up`."""
    if found := nats_program():
        return found
    program = debian.program("nats-server", "nats-server")
    os.environ["PATH"] += f"{os.pathsep}{program.parent}"
    return program
