"""Tells "there is no such object" from the other things that a 404 can mean."""

from muster.api.meta import Resource, T
from muster.kube.client import Client
from muster.kube.errors import KubeError, NotFound


class NotServed(KubeError):
    """The server does not serve the resource at this version. Its objects may well exist."""


async def find_strictly(client: Client, resource: Resource[T], name: str, namespace: str = "") -> T | None:
    """The live object. None only if the server reports this very object as absent, so a deletion can rely on it."""
    try:
        return await client.get(resource, name, namespace)
    except NotFound as error:
        if (
            error.reason == "NotFound"
            and error.details.get("name")
            and "requested resource" not in str(error)
        ):
            return None
        raise NotServed(f"the cluster does not serve {resource.plural} in {resource.api_version}") from error
