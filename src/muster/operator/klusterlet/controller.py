"""Maintains the agent of each Klusterlet: the managed cluster's CRDs and RBAC, then its Deployment."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from muster import clock
from muster.api import builtin
from muster.api import klusterlet as api
from muster.api.builtin import SECRETS, Secret
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Condition, Object, Resource
from muster.api.operator import APPLIED, DELETING, GROUP
from muster.api.reasons import operator as reasons
from muster.api.times import timestamp, unix_time
from muster.errors import MusterError
from muster.install import agent_plan, crds, process_rbac
from muster.install.agent_plan import AgentPlan
from muster.install.ensure import install_crds
from muster.install.location import ADDON_NAMESPACE, Location, recorded_location
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import AGENT
from muster.install.progress import DeploymentProgress
from muster.kube.errors import Conflict
from muster.operator import conditions, hosting
from muster.operator.cluster_applier import NAMESPACES, ClusterApplier
from muster.operator.conditions import DegradedReasons
from muster.operator.context import ReconcileContext
from muster.operator.installer import BLOCKED_DELETION_SECONDS, Installer, applied_message
from muster.operator.klusterlet import hub_connection, removal
from muster.operator.klusterlet.addon_namespaces import ADDON_NAMESPACE_LABEL
from muster.operator.settings import OperatorSettings
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.manager import Manager

HOSTED_FINALIZER = f"{GROUP}/klusterlet-hosted-cleanup"
UNREACHABLE_SINCE = f"{GROUP}/managed-resources-eviction-timestamp"
UNREACHABLE_SECONDS = 300  # How long the removal of a hosted agent waits for its unreachable cluster.
PROBE_SECONDS = 120
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", Object, False)
_DEGRADED_REASONS = DegradedReasons(
    reasons.DEPLOYMENTS_FUNCTIONAL, reasons.GET_DEPLOYMENT_FAILED, reasons.UNAVAILABLE_PODS
)


@dataclass(frozen=True)
class _HubProbe:
    """The last probe of an agent's hub connection."""

    inputs: object
    condition: Condition
    failures: int  # In a row, with these inputs.
    next_at: float


