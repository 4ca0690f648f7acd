"""Tells a deletion that someone meant from one that only follows from deleting a namespace or a CRD."""

from collections.abc import Sequence
from typing import Any

from muster.api.builtin import CRDS, NAMESPACES
from muster.api.cluster import CLUSTERS, SET_BINDINGS, SETS
from muster.api.meta import Object, Resource
from muster.api.placement import SCORES
from muster.kube.absence import find_strictly
from muster.kube.client import Client
from muster.runtime.tasks import map_concurrently


async def is_collateral(client: Client, resource: Resource[Any], obj: Object) -> bool:
    """Whether the object's namespace or CRD is being deleted. Nothing may then be removed from any cluster for it.

    Both wait for the object's finalizers, so they are still there to be asked.
    """
    return await _is_any_going(client, [resource], obj.metadata.namespace)


async def is_deselection_collateral(client: Client, placement: Object) -> bool:
    """Whether the Placement may have dropped clusters only because a namespace or a CRD is being deleted.

    A namespace loses its set bindings one by one, and each deselects clusters.
    """
    return await _is_any_going(client, [CLUSTERS, SETS, SET_BINDINGS, SCORES], placement.metadata.namespace)


async def _is_any_going(client: Client, resources: Sequence[Resource[Any]], namespace: str) -> bool:
    containers = [(CRDS.seen_as(Object), resource.full_name) for resource in resources]
    if namespace:
        containers.append((NAMESPACES.seen_as(Object), namespace))
    found = await map_concurrently(lambda container: find_strictly(client, *container), containers)
    return any(container is None or container.deleting for container in found)
