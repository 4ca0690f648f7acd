"""The kinds that an installation consists of, and helpers for their manifests."""

from collections.abc import Iterable
from typing import Any

from muster.api import builtin
from muster.api.cluster import SET_BINDINGS, SETS
from muster.api.cluster_manager import CLUSTER_MANAGERS
from muster.api.klusterlet import KLUSTERLETS
from muster.api.meta import Document, Json, Resource
from muster.kube.client import Client

CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap", Document)
SERVICES = Resource("", "v1", "services", "Service", Document)
PODS = Resource("", "v1", "pods", "Pod", Document)
DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment", Document)

_RESOURCES: list[Resource[Any]] = [
    builtin.NAMESPACES,
    builtin.CRDS,
    builtin.ADMISSION_POLICIES,
    builtin.ADMISSION_POLICY_BINDINGS,
    builtin.SERVICE_ACCOUNTS,
    builtin.CLUSTER_ROLES,
    builtin.CLUSTER_ROLE_BINDINGS,
    builtin.ROLES,
    builtin.ROLE_BINDINGS,
    builtin.SECRETS,
    CONFIG_MAPS,
    SERVICES,
    DEPLOYMENTS,
    SETS,
    SET_BINDINGS,
    CLUSTER_MANAGERS,
    KLUSTERLETS,
]
BY_KIND = {resource.kind: resource.seen_as(Document) for resource in _RESOURCES}


def reference(manifest: Json) -> tuple[Resource[Document], str, str]:
    """A manifest's resource, name and namespace, in the order that the client takes them."""
    metadata = manifest["metadata"]
    return BY_KIND[manifest["kind"]], metadata["name"], metadata.get("namespace", "")


def with_labels(manifest: Json, labels: dict[str, str]) -> Json:
    """A copy with these labels added. The manifest's own labels take precedence."""
    metadata = manifest["metadata"]
    return manifest | {"metadata": metadata | {"labels": labels | metadata.get("labels", {})}}


async def apply_all(client: Client, manifests: Iterable[Json]) -> None:
    """Applies the manifests in order, with server-side apply."""
    for manifest in manifests:
        await client.apply(BY_KIND[manifest["kind"]], manifest)
