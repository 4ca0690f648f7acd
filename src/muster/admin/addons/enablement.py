"""Enables and disables an add-on whose install strategy is Manual."""

from collections.abc import Sequence

from muster.admin.addons.lookup import installed, require_config
from muster.api.addon import (
    ADDONS,
    DELETE_DATA_FINALIZER,
    SKIP_HOOKS,
    ClusterManagementAddOn,
    Config,
    ManagedClusterAddOn,
)
from muster.api.addon_config import DEPLOYMENT_CONFIGS
from muster.api.meta import split_key
from muster.errors import MusterError
from muster.kube.client import Client
from muster.kube.errors import Conflict
from muster.runtime.tasks import map_concurrently


def require_manual(management: ClusterManagementAddOn | None) -> None:
    if management and management.placements and not management.manages_itself:
        names = ", ".join(f"{placement.namespace}/{placement.name}" for placement in management.placements)
        raise MusterError(f"{management.name} is installed by placement; change what {names} selects instead")


async def enable(hub: Client, name: str, clusters: Sequence[str], config: str = "") -> None:
    """`config` is the NAMESPACE/NAME of an AddOnDeploymentConfig for these clusters."""
    existing = await installed(hub, name)
    if deleting := [cluster for cluster in clusters if cluster in existing and existing[cluster].deleting]:
        raise MusterError(
            f"{name} is still being removed from {deleting[0]}; see `muster addon status {name}`"
        )
    overrides = []
    if config:
        await require_config(hub, config)
        config_name, namespace = split_key(config)
        overrides = [Config(DEPLOYMENT_CONFIGS.plural, config_name, DEPLOYMENT_CONFIGS.group, namespace)]

    async def enable_on(cluster: str) -> None:
        if cluster not in existing:
            await hub.create(
                ADDONS, ADDONS.body(name, cluster, spec={"configs": overrides} if overrides else {})
            )
        elif overrides:
            kept = [
                other
                for other in existing[cluster].spec.configs
                if other.resource != DEPLOYMENT_CONFIGS.plural
            ]
            await hub.patch(ADDONS, name, cluster, {"spec": {"configs": [*overrides, *kept]}})

    await map_concurrently(enable_on, clusters)


async def disable(
    hub: Client, addons: Sequence[ManagedClusterAddOn], *, skip_hooks: bool, delete_data: bool
) -> None:
    async def delete(addon: ManagedClusterAddOn) -> None:
        await _set_data_finalizer(hub, addon, delete_data)
        if skip_hooks:
            metadata = {"uid": addon.metadata.uid, "annotations": {SKIP_HOOKS: "true"}}
            await hub.patch(ADDONS, addon.name, addon.metadata.namespace, {"metadata": metadata})
        await hub.delete(ADDONS, addon)

    await map_concurrently(delete, addons)


async def _set_data_finalizer(hub: Client, addon: ManagedClusterAddOn, wanted: bool) -> None:
    """Also removes the one that an interrupted command has left. None can be added during a deletion."""
    live: ManagedClusterAddOn | None = addon
    while live and live.metadata.uid == addon.metadata.uid:
        finalizers = live.metadata.finalizers
        if (DELETE_DATA_FINALIZER in finalizers) == wanted or (wanted and live.deleting):
            return
        changed = [name for name in finalizers if name != DELETE_DATA_FINALIZER] + [
            DELETE_DATA_FINALIZER
        ] * wanted
        try:
            await hub.update(ADDONS, live, {"metadata": {"finalizers": changed}})
            return
        except Conflict:
            live = await hub.find(ADDONS, addon.name, addon.metadata.namespace)
