"""A real HAProxy on loopback, in front of an API server: in TCP mode, as for a kubeadm cluster."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from tests.support.cache import cached
from tests.support.debian import archive

_CONFIG = """
global
    maxconn 200
    nbthread 1
defaults
    mode tcp
    timeout connect 5s
    timeout client {idle}s
    timeout server {idle}s
listen apiserver
    bind fd@{listener}
    server only {server}
"""


def _fetch(tree):
    with archive("haproxy on PATH") as unpack:
        unpack(tree, ["haproxy"], if_missing=True)


def _program():
    """Its path, and the environment in which it finds its libraries."""
    if found := shutil.which("haproxy"):
        return found, os.environ
    tree = cached("haproxy", _fetch)
    libraries = os.pathsep.join(map(str, tree.glob("usr/lib/*-linux-gnu")))
    return tree / "usr/sbin/haproxy", os.environ | {"LD_LIBRARY_PATH": libraries}


@contextmanager
def balanced(connection, folder, idle_seconds):
    """Gives the connection through a balancer that cuts whatever has been idle for that long."""
    program, environment = _program()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        config, server = folder / "haproxy.cfg", urlsplit(connection.server).netloc
        config.write_text(_CONFIG.format(idle=idle_seconds, listener=listener.fileno(), server=server))
        command = [program, "-db", "-f", config]
        with subprocess.Popen(command, env=environment, pass_fds=[listener.fileno()]) as process:
            try:
                yield replace(connection, server=f"https://127.0.0.1:{listener.getsockname()[1]}")
            finally:
                process.kill()
