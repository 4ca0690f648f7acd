"""The steps of taking a hub away. Its CRDs stay, and so does every object that its users made."""

from muster.api import builtin
from muster.api.cluster import HUB_NAMESPACE, SET_BINDINGS, SETS
from muster.api.meta import Object
from muster.install import access, admission, conversion, setup
from muster.install.objects import location
from muster.kube.errors import NotFound
from muster.operator.site import NAMESPACES, Site

_BUILT_IN_SETS = "default", "global"


async def close_if_empty(hub: Site) -> str:
    """Names the hub's clusters. If it has none, no other can ask to join from now on."""
    if clusters := await setup.some_clusters(hub.client):
        return clusters
    await hub.remove(*location(access.bootstrap_binding()))
    return await setup.some_clusters(hub.client)


async def withdraw_conversion(hub: Site) -> None:
    """Before the pods go: unanswered, it would stall the deletion of every namespace."""
    crds = [await hub.client.find(conversion.SWITCHES, name) for name in conversion.CONVERTED]
    if all(crds):
        await conversion.withdraw(hub.client)


async def remove_api(hub: Site) -> None:
    """Admission goes last, once nobody is left with access that it has to limit."""
    for manifest in [access.bootstrap_role([]), access.bootstrap_account(), *access.shared_roles()]:
        await hub.remove(*location(manifest))
    await hub.remove(*location(setup.release_binding()))
    try:
        bound = {each.name for each in await hub.client.list(SET_BINDINGS.seen_as(Object))}
    except NotFound:
        bound = set()
    for name in _BUILT_IN_SETS:
        if (
            name not in bound
            and (live := await hub.client.find(SETS, name))
            and not live.spec.managed_namespaces
        ):
            await hub.client.delete(SETS, live, unchanged=True)
    for policy in admission.policies():
        for manifest in reversed(policy.manifests()):
            await hub.remove(*location(manifest))
    for lease in await hub.client.list(builtin.LEASES, HUB_NAMESPACE):
        if lease.name.startswith("muster-hub-"):
            await hub.client.delete(builtin.LEASES, lease)


async def remove_runtime(site: Site, *given_secrets: str) -> None:
    await site.prune(fresh=True)
    for namespace in await site.unwanted(NAMESPACES, fresh=True):
        await site.vacate(namespace, lambda plural, obj: plural == "secrets" and obj.name in given_secrets)
