"""Searches a Namespace or CRD that is about to be deleted for objects that no work of this agent created."""

import re
from collections.abc import Container

from muster.agent.work.resolver import ObjectRef
from muster.api.meta import Object, Resource, api_root
from muster.api.work import APPLIED_WORKS
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import ApiError, NotFound
from muster.runtime.tasks import map_concurrently
from muster.text import listed

# Kubernetes and running programs create these automatically, and they hold nothing that anyone would miss.
_IGNORED_RESOURCES = {
    ("", "events"),
    ("events.k8s.io", "events"),
    ("", "endpoints"),
    ("coordination.k8s.io", "leases"),
}
# Aggregated APIs that compute their answers and store nothing, so they hide nothing while they are down.
_STATELESS_GROUPS = {
    "metrics.k8s.io",
    "custom.metrics.k8s.io",
    "external.metrics.k8s.io",
    "packages.operators.coreos.com",
    "subresources.kubevirt.io",
    "upload.cdi.kubevirt.io",
    "tap.linkerd.io",
}
_OPENSHIFT_CA = "openshift-service-ca.crt"
# What a platform puts into every Namespace.
_DEFAULT_NAMES = {
    "ServiceAccount": {"default"},
    "ConfigMap": {"kube-root-ca.crt", _OPENSHIFT_CA, "istio-ca-root-cert", "istio-ca-crl"},
    "RoleBinding": {"system:image-pullers", "system:image-builders", "system:deployers"},
}
# On other platforms, these are names that a user may well choose.
_OPENSHIFT_NAMES = {
    "ServiceAccount": {"builder", "deployer", "pipeline"},
    "ConfigMap": {"config-service-cabundle", "config-trusted-cabundle", "odh-trusted-ca-bundle"},
    "RoleBinding": {"openshift-pipelines-edit", "pipelines-scc-rolebinding"},
}
_ACCOUNT_SECRET = re.compile(r"(\w+)-(token|dockercfg)-[a-z0-9]{5}")
_CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap", Object)


def is_platform_default(kind: str, obj: Object, *, openshift: bool) -> bool:
    def is_default(kind: str, name: str) -> bool:
        return name in _DEFAULT_NAMES.get(kind, ()) or (openshift and name in _OPENSHIFT_NAMES.get(kind, ()))

    if kind == "Secret" and (generated := _ACCOUNT_SECRET.fullmatch(obj.name)):
        return is_default("ServiceAccount", generated[1])
    if (
        kind == "ClusterServiceVersion"
    ):  # OLM copies an operator's into each Namespace that the operator serves.
        return "olm.copiedFrom" in obj.metadata.labels
    if kind == "ConfigMap" and obj.metadata.labels.get("istio.io/config") == "true":
        return True  # Istio's root certificate can be given another name.
    return is_default(kind, obj.name)


async def find_foreign_object(
    client: Client,
    discovery: Discovery,
    container: ObjectRef,
    applied_work_names: Container[str],
    ignored_uids: Container[str] = (),
) -> str:
    """Names one such object, or says why the container could not be searched. Empty if there is none.

    Objects that the named AppliedManifestWorks own are not foreign: their own works decide about them.
    """
    try:
        if container.group:
            plural, _, group = container.name.partition(".")
            if (served := await discovery.current(group, plural)) is None:
                return "objects that cannot be listed, as no version is served"
            resources, namespace, openshift = [served.seen_as(Object)], "", False
            broken: list[str] = []
        else:
            (resources, broken), namespace = await _namespaced_resources(client), container.name
            openshift = bool(
                await client.list(_CONFIG_MAPS, namespace, fields=f"metadata.name={_OPENSHIFT_CA}")
            )
        # An object with an owner in the same Namespace is skipped, because the search checks that owner.
        searched_kinds = {resource.kind for resource in resources} if namespace else set()

        def is_foreign(kind: str, obj: Object) -> bool:
            owned = any(
                owner.name in applied_work_names
                if owner.kind == APPLIED_WORKS.kind
                else owner.kind in searched_kinds
                for owner in obj.metadata.owner_references
            )
            going = obj.deleting or obj.metadata.uid in ignored_uids
            return not (owned or going or (namespace and is_platform_default(kind, obj, openshift=openshift)))

        async def search(resource: Resource[Object]) -> str:
            async for page in client.pages(resource, namespace):
                for obj in map(resource.decode, page.texts()):
                    if is_foreign(resource.kind, obj):
                        return f"{resource.kind} {obj.key}"
            return ""

        found = next(filter(None, await map_concurrently(search, resources)), "")
        if broken and not found:
            return f"objects that cannot be listed, as the API {listed(broken, 3)} does not answer"
        return found
    except NotFound:
        raise  # A kind was removed since discovery, so the caller retries.
    except ApiError as error:
        return f"objects that cannot be listed: {error}"


async def _namespaced_resources(client: Client) -> tuple[list[Resource[Object]], list[str]]:
    """Also returns the API versions that may have more, but do not answer."""
    groups = [
        group
        for group in (await client.get_json("/apis")).get("groups") or []
        if group["name"] not in _STATELESS_GROUPS
    ]
    versions = ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]
    broken = []

    async def resources_of(api_version: str) -> list[Resource[Object]]:
        group, _, version = api_version.rpartition("/")
        try:
            response = await client.get_json(api_root(api_version))
        except ApiError as error:
            if not error.is_outage:
                raise
            broken.append(api_version)
            return []
        return [
            Resource(group, version, served["name"], served["kind"], Object)
            for served in response.get("resources") or []
            if served["namespaced"] and {"list", "delete"} <= set(served.get("verbs") or ())
        ]

    found: dict[tuple[str, str], Resource[Object]] = {}
    for resources in await map_concurrently(resources_of, versions):
        for resource in resources:
            found.setdefault((resource.group, resource.plural), resource)
    return [resource for key, resource in found.items() if key not in _IGNORED_RESOURCES], sorted(broken)
