"""Removes an add-on from one cluster: runs its pre-delete hooks, then deletes what it owned.

Kubernetes' garbage collector deletes those objects too, but it can miss a deletion while it switches from one
served version to the other, and it cannot follow an owner reference into another namespace.
"""

from muster import clock
from muster.addon_templates.selection import render_for_cluster, template_in_use, template_ref
from muster.addon_templates.store import ConfigStore
from muster.addon_templates.work_names import hook_work_name
from muster.api import addon as api
from muster.api.addon import ADDONS, HOOK_FINALIZER, MANAGEMENT_ADDONS, AddOnStatus, ManagedClusterAddOn
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition
from muster.api.meta import Json, split_key
from muster.api.reasons import addon as reasons
from muster.errors import MusterError
from muster.hub.accidents import is_collateral
from muster.hub.addons.addon_work import HOSTED_FOR
from muster.hub.addons.delivery import AddOnDelivery
from muster.hub.addons.hooks import HookStatus, hook_deadline, hook_status, stored_hooks
from muster.hub.addons.owners import owner_of
from muster.hub.addons.role_bindings import AddOnRoleBindings
from muster.hub.addons.status import with_conditions, without_condition
from muster.hub.addons.token_accounts import TokenAccounts
from muster.kube.absence import find_strictly
from muster.kube.errors import Conflict, Unreachable
from muster.runtime import logs
from muster.runtime.manager import Manager
from muster.works.data_removal import prepare_works
from muster.works.orphaning import orphans_all

RETRY_SECONDS = 10


