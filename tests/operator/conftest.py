"""Operators change a whole cluster, so the tests of each file share API servers of their own."""

import asyncio

import pytest

from muster.kube.client import Client
from muster.local.controlplane import ControlPlane
from muster.local.ports import free_port
from tests.operator.support import Kubelet
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import unique


@pytest.fixture(scope="module")
def home_plane(etcd):
    """The cluster that the operator runs on."""
    plane = ControlPlane(etcd, unique("home"), free_port())
    # With this flag it looks for a Service's pods, which have no address here, and never dials a cluster IP.
    plane.api_server.command.append("--enable-aggregator-routing=true")
    plane.api_server.start()
    asyncio.run(plane.wait_until_ready())
    plane.controllers.start()
    yield plane
    stop_plane(plane)


@pytest.fixture(scope="module")
def remote_plane(etcd):
    """The other cluster of the hosted modes."""
    plane = asyncio.run(start_plane(etcd, unique("remote")))
    yield plane
    stop_plane(plane)


@pytest.fixture
async def home(home_plane):
    async with Client(home_plane.connection) as client:
        yield client


@pytest.fixture
async def remote(remote_plane):
    async with Client(remote_plane.connection) as client:
        yield client


@pytest.fixture
async def kubelet(home, background, tmp_path):
    kubelet = Kubelet(home, tmp_path / "pods")
    task = background.start(kubelet.run())
    yield kubelet
    await background.stop(task)
