"""Tells a deletion that someone meant from one that only follows from deleting a namespace or a CRD."""

from typing import Any

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.meta import Object, Resource
from muster.kube.absence import find_strictly
from muster.kube.client import Client


async def is_collateral(client: Client, resource: Resource[Any], obj: Object) -> bool:
    """Whether the object's namespace or CRD is being deleted. Nothing may then be removed from any cluster for it.

    Both wait for the object's finalizers, so they are still there to be asked.
    """
    containers = [(CRDS.seen_as(Object), resource.full_name)]
    if obj.metadata.namespace:
        containers.append((NAMESPACES.seen_as(Object), obj.metadata.namespace))
    for kind, name in containers:
        container = await find_strictly(client, kind, name)
        if container is None or container.deleting:
            return True
    return False
