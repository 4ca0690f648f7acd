import asyncio
import json
import os
from dataclasses import replace

import pytest

from muster.admin.access.gateway import cluster_access
from muster.api import gateway
from muster.api.builtin import CLUSTER_ROLE_BINDINGS, RBAC
from muster.api.cluster import HUB_NAMESPACE
from muster.api.gateway import TUNNEL_CONNECTED
from muster.gateway.service import Gateway
from muster.gateway.settings import GatewaySettings
from muster.install import accounts
from muster.install.gateway import USER_ROLE
from muster.kube.client import Client
from muster.local.controlplane import certificate_kubeconfig
from muster.local.files import write_private
from muster.local.ports import free_port
from tests.hub.releases.conftest import new_app  # noqa: F401
from tests.support.waiting import eventually, unique
from tests.teams.conftest import new_team  # noqa: F401


@pytest.fixture
def hub_groups():
    return "registration", "placement", "releases", "teams"


class Replica:
    def __init__(self, connection, background, folder, url=None, **settings):
        self.port, self.audit_file = free_port(), folder / f"{unique('audit')}.log"
        self.url, self._background = f"https://127.0.0.1:{self.port}", background
        given = GatewaySettings(
            address=("127.0.0.1", self.port), urls=(url or self.url,), audit_log=self.audit_file, **settings
        )
        self._gateway = Gateway(connection, given)

    async def start(self):
        self._task = self._background.start(self._gateway.run())
        await eventually(lambda: not self._gateway.problems())
        return self

    def stop(self):
        return self._background.stop(self._task)

    def audit(self):
        return [json.loads(line) for line in self.audit_file.read_text().splitlines()]


@pytest.fixture
async def new_replica(hub, background, tmp_path):
    connection = await accounts.connect_gateway(hub)
    yield lambda **settings: Replica(connection, background, tmp_path, **settings).start()
    await hub.request("DELETE", gateway.PUBLISHED.path(gateway.NAME, HUB_NAMESPACE))


@pytest.fixture
async def replica(new_replica):
    return await new_replica()


@pytest.fixture
async def edge(replica, member):
    """A cluster whose tunnel is up."""
    await member.reaches(TUNNEL_CONNECTED)
    return member


def binding(role, user):
    subject, reference = (
        {"kind": "User", "name": user},
        {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
    )
    return CLUSTER_ROLE_BINDINGS.body(unique("binding"), roleRef=reference, subjects=[subject])


class Person:
    """Has a certificate for the hub, and at first no rights."""

    def __init__(self, hub_plane, hub, cluster, folder, kubectl):
        self.name, self._hub, self._cluster, self._kubectl, self._folder = (
            unique("user"),
            hub,
            cluster,
            kubectl,
            folder,
        )
        self.connection = hub_plane.connection_as(self.name, "staff")
        self.kubeconfig = write_private(folder / self.name, certificate_kubeconfig(self.connection))

    async def grant(self, edge, role="cluster-admin"):
        self.on_hub = await self._hub.create(CLUSTER_ROLE_BINDINGS, binding(USER_ROLE, self.name))
        self.on_cluster = await self._cluster.create(
            CLUSTER_ROLE_BINDINGS, binding(role, f"muster:{self.name}")
        )
        async with Client(self.connection) as hub, cluster_access(hub) as access:
            await eventually(lambda: access.client(edge.name).request("GET", "/api/v1/namespaces/default"))
            self.cluster_kubeconfig = write_private(
                self._folder / f"{self.name}.cluster", access.kubeconfig(edge.name)
            )
        return self

    async def start(self, *arguments, program=None):
        environment = os.environ | {"KUBECONFIG": str(self.cluster_kubeconfig), "HOME": str(self._folder)}
        pipes = dict.fromkeys(["stdin", "stdout"], asyncio.subprocess.PIPE) | {
            "stderr": asyncio.subprocess.STDOUT
        }
        return await asyncio.create_subprocess_exec(
            program or self._kubectl, *arguments, env=environment, **pipes
        )

    async def run(self, *arguments, stdin="", status=0, program=None):
        process = await self.start(*arguments, program=program)
        output = (await process.communicate(stdin.encode()))[0].decode()
        assert process.returncode == status, output
        return output

    def with_headers(self, *headers):
        return Client(replace(self.connection, headers=headers))


@pytest.fixture
def person(hub_plane, hub, cluster, tmp_path, kubectl_path):
    return Person(hub_plane, hub, cluster, tmp_path, kubectl_path)
