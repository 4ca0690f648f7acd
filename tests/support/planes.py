"""Starting and stopping real control planes."""

from muster.kube.client import Client
from muster.local.children import stop_all
from muster.local.controlplane import ControlPlane
from muster.local.ports import free_port


async def start_plane(etcd, name, prepare=None, *, port=None, **options):
    plane = ControlPlane(etcd, name, port or free_port(), **options)
    plane.api_server.start()
    await plane.wait_until_ready()
    if prepare:
        async with Client(plane.connection) as client:
            await prepare(client)
    plane.controllers.start()  # After the CRDs, which its garbage collector would take 30 s to notice.
    return plane


def stop_plane(plane):
    stop_all([plane.controllers, plane.api_server], grace_seconds=0)


async def restart_api_server(plane):
    plane.api_server.kill()
    plane.api_server.start()
    await plane.wait_until_ready()
