"""Identifies the object that a manifest describes, regardless of its API version."""

from muster.api.meta import Json
from muster.manifests.kinds import group_kind

Identity = tuple[str, str, str, str]  # Group, kind, namespace and name.


def identity(manifest: Json) -> Identity:
    metadata = manifest["metadata"]
    return *group_kind(manifest), metadata.get("namespace") or "", metadata["name"]


def title(object_id: Identity) -> str:
    """The object as messages name it, such as "Deployment shop/web"."""
    _, kind, namespace, name = object_id
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