class AddOnRemoval:
    def __init__(
        self,
        hub: Manager,
        store: ConfigStore,
        delivery: AddOnDelivery,
        bindings: AddOnRoleBindings,
        accounts: TokenAccounts,
    ) -> None:
        self._client, self._store = hub.client, store
        self._delivery, self._bindings, self._accounts = delivery, bindings, accounts
        self._addons, self._clusters = hub.informers.of(ADDONS), hub.informers.of(CLUSTERS)
        self._managements = hub.informers.of(MANAGEMENT_ADDONS)

    async def delete_if_owner_is_gone(self, addon: ManagedClusterAddOn) -> bool:
        """The API server must confirm that the only owner is gone. An add-on that never had an owner stays."""
        owner = len(addon.metadata.owner_references) == 1 and owner_of(addon, MANAGEMENT_ADDONS.kind)
        if owner and await find_strictly(self._client, MANAGEMENT_ADDONS, owner.name) is None:
            await self._addons.delete(addon, unchanged=True)
            return True
        return False

    async def delete_dependents(self, key: str) -> None:
        """For an add-on that is gone. Only works that it alone owns are deleted, which `--cascade=orphan` undoes."""
        name, cluster = split_key(key)
        works = [
            work
            for work in self._delivery.all_works(key)
            if not work.deleting
            and len(work.metadata.owner_references) == 1
            and (owner := owner_of(work, ADDONS.kind))
            and (owner.name, work.metadata.namespace) == (name, cluster)
        ]
        others = [*self._bindings.objects_of(key), *self._accounts.objects_of(key)]
        if (works or others) and await find_strictly(self._client, ADDONS, name, cluster) is None:
            for work in works:
                await self._delivery.writer.delete(work, "its add-on was deleted")
            for informer, obj in others:
                await informer.delete(obj, unchanged=True)

    async def finalize(self, addon: ManagedClusterAddOn) -> float | None:
        """Runs the hooks and removes their finalizer. An add-on's own manager uses the same one, and does so itself."""
        if api.DELETE_DATA_FINALIZER in addon.metadata.finalizers:
            if not await self._consent_to_data_deletion(addon):
                return None
            addon = await self._addons.remove_finalizers(addon, api.DELETE_DATA_FINALIZER)
        works, management = self._delivery.deploy_works(addon.key), self._managements.get(addon.name)
        hooks = stored_hooks(works)
        self_managed = management is not None and management.manages_itself
        hub_runs_hooks = hooks is not None or (template_ref(addon) is not None and not self_managed)
        if HOOK_FINALIZER not in addon.metadata.finalizers or not hub_runs_hooks:
            return None
        keeps_objects = any(orphans_all(work.spec.delete_option) for work in works)
        if addon.metadata.annotations.get(api.SKIP_HOOKS) == "true" or keeps_objects:
            await self._remove_finalizer(addon, "its hooks were skipped")
            return None
        if await is_collateral(self._client, ADDONS, addon):
            await self._remove_finalizer(addon, "its namespace or CRD is being deleted, which runs no hook")
            return None
        # Until the garbage collector has deleted the dependents, it would delete the hooks' work too.
        if "foregroundDeletion" in addon.metadata.finalizers:
            return None
        retry = None
        try:
            hooks = self._render_hooks(addon) if hooks is None else hooks
            progress = await self._run_hooks(addon, hooks) if hooks else HookStatus(True, "It has no hooks")
        except (Conflict, Unreachable):
            raise
        except MusterError as error:
            progress = HookStatus(False, f"The hooks cannot be run: {error}", reasons.HOOK_NOT_DELIVERED)
            retry = RETRY_SECONDS
        deadline = hook_deadline(addon, hooks or [])
        seconds_left = None if deadline is None else deadline - clock.now()
        addon = await self._addons.update_status(addon, _status_with_hooks(addon, progress))
        if progress.completed or (seconds_left is not None and seconds_left <= 0):
            cause = "its hooks have succeeded" if progress.completed else "its hooks have timed out"
            await self._remove_finalizer(addon, cause)
            return None
        return min(filter(None, [seconds_left, retry]), default=None)

    async def _consent_to_data_deletion(self, addon: ManagedClusterAddOn) -> bool:
        """Passes the consent on to the works. False until their agent has applied that."""
        labels = f"{api.ADDON_LABEL}={addon.name},!{HOSTED_FOR}"
        return not await prepare_works(self._client, addon.metadata.namespace, labels, delete_data=True)

    def _render_hooks(self, addon: ManagedClusterAddOn) -> list[Json]:
        """For when the works that store the hooks were deleted first."""
        cluster = self._clusters.get(addon.metadata.namespace)
        if cluster is None:
            raise MusterError("there is no such cluster")
        template = template_in_use(self._store, addon, self._managements.get(addon.name))
        return render_for_cluster(self._store, addon, template, cluster).hooks

    async def _run_hooks(self, addon: ManagedClusterAddOn, hooks: list[Json]) -> HookStatus:
        work = self._delivery.informer.get(hook_work_name(addon.name), addon.metadata.namespace)
        owner = owner_of(work, ADDONS.kind) if work else None
        if work and owner and owner.uid != addon.metadata.uid:
            await self._delivery.writer.delete(work, "it ran the hooks of an earlier installation")
            return HookStatus(False, f"Waiting for an earlier {work.name} to be deleted")
        if work is None:
            cluster = self._clusters.get(addon.metadata.namespace)
            # Not `takes_work`: a cluster that is being removed must still run the hooks.
            if cluster is None or not cluster.spec.hub_accepts_client:
                message = "The hooks cannot be run while the hub does not accept the cluster"
                return HookStatus(False, message, reasons.HOOK_NOT_DELIVERED)
            work = await self._delivery.start_hooks(addon, hooks)
        return hook_status(work)

    async def _remove_finalizer(self, addon: ManagedClusterAddOn, cause: str) -> None:
        await self._addons.remove_finalizers(addon, HOOK_FINALIZER)
        logs.info("add-on finalized", addon=addon.name, cluster=addon.metadata.namespace, cause=cause)


def _status_with_hooks(addon: ManagedClusterAddOn, progress: HookStatus) -> AddOnStatus:
    reason, message = reasons.HOOKS_COMPLETED, progress.message
    if not progress.completed:
        fix = f"muster addon disable {addon.name} --clusters {addon.metadata.namespace} --skip-hooks"
        reason, message = reasons.HOOKS_NOT_COMPLETED, f"{message}. To skip the hooks, run `{fix}`"
    status = with_conditions(addon.status, condition(api.HOOK_COMPLETED, progress.completed, reason, message))
    if progress.failure:
        return with_conditions(status, condition(api.HOOK_FAILED, True, progress.failure, progress.message))
    return without_condition(status, api.HOOK_FAILED)
