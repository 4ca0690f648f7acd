"""`muster node shell` on a real terminal, through a real gateway and NATS."""

import fcntl
import os
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from muster.admin.nodes.nats import require_authority
from muster.api.builtin import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, SECRETS
from muster.api.cluster import HUB_NAMESPACE
from muster.bus import shell_access
from muster.install.cluster_rbac import rule
from muster.install.gateway import USER_ROLE
from muster.kube.access import subject_is_allowed
from tests.gateway.conftest import binding
from tests.support.commands import muster
from tests.support.waiting import eventually, unique


class Console:
    """The command, with a pseudo-terminal as its controlling terminal."""

    def __init__(self, node, kubeconfig):
        self.near, self.far = os.openpty()
        self.settings, self._seen = termios.tcgetattr(self.far), b""
        os.set_blocking(self.near, False)
        self.resize(30, 100)
        command = [
            "setsid",
            "--ctty",
            sys.executable,
            "-m",
            "muster",
            "node",
            "shell",
            node,
            f"--kubeconfig={kubeconfig}",
        ]
        self.process = subprocess.Popen(command, stdin=self.far, stdout=self.far, stderr=self.far)

    def resize(self, rows, columns):
        fcntl.ioctl(self.near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def screen(self):
        with suppress(BlockingIOError):
            while True:
                self._seen += os.read(self.near, 1 << 16)
        return self._seen.decode(errors="replace")

    async def type(self, keys, shows=""):
        os.write(self.near, keys.encode())

        def is_shown():
            assert shows in self.screen(), self.screen()[-2000:]
            return True

        await eventually(is_shown)

    async def status(self):
        await eventually(lambda: self.screen() is not None and self.process.poll() is not None)
        return self.process.returncode


@pytest.fixture
async def console(site, replica, hub, hub_plane):
    opened = []

    async def start(node, kubeconfig=hub_plane.kubeconfig):
        opened.append(Console(node.name, kubeconfig))
        await opened[-1].type("echo pid=$$. ready-$((1 + 1))\n", "ready-2")
        return opened[-1]

    (address,) = (await require_authority(hub)).route().addresses

    async def published():
        return (
            address.encode()
            in (await hub.get(SECRETS, shell_access.SECRET, HUB_NAMESPACE)).data[shell_access.KEY]
        )

    await eventually(published)
    yield start
    for one in opened:
        one.process.kill()
        one.process.wait()
        os.close(one.near)
        os.close(one.far)


async def test_a_shell_resizes_takes_signals_loses_no_output_and_is_audited(site, console, replica):
    node = await site.node(process=True)
    shell = await console(node)
    await shell.type("stty size\n", "30 100")
    shell.resize(50, 132)
    await shell.type(
        "until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; echo size-$((2 + 2))\n", "size-4"
    )
    await shell.type("sh -c 'echo waits-$((3 + 3)); exec sleep 600'\n", "waits-6")
    await shell.type("\x03")
    await shell.type("echo status-$?\n", "status-130")
    await shell.type("seq 100001 160000; exit 42\n")

    assert await shell.status() == 42
    assert "\r\n".join(map(str, range(100001, 160001))) in shell.screen()
    assert termios.tcgetattr(shell.far) == shell.settings
    began, ended = replica.audit()
    assert (began["stage"], began["node"], began["user"]) == ("began", node.name, ended["user"])
    assert ended["exitStatus"] == 42


async def test_a_shell_needs_the_node_s_consent_and_a_permission_and_ends_when_that_is_revoked(
    site,
    console,
    replica,
    person,
    hub,
    hub_plane,
):
    node, closed = await site.node(), await site.node(allowExec=False)
    as_admin, as_person = (f"--kubeconfig={path}" for path in (hub_plane.kubeconfig, person.kubeconfig))
    assert "allowExec: true" in await muster("node", "shell", closed.name, as_admin, status=1)
    assert "there is no node" in await muster("node", "shell", "typo", as_admin, status=1)
    await hub.create(CLUSTER_ROLE_BINDINGS, binding(USER_ROLE, person.name))
    assert "may not open a shell" in await muster("node", "shell", closed.name, as_person, status=1)
    assert (replica.audit()[-1]["user"], replica.audit()[-1]["status"]) == (person.name, 403)

    role = CLUSTER_ROLES.body(
        unique("shell"), rules=[rule("gateway.muster.dev", "nodes", "connect", node.name)]
    )
    granted = await hub.create(
        CLUSTER_ROLE_BINDINGS, binding((await hub.create(CLUSTER_ROLES, role)).name, person.name)
    )
    await eventually(lambda: is_allowed(hub, person.name, node.name))
    shell = await console(node, person.kubeconfig)
    process = Path("/proc", shell.screen().rpartition("pid=")[2].partition(".")[0])
    assert process.exists()
    await hub.delete(CLUSTER_ROLE_BINDINGS, granted)
    assert await shell.status() == 1
    assert "may not open a shell" in shell.screen()
    await eventually(lambda: not process.exists())


def is_allowed(hub, user, node):
    return subject_is_allowed(
        hub, {"user": user}, verb="connect", group="gateway.muster.dev", resource="nodes", name=node
    )
