"""A network namespace for the whole run, so that a server that listens on every address still has only loopback."""

import fcntl
import os
import socket
import struct
import subprocess
import sys

# The user namespace is what lets anyone but root do this.
UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_REQUEST = struct.Struct("16sH22x")  # struct ifreq


def is_private() -> bool:
    return not any(_flags(name) & _UP for _, name in socket.if_nameindex() if name != "lo")


def enter_private() -> bool:
    """Starts this program anew in such a namespace, unless it is in one. False if the system allows none."""
    if is_private():
        if not (flags := _flags("lo")) & _UP:
            _flags("lo", _SET_FLAGS, flags | _UP)
        return True
    try:
        subprocess.run([*UNSHARE, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.orig_argv[1:]])


def _flags(interface: str, request: int = _GET_FLAGS, flags: int = 0) -> int:
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, request, _REQUEST.pack(interface.encode(), flags))
    return int(_REQUEST.unpack(answer)[1])
