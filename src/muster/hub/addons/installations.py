"""Looks after one add-on on one cluster: its owner, configuration, hub permissions, works and conditions.

It watches ManagedClusterAddOns, their works, bindings and own configs, and their clusters. `Management` wakes it
for a cluster whose orders have changed. A pass never looks at another cluster.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from muster.api import addon as api
from muster.api.addon import (
    ADDONS,
    MANAGEMENT_ADDONS,
    ClusterManagementAddOn,
    HealthCheck,
    ManagedClusterAddOn,
)
from muster.api.addon_config import TemplateSpec
from muster.api.cluster import AVAILABLE, CLUSTERS, NODELESS_CLAIM, ManagedCluster
from muster.api.conditions import condition, find
from muster.api.meta import Condition, Document, Json
from muster.errors import MusterError
from muster.hub.addons import configs, health, status
from muster.hub.addons.configs import Revisions, Store
from muster.hub.addons.delivery import Delivery
from muster.hub.addons.marks import copied_from, is_owned_by, owned_by
from muster.hub.addons.permissions import Permissions
from muster.hub.addons.plan import Order, Plans
from muster.hub.addons.removal import Removal
from muster.hub.addons.render import Rendered
from muster.hub.addons.templates import render_in_use, template_in_use
from muster.kube.errors import Conflict, Unreachable
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager

RETRY_SECONDS = 15  # For a refusal whose end no watch would report.


@dataclass
class _Pass:
    management: ClusterManagementAddOn
    cluster: ManagedCluster | None
    stored: ManagedClusterAddOn
    status: api.AddOnStatus  # What will be written at the end.
    retry: float | None = None

    @property
    def addon(self) -> ManagedClusterAddOn:
        return replace(self.stored, status=self.status)

    def note(self, *updates: Condition | None) -> None:
        self.status = status.with_conditions(self.status, *updates)

    def refuse(self, type: str, reason: str, error: MusterError) -> None:
        if isinstance(error, Conflict | Unreachable):  # These say nothing about the add-on.
            raise error
        self.note(condition(type, False, reason, str(error)))
        self.retry = RETRY_SECONDS


class Installations(Controller):
    name = "addon-installations"
    workers = 16

    def __init__(self, hub: Manager, store: Store, plans: Plans) -> None:
        super().__init__()
        self._store, self._plans = store, plans
        plans.wake = self.queue.add
        self._addons = self.watch(hub.informers.of(ADDONS))
        by_name, by_cluster = self._addons.index("name", lambda x: [x.name]), self._addons.by_namespace()
        by_config = self._addons.index("own config", lambda x: configs.refs(x.spec.configs))
        store.wake(self, lambda ref: [each.key for each in by_config[ref]])
        self._managements = self.watch(
            hub.informers.of(MANAGEMENT_ADDONS),
            lambda management: [each.key for each in by_name[management.name]],
            when=lambda x: (x.metadata.uid, x.manages_itself, x.has_template, x.placements is None),
        )
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS),
            lambda x: [each.key for each in by_cluster[x.name]],
            when=_circumstances,
        )
        self._delivery, self._permissions = Delivery(hub), Permissions(hub, self)
        self.watch(self._delivery.informer, lambda work: [work.addon_key])
        self._removal = Removal(hub, store, self._delivery, self._permissions)

    async def reconcile(self, key: str) -> float | None:
        addon = self._addons.get(key)
        if addon is None:
            await self._removal.clear_leftovers(key)
            return None
        await self._permissions.follow_identity(addon)
        if addon.deleting:
            return await self._removal.finalize(addon)
        management = self._managements.get(addon.name)
        if management is None:
            await self._removal.follow_owner(addon)
        if management is None or management.deleting:
            return None
        state = _Pass(management, self._clusters.get(addon.metadata.namespace), addon, addon.status)
        if not management.manages_itself:
            await self._mark(state)
            if order := self._plans.of(management).order(addon.metadata.namespace):
                await self._configure(state, order)
        await self._serve_token(state)
        await self._save(state)
        return state.retry

    async def _save(self, state: _Pass) -> None:
        state.stored = await self._addons.update_status(state.stored, state.status)

    async def _mark(self, state: _Pass) -> None:
        addon, metadata, patch = state.stored, Json(), Json()
        if not is_owned_by(addon, state.management):
            metadata["ownerReferences"] = await self._owners(addon, state.management)
        if state.cluster and state.management.placements is not None:
            annotations, namespace = copied_from(state.cluster, addon.metadata.annotations)
            metadata |= {"annotations": annotations} if annotations else {}
            if namespace not in ("", addon.spec.install_namespace):
                patch["spec"] = {"installNamespace": namespace}
        state.stored = await self._addons.update(addon, patch | ({"metadata": metadata} if metadata else {}))

    async def _owners(self, addon: ManagedClusterAddOn, management: ClusterManagementAddOn) -> list[Json]:
        others: list[Json] = []
        if addon.metadata.owner_references:  # Read whole, so that the others keep every field.
            whole = await self._addons.client.get(
                ADDONS.seen_as(Document), addon.name, addon.metadata.namespace
            )
            listed = whole.json()["metadata"].get("ownerReferences", [])
            others = [each for each in listed if each["kind"] != MANAGEMENT_ADDONS.kind]
        return [*others, owned_by(management) | {"controller": not any(x.get("controller") for x in others)}]

    async def _configure(self, state: _Pass, order: Order) -> None:
        templated, present = state.management.has_template, configs.recorded(state.status.config_references)
        own = self._store.hashed(configs.refs(state.stored.spec.configs), present, by_hub=templated)
        wanted = configs.overlaid(present if order.hold else order.configs, own)
        if hold := order.hold or (configs.missing(wanted) if templated else ""):
            state.note(condition(api.CONFIGURED, False, "ConfigurationsNotConfigured", hold))
        else:
            state.note(
                condition(api.CONFIGURED, True, "ConfigurationsConfigured", "It has its configuration")
            )
        state.status = status.with_configs(
            state.status, wanted, lambda ref: self._generation(ref, wanted, templated)
        )
        restarted = not configs.same(wanted, present)
        if templated:
            state.status = replace(
                state.status, supported_configs=status.SUPPORTED, health_check=HealthCheck("Customized")
            )
            if restarted and present:  # Its turn is on record before anything changes on the cluster.
                self._judge(state, restarted=True)
                await self._save(state)
            await self._install(state, None if hold else wanted)
        self._judge(state, restarted=restarted)

    def _generation(self, ref: configs.Ref, wanted: Revisions, templated: bool) -> int:
        return self._store.generation(ref) if templated and self._store.hash(ref) == wanted[ref] else 0

    def _judge(self, state: _Pass, *, restarted: bool) -> None:
        works, templated = self._delivery.deployed(state.stored.key), state.management.has_template
        verdict = health.progressing(
            state.addon, works, templated=templated, nodeless=_is_nodeless(state.cluster)
        )
        state.status = status.with_progress(state.status, verdict, restarted=restarted)

    async def _install(self, state: _Pass, wanted: Revisions | None) -> None:
        """Without `wanted` the works stay as they are, and only their health is reported."""
        cluster, key = state.cluster, state.stored.key
        # A content that is newer than its orders has yet to get its turn in the rollout.
        if wanted is not None and self._store.holds(wanted) and cluster and cluster.takes_work:
            try:
                template = template_in_use(self._store, state.addon, state.management)
                rendered = render_in_use(self._store, state.addon, template, cluster)
                await self._register(state, template, rendered)
                await self._deliver(state, rendered, wanted)
            except MusterError as error:
                state.refuse(api.MANIFEST_APPLIED, health.UNWRITTEN, error)
            else:
                before = find(state.status.conditions, api.MANIFEST_APPLIED)
                if applied := health.manifest_applied(self._delivery.deployed(key)):
                    state.note(applied)
                elif before and before.reason == health.UNWRITTEN:
                    state.status = status.without_condition(state.status, api.MANIFEST_APPLIED)
        elif not self._delivery.deployed(key):
            state.status = status.without_condition(state.status, api.MANIFEST_APPLIED)
        if not _is_silent(cluster):  # Then the registration controllers say Unknown.
            state.note(health.availability(self._delivery.deployed(key)))

    async def _register(self, state: _Pass, template: TemplateSpec, rendered: Rendered) -> None:
        # Both go out in one write, so that no credential is ever put in the wrong namespace.
        registrations = status.registrations(state.addon, template)
        state.status = replace(state.status, namespace=rendered.namespace, registrations=registrations)
        try:
            await self._permissions.grant(state.addon, template)
        except MusterError as error:
            state.refuse(api.REGISTRATION_APPLIED, "SetPermissionFailed", error)
            return
        reason = "SetPermissionApplied" if registrations else "NilRegistration"
        message = "Its hub permissions are in place" if registrations else "It needs no credentials"
        state.note(condition(api.REGISTRATION_APPLIED, True, reason, message))

    async def _deliver(self, state: _Pass, rendered: Rendered, wanted: Revisions) -> None:
        if rendered.hooks:
            state.stored = await self._addons.add_finalizers(state.stored, api.HOOK_FINALIZER)
        await self._delivery.deploy(state.stored, rendered, wanted)
        if not rendered.hooks:
            state.stored = await self._addons.remove_finalizers(state.stored, api.HOOK_FINALIZER)

    async def _serve_token(self, state: _Pass) -> None:
        try:
            if ready := await self._permissions.token_account(state.addon):
                state.note(ready)
            else:
                state.status = status.without_condition(state.status, api.TOKEN_READY)
        except MusterError as error:
            state.refuse(api.TOKEN_READY, "TokenInfrastructureApplyFailed", error)


def _is_silent(cluster: ManagedCluster | None) -> bool:
    available = find(cluster.status.conditions, AVAILABLE) if cluster else None
    return available is not None and available.status == "Unknown"


def _is_nodeless(cluster: ManagedCluster | None) -> bool:
    return cluster is not None and any(each.name == NODELESS_CLAIM for each in cluster.status.cluster_claims)


def _circumstances(cluster: ManagedCluster) -> object:
    accepted = cluster.takes_work, cluster.spec.hub_accepts_client
    return accepted, cluster.metadata.annotations, _is_silent(cluster), _is_nodeless(cluster)
