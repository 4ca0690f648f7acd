"""Which object a manifest describes, whatever its API version."""

from muster.api.meta import Json
from muster.manifests.kinds import group_kind

Identity = tuple[str, str, str, str]  # Group, kind, namespace and name.


def identity(manifest: Json) -> Identity:
    metadata = manifest["metadata"]
    return *group_kind(manifest), metadata.get("namespace") or "", metadata["name"]


def title(which: Identity) -> str:
    _, kind, namespace, name = which
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"
