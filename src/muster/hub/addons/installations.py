"""Reconciles each ManagedClusterAddOn: its owner, configuration, hub permissions, works and conditions.

It watches those, their works, bindings and own configs, and their clusters. `ManagementController` queues an add-on
whose assignment has changed. A reconcile never looks at another cluster.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from muster.addon_templates import configs
from muster.addon_templates.configs import ConfigHashes, ConfigRef
from muster.addon_templates.rendering import RenderedAddOn
from muster.addon_templates.selection import render_for_cluster, template_in_use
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
from muster.api.reasons import addon as reasons
from muster.errors import MusterError, TerminalError
from muster.hub.addons import health, status
from muster.hub.addons.cluster_annotations import copy_from_cluster
from muster.hub.addons.config_cache import ConfigCache
from muster.hub.addons.delivery import AddOnDelivery
from muster.hub.addons.owners import is_owned_by, owner_reference
from muster.hub.addons.removal import AddOnRemoval
from muster.hub.addons.role_bindings import AddOnRoleBindings
from muster.hub.addons.rollout import Assignment, AssignmentCache
from muster.hub.addons.token_accounts import TokenAccounts
from muster.kube.errors import Conflict, Unreachable
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.works.restored import is_as_restored
from muster.works.sealing import key_id_of

RETRY_SECONDS = 15  # For a failure whose fix no watch would report.


@dataclass
class _StatusState:
    stored: ManagedClusterAddOn  # As the API server has it.
    status: api.AddOnStatus  # What will be written at the end.
    retry: float | None = None

    @property
    def addon(self) -> ManagedClusterAddOn:
        return replace(self.stored, status=self.status)

    def set_condition(self, update: Condition) -> None:
        self.status = status.with_conditions(self.status, update)

    def remove_condition(self, type: str) -> None:
        self.status = status.without_condition(self.status, type)

    def record_failure(self, type: str, reason: str, error: MusterError) -> None:
        if isinstance(error, Conflict | Unreachable):  # These say nothing about the add-on.
            raise error
        self.set_condition(condition(type, False, reason, str(error)))
        if not isinstance(error, TerminalError):
            self.retry = RETRY_SECONDS


@dataclass(kw_only=True)
class _ReconcileState(_StatusState):
    management: ClusterManagementAddOn
    cluster: ManagedCluster | None


class InstallationController(Controller):
    name = "addon-installations"
    workers = 16

    def __init__(self, hub: Manager, store: ConfigCache, assignments: AssignmentCache) -> None:
        super().__init__()
        self._store, self._assignments = store, assignments
        assignments.on_change = self.queue.add
        self._addons = self.watch(hub.informers.of(ADDONS))
        by_name, by_cluster = (
            self._addons.index("name", lambda addon: [addon.name]),
            self._addons.by_namespace(),
        )
        by_config = self._addons.index("own config", lambda addon: configs.refs_of(addon.spec.configs))
        store.notify(self, lambda ref: [addon.key for addon in by_config[ref]])
        self._managements = self.watch(
            hub.informers.of(MANAGEMENT_ADDONS),
            lambda management: [addon.key for addon in by_name[management.name]],
            when=_management_inputs,
        )
        self._clusters = self.watch(
            hub.informers.of(CLUSTERS),
            lambda cluster: [addon.key for addon in by_cluster[cluster.name]],
            when=_cluster_inputs,
        )
        self._delivery = AddOnDelivery(hub)
        self._bindings, self._accounts = AddOnRoleBindings(hub, self), TokenAccounts(hub, self)
        self.watch(self._delivery.informer, lambda work: [work.addon_key])
        self.needs(self._delivery.pieces.informer)
        self._delivery.pieces.on_loss = self._requeue_stored
        self._removal = AddOnRemoval(hub, store, self._delivery, self._bindings, self._accounts)

    async def reconcile(self, key: str) -> float | None:
        addon = self._addons.get(key)
        if addon is None:
            await self._removal.delete_dependents(key)
            return None
        await self._bindings.sync_subjects(addon)
        if addon.deleting:
            return await self._removal.finalize(addon)
        management = self._managements.get(addon.name)
        if management is None and await self._removal.delete_if_owner_is_gone(addon):
            return None
        if management is None or management.deleting:
            return await self._sync_token_account_alone(addon)
        cluster = self._clusters.get(addon.metadata.namespace)
        state = _ReconcileState(addon, addon.status, management=management, cluster=cluster)
        if not management.manages_itself:
            await self._sync_metadata(state)
            if assignment := self._assignments.get(management).for_cluster(addon.metadata.namespace):
                await self._configure(state, assignment)
        await self._sync_token_account(state)
        await self._write_status(state)
        return state.retry

    def _requeue_stored(self) -> None:
        for work in self._delivery.informer:
            if work.spec.pieces:
                self.queue.add(work.addon_key)

    async def _sync_token_account_alone(self, addon: ManagedClusterAddOn) -> float | None:
        """An add-on's own manager may create it with no ClusterManagementAddOn, and it still needs its account."""
        state = _StatusState(addon, addon.status)
        await self._sync_token_account(state)
        await self._write_status(state)
        return state.retry

    async def _write_status(self, state: _StatusState) -> None:
        state.stored = await self._addons.update_status(state.stored, state.status)

    async def _sync_metadata(self, state: _ReconcileState) -> None:
        addon, metadata, patch = state.stored, Json(), Json()
        if not is_owned_by(addon, state.management):
            metadata["ownerReferences"] = await self._owner_references(addon, state.management)
        if state.cluster and state.management.placements is not None:
            annotations, namespace = copy_from_cluster(state.cluster, addon.metadata.annotations)
            metadata |= {"annotations": annotations} if annotations else {}
            if namespace not in ("", addon.spec.install_namespace):
                patch["spec"] = {"installNamespace": namespace}
        state.stored = await self._addons.update(addon, patch | ({"metadata": metadata} if metadata else {}))

    async def _owner_references(
        self, addon: ManagedClusterAddOn, management: ClusterManagementAddOn
    ) -> list[Json]:
        others: list[Json] = []
        if addon.metadata.owner_references:  # Read as JSON, so that the other references keep every field.
            document = await self._addons.client.get(
                ADDONS.seen_as(Document), addon.name, addon.metadata.namespace
            )
            refs = document.json()["metadata"].get("ownerReferences", [])
            others = [ref for ref in refs if ref["kind"] != MANAGEMENT_ADDONS.kind]
        has_controller = any(ref.get("controller") for ref in others)
        return [*others, owner_reference(management) | {"controller": not has_controller}]

    async def _configure(self, state: _ReconcileState, assignment: Assignment) -> None:
        templated, current = (
            state.management.has_template,
            configs.desired_hashes(state.status.config_references),
        )
        own = self._store.hashes(configs.refs_of(state.stored.spec.configs), current, templated=templated)
        wanted = configs.with_overrides(current if assignment.blocker else assignment.configs, own)
        if blocker := assignment.blocker or (configs.describe_missing(wanted) if templated else ""):
            state.set_condition(condition(api.CONFIGURED, False, reasons.NOT_CONFIGURED, blocker))
        else:
            state.set_condition(
                condition(api.CONFIGURED, True, reasons.CONFIGURED, "It has its configuration")
            )

        def observed_generation(ref: ConfigRef) -> int:
            return self._store.generation(ref) if templated and self._store.hash(ref) == wanted[ref] else 0

        state.status = status.with_configs(state.status, wanted, observed_generation)
        restarted = not configs.equivalent(wanted, current)
        if templated:
            state.status = replace(
                state.status,
                supported_configs=status.SUPPORTED_CONFIGS,
                health_check=HealthCheck("Customized"),
            )
            # The start of the update is stored before anything changes on the cluster.
            if restarted and current:
                self._update_progress(state, restarted=True)
                await self._write_status(state)
            await self._install(state, None if blocker else wanted)
        self._update_progress(state, restarted=restarted)

    def _update_progress(self, state: _ReconcileState, *, restarted: bool) -> None:
        works, templated = self._delivery.deploy_works(state.stored.key), state.management.has_template
        progressing = health.progressing_condition(
            state.addon, works, templated=templated, nodeless=_is_nodeless(state.cluster)
        )
        state.status = status.with_progress(state.status, progressing, restarted=restarted)

    async def _install(self, state: _ReconcileState, wanted: ConfigHashes | None) -> None:
        """Without `wanted` the works stay as they are, and only their health is reported."""
        cluster, key = state.cluster, state.stored.key
        # A config that is newer than the assignment must wait until the rollout reaches this cluster.
        if wanted is not None and self._store.matches(wanted) and cluster and cluster.takes_work:
            try:
                template = template_in_use(self._store, state.addon, state.management)
                rendered = render_for_cluster(self._store, state.addon, template, cluster)
                await self._register(state, template, rendered)
                await self._deliver(state, rendered, wanted)
            except MusterError as error:
                state.record_failure(api.MANIFEST_APPLIED, reasons.WORK_NOT_WRITTEN, error)
            else:
                before = find(state.status.conditions, api.MANIFEST_APPLIED)
                if applied := health.manifest_applied_condition(self._delivery.deploy_works(key)):
                    state.set_condition(applied)
                elif before and before.reason == reasons.WORK_NOT_WRITTEN:
                    state.remove_condition(api.MANIFEST_APPLIED)
        elif not self._delivery.deploy_works(key):
            state.remove_condition(api.MANIFEST_APPLIED)
        if not _is_unreachable(cluster):  # Otherwise the registration controllers set it to Unknown.
            state.set_condition(health.available_condition(self._delivery.deploy_works(key)))

    async def _register(
        self, state: _ReconcileState, template: TemplateSpec, rendered: RenderedAddOn
    ) -> None:
        # Both are in one write, so that no credential is ever put in the wrong namespace.
        registrations = status.registrations(state.addon, template)
        state.status = replace(state.status, namespace=rendered.namespace, registrations=registrations)
        try:
            await self._bindings.sync(state.addon, template)
        except MusterError as error:
            state.record_failure(api.REGISTRATION_APPLIED, reasons.PERMISSIONS_FAILED, error)
            return
        reason = reasons.PERMISSIONS_APPLIED if registrations else reasons.NO_REGISTRATION
        message = "Its hub permissions are in place" if registrations else "It needs no credentials"
        state.set_condition(condition(api.REGISTRATION_APPLIED, True, reason, message))

    async def _deliver(self, state: _ReconcileState, rendered: RenderedAddOn, wanted: ConfigHashes) -> None:
        if rendered.hooks:
            state.stored = await self._addons.add_finalizers(state.stored, api.HOOK_FINALIZER)
        from_backup = (
            is_as_restored(state.management)
            and is_as_restored(state.stored)
            and all(self._store.generation(ref) == 1 for ref in wanted)
        )
        await self._delivery.deploy(state.stored, rendered, wanted, from_backup=from_backup)
        if not rendered.hooks:
            state.stored = await self._addons.remove_finalizers(state.stored, api.HOOK_FINALIZER)

    async def _sync_token_account(self, state: _StatusState) -> None:
        try:
            if ready := await self._accounts.sync(state.addon):
                state.set_condition(ready)
            else:
                state.remove_condition(api.TOKEN_READY)
        except MusterError as error:
            state.record_failure(api.TOKEN_READY, reasons.TOKEN_ACCOUNT_FAILED, error)


def _is_unreachable(cluster: ManagedCluster | None) -> bool:
    available = find(cluster.status.conditions, AVAILABLE) if cluster else None
    return available is not None and available.status == "Unknown"


def _is_nodeless(cluster: ManagedCluster | None) -> bool:
    return cluster is not None and any(
        claim.name == NODELESS_CLAIM for claim in cluster.status.cluster_claims
    )


def _management_inputs(management: ClusterManagementAddOn) -> object:
    manual = management.placements is None
    return management.metadata.uid, management.manages_itself, management.has_template, manual


def _cluster_inputs(cluster: ManagedCluster) -> object:
    accepted = cluster.takes_work, cluster.spec.hub_accepts_client
    reported = _is_unreachable(cluster), _is_nodeless(cluster), key_id_of(cluster)
    return accepted, cluster.metadata.annotations, reported
