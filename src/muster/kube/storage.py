"""Finds out whether an API server can store anything, without changing anything."""

from muster.api.builtin import NAMESPACES
from muster.kube.client import Client
from muster.kube.errors import ApiError


async def check_writable(client: Client) -> None:
    """Raises StorageFull, or another ApiError if writes fail for some other fault of the server.

    A full etcd passes every health check, and a dry run never reaches it. So this creates a namespace that always
    exists, which an etcd with room answers with a conflict.
    """
    try:
        await client.create(NAMESPACES, NAMESPACES.body("kube-system"))
    except ApiError as error:
        if error.is_outage:
            raise
