"""The steps of uninstalling a hub. Its CRDs are kept, and so is every object that its users created."""

from muster.api import builtin
from muster.api.cluster import HUB_NAMESPACE, SET_BINDINGS, SETS
from muster.api.meta import Object
from muster.install import admission, cluster_rbac, conversion, gateway, hub_setup, team_rbac
from muster.install.objects import reference
from muster.kube.errors import NotFound
from muster.operator.cluster_applier import NAMESPACES, ClusterApplier

_BUILT_IN_SETS = "default", "global"


async def stop_joins_if_empty(hub: ClusterApplier) -> str:
    """Names the hub's clusters. If it has none, it revokes the bootstrap access so that no more can join."""
    if clusters := await hub_setup.list_cluster_names(hub.client):
        return clusters
    await hub.delete(*reference(cluster_rbac.bootstrap_binding()))
    return await hub_setup.list_cluster_names(hub.client)  # One may have joined just before.


async def disable_conversion(hub: ClusterApplier) -> None:
    """Call it before the pods stop: a webhook that does not respond blocks the deletion of every namespace."""
    crds = [await hub.client.find(conversion.CONVERTED_CRDS, name) for name in conversion.CRD_NAMES]
    if all(crds):
        await conversion.disable_beta(hub.client)


async def remove_api(hub: ClusterApplier) -> None:
    """Deletes the hub's RBAC and built-in objects. The admission policies go last, after the access they limit."""
    for manifest in [
        cluster_rbac.bootstrap_role([]),
        cluster_rbac.bootstrap_account(),
        *cluster_rbac.shared_roles(),
        *cluster_rbac.token_access(),
        *team_rbac.roles(),
        *gateway.public_access(),
        *cluster_rbac.content_access(),
    ]:
        await hub.delete(*reference(manifest))
    await hub.delete(*reference(hub_setup.release_binding()))
    try:
        bound = {binding.name for binding in await hub.client.list(SET_BINDINGS.seen_as(Object))}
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
            await hub.delete(*reference(manifest))
    for lease in await hub.client.list(builtin.LEASES, HUB_NAMESPACE):
        if lease.name.startswith("muster-hub-"):
            await hub.client.delete(builtin.LEASES, lease)


async def remove_runtime(cluster: ClusterApplier, *user_secrets: str) -> None:
    """Deletes the owner's objects, and its namespaces unless they hold more than `user_secrets`."""
    await cluster.prune(fresh=True)
    for namespace in await cluster.list_unwanted(NAMESPACES, fresh=True):
        await cluster.delete_or_orphan_namespace(
            namespace, lambda plural, obj: plural == "secrets" and obj.name in user_secrets
        )
