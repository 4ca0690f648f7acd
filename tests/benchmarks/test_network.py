"""OCM's webhook servers listen on every address, so they run only where loopback is all there is."""

import subprocess
import sys

import pytest

from benchmarks import network
from benchmarks.programs import OCM_PROGRAMS
from benchmarks.webhooks import OcmWithWebhooks
from muster.errors import MusterError

PROBE = """
import socket
from benchmarks import network

if network.enter_private():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        print("private" if network.is_private() else "shared")
"""


def test_a_program_starts_anew_with_a_loopback_that_works(pytestconfig):
    command = [sys.executable, "-c", PROBE]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if not done.stdout:
        pytest.skip("this system allows no user namespaces")
    assert done.stdout == "private\n"


def test_the_webhook_servers_are_refused_on_a_shared_network(tmp_path, monkeypatch):
    for name in OCM_PROGRAMS:
        (tmp_path / name).touch()
    monkeypatch.setattr(network, "is_private", lambda: False)
    with pytest.raises(MusterError, match="need a private network"):
        OcmWithWebhooks(tmp_path)
