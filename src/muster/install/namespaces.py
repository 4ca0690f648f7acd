"""Deleting a namespace deletes all that is in it, so one of ours goes only when nobody else has moved in."""

from collections.abc import Callable, Sequence
from functools import partial

from muster.api.builtin import NAMESPACES
from muster.api.meta import Object, Resource
from muster.install.operators import TENANTS
from muster.kube.client import Client
from muster.runtime.tasks import map_concurrently

Kinds = Sequence[Resource[Object]]

USUAL: Kinds = [
    Resource(group, "v1", plural, "", Object) for group, plurals in TENANTS for plural in plurals.split()
]
# What clusters put in every namespace.
_FURNITURE = {
    "configmaps": ("kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"),
    "serviceaccounts": ("default", "builder", "deployer"),
}


async def every_kind(client: Client) -> Kinds:
    """It fails if one API cannot be read, since that might be the one with something in it."""
    groups = (await client.get_json("/apis")).get("groups", [])
    found: dict[tuple[str, str], Resource[Object]] = {}
    for api_version in [
        "v1",
        *(version["groupVersion"] for group in groups for version in group["versions"]),
    ]:
        group, _, version = api_version.rpartition("/")
        listed = await client.get_json(f"/apis/{api_version}" if group else "/api/v1")
        for entry in listed.get("resources") or []:
            if (
                entry["namespaced"]
                and {"list", "delete"} <= set(entry["verbs"])
                and entry["name"] != "events"
            ):
                found.setdefault((group, entry["name"]), Resource(group, version, entry["name"], "", Object))
    return list(found.values())


async def remove_if_empty(
    client: Client, name: str, kinds: Kinds = USUAL, ours: Callable[[str, Object], bool] = lambda *_: False
) -> str:
    """Returns an object that keeps the namespace, if one does. `ours(plural, obj)` says which may go with it."""
    namespace = await client.find(NAMESPACES, name)
    if namespace is None or namespace.deleting:
        return ""
    for kind, objects in zip(
        kinds, await map_concurrently(partial(client.list, namespace=name), kinds), strict=True
    ):
        for obj in objects:
            if not (obj.deleting or obj.name in _FURNITURE.get(kind.plural, ()) or ours(kind.plural, obj)):
                return f"{kind.full_name}/{obj.name}"
    await client.delete(NAMESPACES, namespace)
    return ""
