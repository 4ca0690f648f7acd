"""Looks in a Namespace or CRD that is about to be deleted for objects that no work of this agent put there."""

from collections.abc import Container

from muster.agent.work.plan import Ref
from muster.api.meta import Object, Resource, api_root
from muster.api.work import RECORDS
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.kube.errors import ApiError, NotFound
from muster.runtime.tasks import map_concurrently

# Kubernetes and running programs make these by themselves, and they hold nothing that anyone would miss.
_TRACES = {("", "events"), ("events.k8s.io", "events"), ("", "endpoints"), ("coordination.k8s.io", "leases")}
_FURNITURE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


async def stranger_in(client: Client, discovery: Discovery, container: Ref, records: Container[str]) -> str:
    """Names one such object, or says why the container could not be searched. Empty if there is none.

    `records` are the names of the records whose objects their own works look after.
    """
    try:
        if container.group:
            plural, _, group = container.name.partition(".")
            if (served := await discovery.current(group, plural)) is None:
                return "objects that cannot be listed, as no version is served"
            resources, namespace = [served.seen_as(Object)], ""
        else:
            resources, namespace = await _namespaced(client), container.name
        # What has an owner in the same Namespace stands or falls with that owner, which is judged itself.
        neighbours = {resource.kind for resource in resources} if namespace else set()

        async def search(resource: Resource[Object]) -> str:
            async for page in client.pages(resource, namespace):
                for obj in map(resource.decode, page.texts()):
                    owned = any(
                        owner.name in records if owner.kind == RECORDS.kind else owner.kind in neighbours
                        for owner in obj.metadata.owner_references
                    )
                    if not (owned or obj.deleting or (resource.kind, obj.name) in _FURNITURE):
                        return f"{resource.kind} {obj.key}"
            return ""

        return next(filter(None, await map_concurrently(search, resources)), "")
    except NotFound:
        raise  # A kind has gone since it was discovered, so look again.
    except ApiError as error:
        return f"objects that cannot be listed: {error}"


async def _namespaced(client: Client) -> list[Resource[Object]]:
    groups = (await client.get_json("/apis")).get("groups") or []
    versions = ["v1", *(version["groupVersion"] for group in groups for version in group["versions"])]
    found: dict[tuple[str, str], Resource[Object]] = {}
    for api_version, answer in zip(
        versions,
        await map_concurrently(lambda version: client.get_json(api_root(version)), versions),
        strict=True,
    ):
        group, _, version = api_version.rpartition("/")
        for served in answer.get("resources") or []:
            if served["namespaced"] and {"list", "delete"} <= set(served.get("verbs") or ()):
                resource = Resource(group, version, served["name"], served["kind"], Object)
                found.setdefault((group, resource.plural), resource)
    return [resource for key, resource in found.items() if key not in _TRACES]
