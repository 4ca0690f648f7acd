"""Takes an add-on off one cluster: its pre-delete hooks first, then all that it owned.

Kubernetes' garbage collector does the second part too, but it can miss a deletion while it changes from one
served version to the other, and it cannot follow a binding into another namespace.
"""

from muster import clock
from muster.api import addon as api
from muster.api.addon import ADDONS, HOOK_FINALIZER, MANAGEMENT_ADDONS, ManagedClusterAddOn
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition
from muster.api.meta import Json, split_key
from muster.api.times import unix_time
from muster.errors import MusterError
from muster.hub.addons.configs import TEMPLATE, Store, first_of, recorded
from muster.hub.addons.delivery import Delivery, stored_hooks
from muster.hub.addons.health import hook_outcome
from muster.hub.addons.marks import owner_of
from muster.hub.addons.permissions import Held, Permissions
from muster.hub.addons.render import hook_timeout
from muster.hub.addons.status import with_conditions
from muster.hub.addons.templates import render_in_use, template_in_use
from muster.hub.addons.works import hook_name
from muster.kube.absence import look_up
from muster.kube.errors import ApiError, Conflict, Unreachable
from muster.runtime import logs
from muster.runtime.manager import Manager

RETRY_SECONDS = 10


class Removal:
    def __init__(self, hub: Manager, store: Store, delivery: Delivery, permissions: Permissions) -> None:
        self._client, self._store, self._delivery, self._permissions = (
            hub.client,
            store,
            delivery,
            permissions,
        )
        self._addons, self._clusters = hub.informers.of(ADDONS), hub.informers.of(CLUSTERS)
        self._managements = hub.informers.of(MANAGEMENT_ADDONS)

    async def follow_owner(self, addon: ManagedClusterAddOn) -> None:
        """Deletes an add-on whose only owner the server says is gone. One that never had an owner stays."""
        owned = len(addon.metadata.owner_references) == 1 and owner_of(addon, MANAGEMENT_ADDONS.kind)
        if owned and await look_up(self._client, MANAGEMENT_ADDONS, owned.name) is None:
            await self._addons.delete(addon, unchanged=True)

    async def clear_leftovers(self, key: str) -> None:
        """A work counts only while it names the add-on as its one owner, which deleting with orphans undoes."""
        name, cluster = split_key(key)
        left: Held = [
            (self._delivery.informer, work)
            for work in self._delivery.works(key)
            if not work.deleting
            and len(work.metadata.owner_references) == 1
            and (owner := owner_of(work, ADDONS.kind))
            and (owner.name, work.metadata.namespace) == (name, cluster)
        ]
        left += self._permissions.held(key)
        if left and await look_up(self._client, ADDONS, name, cluster) is None:
            for informer, obj in left:
                await informer.delete(obj, unchanged=True)

    async def finalize(self, addon: ManagedClusterAddOn) -> float | None:
        """An add-on with a manager of its own uses the same finalizer, and removes it itself."""
        works, management = self._delivery.deployed(addon.key), self._managements.get(addon.name)
        hooks = stored_hooks(works)
        templated = first_of(recorded(addon.status.config_references), TEMPLATE) is not None
        ours = hooks is not None or (templated and not (management and management.manages_itself))
        if HOOK_FINALIZER not in addon.metadata.finalizers or not ours:
            return None
        if addon.metadata.annotations.get(api.SKIP_HOOKS) == "true" or any(x.keeps_objects for x in works):
            await self._release(addon, "its hooks were to be skipped")
            return None
        if (
            "foregroundDeletion" in addon.metadata.finalizers
        ):  # The collector would delete the hooks' work too.
            return None
        done, retry = False, None
        try:
            hooks = self._rendered_hooks(addon) if hooks is None else hooks
            done, message = await self._run(addon, hooks) if hooks else (True, "It has no hooks")
        except (Conflict, Unreachable):
            raise
        except MusterError as error:
            if isinstance(error, ApiError) and error.caused_by("NamespaceTerminating"):
                await self._release(addon, "its namespace is being deleted, and takes no new work")
                return None
            message, retry = f"The hooks cannot be run: {error}", RETRY_SECONDS
        left = _time_left(addon, hooks or [])
        if not done:
            cure = f"muster addon disable {addon.name} --clusters {addon.metadata.namespace} --skip-hooks"
            message += f". To go on without them, run `{cure}`"
        reason = "HookManifestIsCompleted" if done else "HookManifestIsNotCompleted"
        verdict = condition(api.HOOK_COMPLETED, done, reason, message)
        addon = await self._addons.update_status(addon, with_conditions(addon.status, verdict))
        if done or (left is not None and left <= 0):
            await self._release(addon, "its hooks have succeeded" if done else "its hooks have timed out")
            return None
        return min(filter(None, [left, retry]), default=None)

    def _rendered_hooks(self, addon: ManagedClusterAddOn) -> list[Json]:
        """For when the works that store them have gone first."""
        cluster = self._clusters.get(addon.metadata.namespace)
        if cluster is None:
            raise MusterError("there is no such cluster")
        template = template_in_use(self._store, addon, self._managements.get(addon.name))
        return render_in_use(self._store, addon, template, cluster).hooks

    async def _run(self, addon: ManagedClusterAddOn, hooks: list[Json]) -> tuple[bool, str]:
        work = self._delivery.informer.get(hook_name(addon.name), addon.metadata.namespace)
        owner = owner_of(work, ADDONS.kind) if work else None
        if work and owner and owner.uid != addon.metadata.uid:  # Its results are an earlier installation's.
            await self._delivery.informer.delete(work, unchanged=True)
            return False, f"Waiting for an earlier {work.name} to go"
        if work is None:
            cluster = self._clusters.get(addon.metadata.namespace)
            # A cluster that is being removed takes no other work, but it takes this.
            if cluster is None or not cluster.spec.hub_accepts_client:
                return False, "The hooks cannot be run while the hub does not accept the cluster"
            work = await self._delivery.run_hooks(addon, hooks)
        return hook_outcome(work)

    async def _release(self, addon: ManagedClusterAddOn, cause: str) -> None:
        await self._addons.remove_finalizers(addon, HOOK_FINALIZER)
        logs.info("add-on was let go", addon=addon.name, cluster=addon.metadata.namespace, cause=cause)


def _time_left(addon: ManagedClusterAddOn, hooks: list[Json]) -> float | None:
    """There is a deadline only if every hook sets one."""
    limits = [limit for each in hooks if (limit := hook_timeout(each)) is not None]
    if not hooks or len(limits) < len(hooks):
        return None
    return unix_time(addon.metadata.deletion_timestamp or "") + max(limits) - clock.now()
