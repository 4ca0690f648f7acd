"""Deletes a namespace of Muster's only if it holds nobody else's objects, which would be deleted with it."""

from collections.abc import Callable, Sequence
from functools import partial

from muster.api.builtin import NAMESPACES
from muster.api.meta import Object, Resource
from muster.install.operators import WORKLOAD_RESOURCES
from muster.kube.client import Client
from muster.runtime.tasks import map_concurrently

Kinds = Sequence[Resource[Object]]
ObjectFilter = Callable[[str, Object], bool]  # Takes the plural of the object's resource, and the object.

_WORKLOAD_KINDS: Kinds = [
    Resource(group, "v1", plural, "", Object)
    for group, plurals in WORKLOAD_RESOURCES
    for plural in plurals.split()
]
# Objects that clusters create in every namespace.
_DEFAULT_OBJECTS = {
    "configmaps": ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"),
    "serviceaccounts": ("default", "builder", "deployer"),
}


async def discover_kinds(client: Client) -> Kinds:
    """Discovers all namespaced kinds. It fails if an API cannot be read, since that one might have objects."""
    groups = (await client.get_json("/apis")).get("groups", [])
    found: dict[tuple[str, str], Resource[Object]] = {}
    for api_version in [
        "v1",
        *(version["groupVersion"] for group in groups for version in group["versions"]),
    ]:
        group, _, version = api_version.rpartition("/")
        discovery = await client.get_json(f"/apis/{api_version}" if group else "/api/v1")
        for entry in discovery.get("resources") or []:
            if (
                entry["namespaced"]
                and {"list", "delete"} <= set(entry["verbs"])
                and entry["name"] != "events"
            ):
                found.setdefault((group, entry["name"]), Resource(group, version, entry["name"], "", Object))
    return list(found.values())


async def delete_if_empty(
    client: Client, name: str, kinds: Kinds = _WORKLOAD_KINDS, is_disposable: ObjectFilter = lambda *_: False
) -> str:
    """Deletes the namespace, or names an object that prevents it. Ignores those that `is_disposable` accepts."""
    namespace = await client.find(NAMESPACES, name)
    if namespace is None or namespace.deleting:
        return ""
    for kind, objects in zip(
        kinds, await map_concurrently(partial(client.list, namespace=name), kinds), strict=True
    ):
        for obj in objects:
            if not (
                obj.deleting
                or obj.name in _DEFAULT_OBJECTS.get(kind.plural, ())
                or is_disposable(kind.plural, obj)
            ):
                return f"{kind.full_name}/{obj.name}"
    await client.delete(NAMESPACES, namespace)
    return ""
