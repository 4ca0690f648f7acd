"""Pure: sums up a ManagedClusterAddOn's conditions, for the commands and the dashboard."""

from muster.api import addon as api
from muster.api.addon import ManagedClusterAddOn
from muster.api.cluster import CERTIFICATE_ROTATED
from muster.api.conditions import find, is_true
from muster.api.reasons import addon as reasons

_INSTALLATION = api.CONFIGURED, api.MANIFEST_APPLIED
_CREDENTIALS = api.REGISTRATION_APPLIED, api.TOKEN_READY, CERTIFICATE_ROTATED, api.TOKEN_REFRESHED


def current_problem(addon: ManagedClusterAddOn) -> str:
    """The message of the most relevant condition that is failing or unfinished. Empty if there is none."""
    conditions = addon.status.conditions
    if addon.deleting:
        hooks = find(conditions, api.HOOK_COMPLETED)
        return hooks.message if hooks else "It is being deleted"
    for type in (*_INSTALLATION, *_CREDENTIALS):
        if (found := find(conditions, type)) and found.status == "False":
            return found.message
    progressing, available = find(conditions, api.PROGRESSING), find(conditions, api.AVAILABLE)
    if progressing and progressing.reason in (reasons.FAILED, reasons.CONFIGURATION_UNSUPPORTED):
        return progressing.message
    if available and available.status != "True":
        return available.message
    if progressing and progressing.status == "True":
        return progressing.message
    return "" if conditions else "Nothing has been reported; is `muster hub` running?"


def is_applied(addon: ManagedClusterAddOn | None) -> bool:
    """Whether its manifests are applied, with the configs that its spec currently names."""
    if addon is None:
        return False
    status = addon.status
    in_use = {(config.resource, config.namespace, config.name) for config in status.config_references}
    current = all((config.resource, config.namespace, config.name) in in_use for config in addon.spec.configs)
    return current and all(is_true(status.conditions, type) for type in _INSTALLATION)


def is_waiting(addon: ManagedClusterAddOn) -> bool:
    """Whether it has yet to get its configs, as when its turn in a rollout has not come."""
    configured, applied = (find(addon.status.conditions, type) for type in _INSTALLATION)
    is_unconfigured = configured is not None and configured.reason == reasons.NOT_CONFIGURED
    return is_unconfigured and not addon.deleting and not (applied and applied.status == "False")


def has_failed(addon: ManagedClusterAddOn) -> bool:
    conditions = addon.status.conditions
    if addon.deleting:
        return is_true(conditions, api.HOOK_FAILED)
    return any(condition.status == "False" and condition.type in _INSTALLATION for condition in conditions)
