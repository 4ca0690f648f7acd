"""PersistentVolumeClaims, which stand for data in tests."""

from muster.api.meta import Document, Resource

CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim", Document)


def claim(name, namespace):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return CLAIMS.body(name, namespace, spec=spec)


async def remaining_claims(cluster, namespace):
    return sorted(found.name for found in await cluster.list(CLAIMS, namespace) if not found.deleting)
