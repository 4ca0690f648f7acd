"""Searches a Namespace or CRD that is about to be deleted for objects that no work of this agent created."""

from collections.abc import Container

from muster.agent.work.resolver import ObjectRef
from muster.api.meta import Object, Resource, api_root
from muster.api.work import APPLIED_WORKS
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import ApiError, NotFound
from muster.runtime.tasks import map_concurrently

# Kubernetes and running programs create these automatically, and they hold nothing that anyone would miss.
_IGNORED_RESOURCES = {
    ("", "events"),
    ("events.k8s.io", "events"),
    ("", "endpoints"),
    ("coordination.k8s.io", "leases"),
}
_DEFAULT_OBJECTS = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


async def find_foreign_object(
    client: Client, discovery: Discovery, container: ObjectRef, applied_work_names: Container[str]
) -> str:
    """Names one such object, or says why the container could not be searched. Empty if there is none.

    Objects that the named AppliedManifestWorks own are not foreign: their own works decide about them.
    """
    try:
        if container.group:
            plural, _, group = container.name.partition(".")
            if (served := await discovery.current(group, plural)) is None:
                return "objects that cannot be listed, as no version is served"
            resources, namespace = [served.seen_as(Object)], ""
        else:
            resources, namespace = await _namespaced_resources(client), container.name
        # An object with an owner in the same Namespace is skipped, because the search checks that owner.
        searched_kinds = {resource.kind for resource in resources} if namespace else set()

        async def search(resource: Resource[Object]) -> str:
            async for page in client.pages(resource, namespace):
                for obj in map(resource.decode, page.texts()):
                    owned = any(
                        owner.name in applied_work_names
                        if owner.kind == APPLIED_WORKS.kind
                        else owner.kind in searched_kinds
                        for owner in obj.metadata.owner_references
                    )
                    if not (owned or obj.deleting or (resource.kind, obj.name) in _DEFAULT_OBJECTS):
                        return f"{resource.kind} {obj.key}"
            return ""

        return next(filter(None, await map_concurrently(search, resources)), "")
    except NotFound:
        raise  # A kind was removed since discovery, so the caller retries.
    except ApiError as error:
        return f"objects that cannot be listed: {error}"


async def _namespaced_resources(client: Client) -> list[Resource[Object]]:
    groups = (await client.get_json("/apis")).get("groups") or []
    versions = ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]
    responses = await map_concurrently(lambda version: client.get_json(api_root(version)), versions)
    found: dict[tuple[str, str], Resource[Object]] = {}
    for api_version, response in zip(versions, responses, strict=True):
        group, _, version = api_version.rpartition("/")
        for served in response.get("resources") or []:
            if served["namespaced"] and {"list", "delete"} <= set(served.get("verbs") or ()):
                resource = Resource(group, version, served["name"], served["kind"], Object)
                found.setdefault((group, resource.plural), resource)
    return [resource for key, resource in found.items() if key not in _IGNORED_RESOURCES]
