"""Reads an add-on's objects from the hub."""

from muster.api.addon import ADDONS, MANAGEMENT_ADDONS, ClusterManagementAddOn, ManagedClusterAddOn
from muster.api.addon_config import DEPLOYMENT_CONFIGS
from muster.api.meta import split_key
from muster.errors import MusterError
from muster.kube.client import Client


async def require_management(hub: Client, name: str) -> ClusterManagementAddOn:
    if management := await hub.find(MANAGEMENT_ADDONS, name):
        return management
    raise MusterError(f"there is no add-on {name!r}; see `muster addon list`")


async def require_config(hub: Client, key: str) -> None:
    if await hub.find(DEPLOYMENT_CONFIGS, *split_key(key)) is None:
        raise MusterError(f"there is no AddOnDeploymentConfig {key}")


async def installed(hub: Client, name: str) -> dict[str, ManagedClusterAddOn]:
    """The add-on's ManagedClusterAddOns, by cluster."""
    ADDONS.path(name)  # Raises for an invalid name, which must not get into the selector.
    return {
        addon.metadata.namespace: addon for addon in await hub.list(ADDONS, fields=f"metadata.name={name}")
    }
