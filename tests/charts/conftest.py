import asyncio

import pytest

from muster.api.cluster import AGENT_NAMESPACE
from muster.install.cluster_setup import install_cluster
from muster.kube.client import Client
from tests.hub.releases.conftest import hub_groups, new_app, rig  # noqa: F401
from tests.support.planes import start_plane, stop_plane


@pytest.fixture(scope="module")
def twin_plane(etcd):
    plane = asyncio.run(start_plane(etcd, "twin", lambda client: install_cluster(client, AGENT_NAMESPACE)))
    yield plane
    stop_plane(plane)


@pytest.fixture
async def twin(twin_plane):
    async with Client(twin_plane.connection) as client:
        yield client


@pytest.fixture
def app(member, new_app):  # noqa: F811
    return new_app(targets=["--clusters", member.name])
