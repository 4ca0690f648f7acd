"""Maps an object to the cluster that it was created for."""

from muster.api.cluster import CLUSTER_LABEL
from muster.api.meta import Object


def owner_of(obj: Object) -> list[str]:
    """The keys for `watch`: the cluster that the object's label names, if any."""
    return [name] if (name := obj.metadata.labels.get(CLUSTER_LABEL)) else []