class KlusterletController(Installer[Klusterlet]):
    name = "klusterlets"
    side = AGENT

    def __init__(self, manager: Manager, settings: OperatorSettings) -> None:
        super().__init__(manager, settings, crds.CLUSTER)
        self._managed_secrets = self.watch_secrets(api.MANAGED_SECRET)
        self._identities = self.watch_secrets(api.IDENTITY_SECRET)
        self._bootstraps = self.watch_secrets(api.BOOTSTRAP_SECRET)
        self._hub_probes: dict[str, _HubProbe] = {}
        # If two Klusterlets ask for the same namespace, the second must see the first one's claim.
        self._location_lock = asyncio.Lock()
        if settings.addon_namespace:
            self.watch_api_objects(builtin.NAMESPACES, [ADDON_NAMESPACE])

    def namespaces_of(self, owner: Klusterlet) -> Collection[str]:
        return agent_plan.desired_location(owner).namespace, _current_location(owner).namespace

    def forget(self, name: str) -> None:
        super().forget(name)
        self._hub_probes.pop(name, None)

    def _plan(self, owner: Klusterlet) -> AgentPlan:
        identities = (
            self._identities.get(api.IDENTITY_SECRET, namespace) for namespace in self.namespaces_of(owner)
        )
        return agent_plan.plan(
            owner, self.settings, next(filter(None, identities), None), _current_location(owner)
        )

    async def apply(self, owner: Klusterlet, context: ReconcileContext) -> None:
        plan = self._plan(owner)
        location, validation = plan.location, plan.validation
        priority = plan.workload.pod["priorityClassName"]
        if priority and validation.passed and not await context.home.client.find(PRIORITY_CLASSES, priority):
            validation.invalid.append(f"spec.priorityClassName: there is no PriorityClass {priority}")
            context.requeue_after(30)
        async with self._location_lock:
            field_path = "metadata.name" if location.hosted else "spec.namespace"
            await self.validate_location(owner, context, validation, location, field_path)
            context.conditions += validation.conditions()
            if not validation.passed:
                return
            await self.record_location(owner, location)
        if location.hosted:
            context.on_failure(reasons.KLUSTERLET_PREPARE_FAILED, api.READY_TO_APPLY)
        async with self.target_cluster(
            context, location, self._managed_secrets, api.MANAGED_SECRET
        ) as managed:
            if location.hosted:
                message = f"The managed cluster is {managed.client.server}"
                context.report(api.READY_TO_APPLY, True, reasons.KLUSTERLET_PREPARED, message)
                await self.record_location(owner, location, HOSTED_FINALIZER)
            context.on_failure(reasons.CRD_APPLY_FAILED)
            newer_crds = await self.ensure_api(managed, partial(self._install_api, managed))
            await self._apply_runtime(plan, managed, context)
        # clusteradm looks for OCM's Deployments in relatedResources. The operator does watch that they stay stopped.
        for name in agent_plan.OCM_DEPLOYMENTS:
            context.home.inventory.add(DEPLOYMENTS, f"{owner.name}-{name}", location.namespace)
        context.report(APPLIED, True, reasons.KLUSTERLET_APPLIED, applied_message("agent", newer_crds))
        context.applied = True

    async def _install_api(self, managed: ClusterApplier) -> list[str]:
        newer_crds = await install_crds(managed.client, crds.CLUSTER)
        if self.settings.addon_namespace:
            metadata = {
                "labels": {ADDON_NAMESPACE_LABEL: "true"},
                "annotations": {removal.CREATED_FOR_ADDONS: "true"},
            }
            with suppress(Conflict):
                await managed.client.create(NAMESPACES, NAMESPACES.body(ADDON_NAMESPACE, "", metadata))
        return newer_crds

    async def _apply_runtime(
        self, plan: AgentPlan, managed: ClusterApplier, context: ReconcileContext
    ) -> None:
        """Applies the Deployment and what its pods need."""
        home, location = context.home, plan.location
        metadata = {"labels": {removal.KLUSTERLET_LABEL: plan.name}}
        context.on_failure(reasons.MANAGED_CLUSTER_RESOURCE_APPLY_FAILED)
        await managed.ensure_all(
            [NAMESPACES.body(plan.managed_namespace, "", metadata), *plan.managed_rbac()]
        )
        context.on_failure(reasons.MANAGEMENT_CLUSTER_RESOURCE_APPLY_FAILED)
        rbac = process_rbac.agent_state_access(plan.name, plan.account)
        await home.ensure_all(
            [NAMESPACES.body(location.namespace, "", metadata), plan.account.manifest(), *rbac]
        )
        if location.hosted:
            seconds_to_renewal = await hosting.ensure_kubeconfig_secret(
                home, managed, plan.managed_account, agent_plan.KUBECONFIG_SECRET, location.namespace
            )
            context.requeue_after(seconds_to_renewal)
        context.on_failure(reasons.KLUSTERLET_APPLY_FAILED)
        old_namespaces = await managed.list_unwanted(NAMESPACES)
        if old_namespaces and not location.hosted:
            await self._copy_credentials(old_namespaces, plan)
        pull_secrets = await self.copy_pull_secret(home, location.namespace)
        server_digest = hosting.server_digest(managed) if location.hosted else ""
        deployment = await home.ensure(
            plan.deployment(
                self.replicas(location.hosted), home.inventory.labels, pull_secrets, server_digest
            )
        )
        for cluster in dict.fromkeys([home, managed]):
            await cluster.prune()
        if old_namespaces and DeploymentProgress.of(deployment).done:
            applied_works = await removal.list_applied_works(managed)
            await removal.remove_namespaces(managed, location.agent, applied_works, plan.bootstrap_secrets)

    async def _copy_credentials(self, old_namespaces: Collection[Object], plan: AgentPlan) -> None:
        """Lets the agent move to another namespace without joining again."""
        client = self.manager.client
        for namespace in old_namespaces:
            for secret in await client.list(SECRETS, namespace.name):
                if secret.name in plan.bootstrap_secrets or secret.name.startswith(
                    removal.AGENT_SECRET_PREFIX
                ):
                    copy = SECRETS.body(secret.name, plan.location.namespace, data=secret.data)
                    with suppress(Conflict):
                        await client.create(SECRETS, copy)

    async def report_health(self, owner: Klusterlet, context: ReconcileContext) -> None:
        latest = self.latest(owner)
        namespace, installed = (
            _current_location(latest).namespace,
            self.finalizer in latest.metadata.finalizers,
        )
        deployment = (
            self.cached_deployment(agent_plan.deployment_name(owner.name), namespace) if installed else None
        )
        if deployment is None:
            available, reason = False, reasons.GET_DEPLOYMENT_FAILED
        else:
            available = DeploymentProgress.of(deployment).available > 0
            reason = reasons.KLUSTERLET_AVAILABLE if available else reasons.NO_AVAILABLE_PODS
        context.report(api.AVAILABLE, available, reason, conditions.describe(deployment))
        context.conditions.append(
            conditions.progressing(
                deployment,
                done_reason=reasons.KLUSTERLET_UP_TO_DATE,
                rolling_reason=reasons.KLUSTERLET_DEPLOYMENT_ROLLING,
            )
        )
        for type in ("RegistrationDesiredDegraded", "WorkDesiredDegraded"):
            context.conditions.append(conditions.degraded(type, deployment, _DEGRADED_REASONS))
        if installed and not owner.deleting:
            await self._report_hub_connection(self._plan(owner), namespace, context)

    async def _report_hub_connection(
        self, plan: AgentPlan, namespace: str, context: ReconcileContext
    ) -> None:
        """Probes the hub only if the last probe is old, or a credential has changed."""
        identity = self._identities.get(api.IDENTITY_SECRET, namespace)
        inputs = (
            identity,
            self._bootstraps.get(api.BOOTSTRAP_SECRET, namespace),
            plan.bootstrap_secrets,
            plan.alias,
        )
        probe = self._hub_probes.get(plan.name)
        if probe is None or probe.inputs != inputs or clock.monotonic() >= probe.next_at:
            bootstraps: dict[str, Secret | None] = {
                name: await self.manager.client.find(SECRETS, name, namespace)
                for name in plan.bootstrap_secrets
            }
            joined_as = identity.data.get("cluster-name", b"").decode(errors="replace") if identity else ""
            degraded = await hub_connection.probe(
                identity, bootstraps, joined_as or plan.cluster_name, plan.alias
            )
            earlier_failures = probe.failures if probe and probe.inputs == inputs else 0
            failures = earlier_failures + 1 if degraded.status == "True" else 0
            next_at = clock.monotonic() + (backoff(failures, 1, 30) if failures else PROBE_SECONDS)
            probe = self._hub_probes[plan.name] = _HubProbe(inputs, degraded, failures, next_at)
        context.conditions.append(probe.condition)
        context.requeue_after(probe.next_at - clock.monotonic())

    async def remove(self, owner: Klusterlet, context: ReconcileContext) -> None:
        context.on_failure(reasons.REMOVAL_FAILED, DELETING)
        location = recorded_location(owner) or agent_plan.desired_location(owner)
        bootstrap_secrets = self._plan(owner).bootstrap_secrets
        if not location.hosted or HOSTED_FINALIZER in owner.metadata.finalizers:
            try:
                async with self.target_cluster(
                    context, location, self._managed_secrets, api.MANAGED_SECRET
                ) as managed:
                    await self._set_unreachable_since(owner, None)
                    if not await self._clean_up_managed(owner, location, managed, context, bootstrap_secrets):
                        return
            except MusterError as error:
                if not location.hosted or isinstance(error, Conflict) or context.failure_type != DELETING:
                    raise
                if not await self._may_abandon_managed(owner, error, context):
                    return
            await self.owners.remove_finalizers(self.latest(owner), HOSTED_FINALIZER)
        if location.hosted:
            if not await context.stop_pods(agent_plan.ROLE):
                return
            await context.home.prune(fresh=True)
            await removal.remove_namespaces(context.home, location.agent, [], bootstrap_secrets)
        context.removed = True

    async def _clean_up_managed(
        self,
        owner: Klusterlet,
        location: Location,
        managed: ClusterApplier,
        context: ReconcileContext,
        bootstrap_secrets: Collection[str],
    ) -> bool:
        """Stops the agent and removes its objects from the managed cluster. Returns whether that is finished."""
        agent_ids = {location.agent, owner.metadata.uid} - {""}
        works = removal.work_names(await removal.list_applied_works(managed), agent_ids)
        if works and _holds_removal(owner):
            fix = f"Run `muster unjoin` on the hub, or set the annotation {api.ON_REMOVAL} to Keep"
            message = f"The agent is kept while it has works: {works}. {fix}"
            context.block_deletion(reasons.WORKS_REMAIN, message, BLOCKED_DELETION_SECONDS)
            await self.apply(owner, context)
            return False
        if not await context.stop_pods(agent_plan.ROLE):
            return False
        # RBAC goes first: a process can outlive its pod, and would add the finalizers again while it is allowed to.
        await managed.prune(fresh=True)
        applied_works = await removal.list_applied_works(managed)
        await removal.remove_finalizers(managed, applied_works, agent_ids)
        if works := removal.work_names(applied_works, agent_ids):
            self._report_orphaned(owner, works)
        await removal.remove_crd_version_annotations(managed)
        await removal.remove_namespaces(managed, location.agent, applied_works, bootstrap_secrets)
        await removal.remove_addon_namespace(managed, applied_works)
        return True

    def _report_orphaned(self, owner: Klusterlet, works: str) -> None:
        logs.warning("objects are orphaned by the agent's removal", klusterlet=owner.name, works=works)
        # A Klusterlet has no namespace, so the Event goes into the operator's.
        subject = replace(owner, metadata=replace(owner.metadata, namespace=self.settings.namespace))
        note = f"The agent was removed, and the objects of these works are kept: {works}"
        self.manager.events.record(
            self.name, AGENT.resource, subject, reasons.WORKLOADS_KEPT, note, warning=True
        )

    async def _may_abandon_managed(
        self, owner: Klusterlet, error: MusterError, context: ReconcileContext
    ) -> bool:
        """Whether the managed cluster has been unreachable for so long that its clean-up is skipped."""
        if _holds_removal(owner):
            message = f"{error}. The annotation {api.ON_REMOVAL} blocks the agent's removal"
            context.block_deletion(reasons.MANAGED_CLUSTER_UNREACHABLE, message, 30)
            return False
        try:
            since = unix_time(self.latest(owner).metadata.annotations.get(UNREACHABLE_SINCE, ""))
        except ValueError:
            await self._set_unreachable_since(owner, timestamp(since := clock.now()))
        deadline = since + UNREACHABLE_SECONDS
        if (seconds_left := deadline - clock.now()) > 0:
            message = (
                f"{error}. At {timestamp(deadline)} the agent is removed without cleaning up its cluster"
            )
            context.block_deletion(reasons.MANAGED_CLUSTER_UNREACHABLE, message, min(seconds_left, 10))
        return seconds_left <= 0

    async def _set_unreachable_since(self, owner: Klusterlet, since: str | None) -> None:
        if (latest := self.latest(owner)).metadata.annotations.get(UNREACHABLE_SINCE) != since:
            await self.owners.update(latest, {"metadata": {"annotations": {UNREACHABLE_SINCE: since}}})


def _current_location(klusterlet: Klusterlet) -> Location:
    """The recorded location, or the spec's if none is recorded or readable."""
    with suppress(MusterError):
        return recorded_location(klusterlet) or agent_plan.desired_location(klusterlet)
    return agent_plan.desired_location(klusterlet)


def _holds_removal(klusterlet: Klusterlet) -> bool:
    return klusterlet.metadata.annotations.get(api.ON_REMOVAL, "Keep") != "Keep"
