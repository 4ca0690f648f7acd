"""Maintains the hub of each ClusterManager: its API, RBAC, certificates and Deployment, in that order."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from muster import clock
from muster.api import builtin
from muster.api.cluster import BOOTSTRAP_ACCOUNT
from muster.api.cluster_manager import (
    CONVERSION_DEGRADED,
    DASHBOARD_URL,
    EXTERNAL_HUB_SECRET,
    FORCE_REMOVAL,
    GATEWAY_URL,
    NAMESPACE,
    ClusterManager,
)
from muster.api.conditions import find
from muster.api.meta import Json
from muster.api.operator import APPLIED, DELETING
from muster.api.reasons import operator as reasons
from muster.errors import MusterError
from muster.install import admission, cluster_rbac, crds, gateway, hub_plan, hub_servers, hub_setup, team_rbac
from muster.install.hub_plan import HubPlan
from muster.install.location import Location, recorded_location
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import HUB
from muster.install.progress import DeploymentProgress
from muster.kube.errors import Conflict
from muster.kube.kubeconfig import encode
from muster.operator import conditions, hosting
from muster.operator.cluster_applier import ClusterApplier
from muster.operator.cluster_manager import certificates, removal
from muster.operator.cluster_manager.webhook import ConversionState, current_client_config
from muster.operator.conditions import DegradedReasons
from muster.operator.context import ReconcileContext
from muster.operator.installer import BLOCKED_DELETION_SECONDS, Installer, applied_message
from muster.operator.settings import OperatorSettings
from muster.runtime import logs
from muster.runtime.manager import Manager

# OCM has a Deployment for each of these. Muster's one Deployment determines them all.
_DEGRADED_CONDITIONS = {
    "HubRegistrationDegraded": DegradedReasons(
        reasons.REGISTRATION_FUNCTIONAL,
        reasons.GET_REGISTRATION_DEPLOYMENT_FAILED,
        reasons.UNAVAILABLE_REGISTRATION_POD,
    ),
    "HubPlacementDegraded": DegradedReasons(
        reasons.PLACEMENT_FUNCTIONAL,
        reasons.GET_PLACEMENT_DEPLOYMENT_FAILED,
        reasons.UNAVAILABLE_PLACEMENT_POD,
    ),
    "HubWorkDegraded": DegradedReasons(
        reasons.WORK_FUNCTIONAL, reasons.GET_WORK_DEPLOYMENT_FAILED, reasons.UNAVAILABLE_WORK_POD
    ),
    "HubAddOnDegraded": DegradedReasons(
        reasons.ADDON_FUNCTIONAL, reasons.GET_ADDON_DEPLOYMENT_FAILED, reasons.UNAVAILABLE_ADDON_POD
    ),
}
_SERVER_REASONS = DegradedReasons(
    reasons.SERVER_FUNCTIONAL, reasons.SERVER_MISSING, reasons.SERVER_UNAVAILABLE
)


class ClusterManagerController(Installer[ClusterManager]):
    name = "cluster-managers"
    side = HUB
    workers = (
        1  # If two ClusterManagers ask for the same namespace, the second must see the first one's claim.
    )

    def __init__(self, manager: Manager, settings: OperatorSettings) -> None:
        super().__init__(manager, settings, crds.HUB)
        self._hub_secrets = self.watch_secrets(EXTERNAL_HUB_SECRET)
        self._conversions = defaultdict[str, ConversionState](ConversionState)
        policies = [policy.name for policy in admission.policies()]
        self.watch_api_objects(builtin.ADMISSION_POLICIES, policies)
        self.watch_api_objects(builtin.ADMISSION_POLICY_BINDINGS, policies)
        self.watch_api_objects(builtin.NAMESPACES, hub_setup.HUB_NAMESPACES)
        self.watch_api_objects(builtin.SERVICE_ACCOUNTS, [BOOTSTRAP_ACCOUNT])
        self.watch_api_objects(
            builtin.CLUSTER_ROLES,
            [
                cluster_rbac.BOOTSTRAP_ROLE,
                cluster_rbac.TOKEN_ROLE,
                team_rbac.MEMBER_ROLE,
                team_rbac.HUB_ROLE,
                gateway.USER_ROLE,
            ],
        )
        self.watch_api_objects(
            builtin.CLUSTER_ROLE_BINDINGS, [cluster_rbac.BOOTSTRAP_ROLE, cluster_rbac.TOKEN_ROLE]
        )

    def namespaces_of(self, owner: ClusterManager) -> Collection[str]:
        return owner.name, NAMESPACE

    def forget(self, name: str) -> None:
        super().forget(name)
        self._conversions.pop(name, None)

    async def apply(self, owner: ClusterManager, context: ReconcileContext) -> None:
        plan = hub_plan.plan(owner, self.settings, context.home.inventory.extra_labels)
        location = plan.location
        await self.validate_location(owner, context, plan.validation, location, "spec.deployOption.mode")
        context.conditions += plan.validation.conditions()
        if not plan.validation.passed:
            if recorded := recorded_location(owner):
                await self._maintain_webhook_only(owner, recorded, context)
            return
        context.on_failure(reasons.SERVICE_ACCOUNT_SYNC_FAILED)
        async with self.target_cluster(context, location, self._hub_secrets, EXTERNAL_HUB_SECRET) as hub:
            await self.record_location(owner, location)
            newer_crds = await self._apply_api(plan, hub, context)
            ca_bundle = await self._apply_runtime(plan, hub, context)
            context.on_failure(reasons.WEBHOOK_APPLY_FAILED)
            await self._sync_conversion(
                owner.name, location, hub, context, plan.webhook_client_config(), ca_bundle
            )
            await context.home.prune()
            if hub is not context.home:
                await hub.prune()
        # clusteradm looks for OCM's Deployments in relatedResources. The operator does watch that they stay stopped.
        for name in hub_plan.OCM_DEPLOYMENTS:
            context.home.inventory.add(DEPLOYMENTS, f"{owner.name}-{name}", location.namespace)
        context.report(APPLIED, True, reasons.CLUSTER_MANAGER_APPLIED, applied_message("hub", newer_crds))
        context.applied = True

    async def _apply_api(
        self, plan: HubPlan, hub: ClusterApplier, context: ReconcileContext
    ) -> Sequence[str]:
        """Runs first, so that admission is enforced before the hub starts and whether or not its pods run."""

        async def install() -> list[str]:
            context.on_failure(reasons.CRD_APPLY_FAILED)
            newer_crds = await hub_setup.install_hub_api(hub.client)
            context.on_failure(reasons.HUB_RESOURCE_APPLY_FAILED)
            await hub_setup.install_hub_access(hub.client, plan.joinable_sets)
            return newer_crds

        return await self.ensure_api(hub, install, plan.joinable_sets)

    async def _apply_runtime(self, plan: HubPlan, hub: ClusterApplier, context: ReconcileContext) -> bytes:
        """Applies the Deployment and what its pods need. Returns the webhook's CA bundle."""
        home, namespace, hosted = context.home, plan.location.namespace, plan.location.hosted
        context.on_failure(reasons.HUB_RESOURCE_APPLY_FAILED)
        for cluster in dict.fromkeys([home, hub]):
            await cluster.ensure_all([builtin.NAMESPACES.body(namespace), plan.account.manifest()])
        await hub.ensure_all(plan.rbac())
        await home.ensure(plan.service())
        if hosted:
            context.on_failure(reasons.SERVICE_ACCOUNT_SYNC_FAILED)
            name = hub_plan.kubeconfig_secret_name(plan.name)
            context.requeue_after(
                await hosting.ensure_kubeconfig_secret(home, hub, plan.account, name, namespace)
            )
        context.on_failure(reasons.RUNTIME_RESOURCE_APPLY_FAILED)
        ca_bundle = await self._renew_certificates(context, namespace, plan.webhook_hosts)
        pull_secrets = await self.copy_pull_secret(home, namespace)
        server_digest = hosting.server_digest(hub) if hosted else ""
        await home.ensure(
            plan.deployment(self.replicas(hosted), home.inventory.labels, pull_secrets, server_digest)
        )
        for server in plan.servers:
            await home.ensure(server.account.manifest())
            await hub.ensure_all(server.rbac())
            if hosted:
                context.requeue_after(
                    await hosting.ensure_kubeconfig_secret(
                        home, hub, server.account, server.kubeconfig_secret, namespace
                    )
                )
            await home.ensure(server.service())
            await home.ensure(
                server.deployment(
                    self.replicas(hosted), home.inventory.labels, pull_secrets, server_digest, plan.egress
                )
            )
        return ca_bundle

    async def _renew_certificates(
        self, context: ReconcileContext, namespace: str, hosts: list[str] | None
    ) -> bytes:
        current = await certificates.ensure_certificates(context.home, namespace, hosts)
        if current:
            context.requeue_after(current.renew_time - clock.now())
        return current.bundle if current else b""

    async def _maintain_webhook_only(
        self, owner: ClusterManager, location: Location, context: ReconcileContext
    ) -> None:
        """While the spec is invalid, the running hub's certificates must still not expire."""
        try:
            ca_bundle = await self._renew_certificates(context, location.namespace, None)
            async with self.target_cluster(context, location, self._hub_secrets, EXTERNAL_HUB_SECRET) as hub:
                webhook = await current_client_config(hub.client)
                await self._sync_conversion(owner.name, location, hub, context, webhook, ca_bundle)
        except MusterError as error:  # Only logged, so that the status keeps naming the invalid field.
            logs.failure("cannot renew the webhook's certificates", error, manager=owner.name)
            context.requeue_after(30)

    async def _sync_conversion(
        self,
        name: str,
        location: Location,
        hub: ClusterApplier,
        context: ReconcileContext,
        webhook: Json | None,
        ca_bundle: bytes,
    ) -> None:
        deployment = self.cached_deployment(hub_plan.deployment_name(name), location.namespace)
        serving = deployment is not None and DeploymentProgress.of(deployment).available > 0
        client_config = webhook | {"caBundle": encode(ca_bundle)} if webhook and serving else None
        no_address = "spec.deployOption.hosted.registrationWebhookConfiguration gives no address"
        absent_cause = no_address if location.hosted and not webhook else "No pod of the hub is available"
        state = self._conversions[name]
        await state.sync(hub.client, client_config, absent_cause, await self.api_state(hub))
        if state.retry_at:
            context.requeue_after(state.retry_at - clock.monotonic())
        if state.problem:
            message = f"{state.problem}. OCM's agent needs it"
            context.report(CONVERSION_DEGRADED, True, reasons.CONVERSION_UNAVAILABLE, message)
        else:
            message = "Add-ons are served at v1beta1 too"
            context.report(CONVERSION_DEGRADED, False, reasons.CONVERSION_FUNCTIONAL, message)

    async def report_health(self, owner: ClusterManager, context: ReconcileContext) -> None:
        location = hub_plan.desired_location(owner)
        with suppress(MusterError):
            location = recorded_location(owner) or location
        deployment = None
        if self.finalizer in self.latest(owner).metadata.finalizers:
            deployment = self.cached_deployment(hub_plan.deployment_name(owner.name), location.namespace)
        context.conditions.append(
            conditions.progressing(
                deployment,
                done_reason=reasons.CLUSTER_MANAGER_UP_TO_DATE,
                rolling_reason=reasons.CLUSTER_MANAGER_DEPLOYMENT_ROLLING,
            )
        )
        for type, degraded_reasons in _DEGRADED_CONDITIONS.items():
            context.conditions.append(conditions.degraded(type, deployment, degraded_reasons))
        for role, key in zip(hub_servers.ROLES, (GATEWAY_URL, DASHBOARD_URL), strict=True):
            type = f"{role.title()}Degraded"
            if owner.metadata.annotations.get(key):
                server = self.cached_deployment(f"{owner.name}-{role}", location.namespace)
                context.conditions.append(conditions.degraded(type, server, _SERVER_REASONS))
            elif find(owner.status.conditions if owner.status else (), type):
                context.report(type, False, reasons.SERVER_DISABLED, f"The {role} is turned off")

    async def remove(self, owner: ClusterManager, context: ReconcileContext) -> None:
        context.on_failure(reasons.REMOVAL_FAILED, DELETING)
        location = recorded_location(owner) or hub_plan.desired_location(owner)
        forced = owner.metadata.annotations.get(FORCE_REMOVAL) == "true"
        try:
            async with self.target_cluster(context, location, self._hub_secrets, EXTERNAL_HUB_SECRET) as hub:
                clusters = await removal.stop_joins_if_empty(hub)
                if clusters and not forced:
                    message = (
                        f"The hub is kept while it has clusters: {clusters}. Remove them with `muster unjoin`, "
                        f"or set the annotation {FORCE_REMOVAL} to true to stop it and leave them as they are"
                    )
                    context.block_deletion(reasons.CLUSTERS_REMAIN, message, BLOCKED_DELETION_SECONDS)
                    await self.apply(owner, context)
                    return
                await removal.disable_conversion(hub)
                if not await context.stop_pods(hub_plan.ROLE):
                    return
                if not clusters:
                    await removal.remove_api(hub)
                await removal.remove_runtime(hub)
        except MusterError as error:
            if not location.hosted or isinstance(error, Conflict) or context.failure_type != DELETING:
                raise
            if not forced:
                fix = f"To leave the hub as it is, set the annotation {FORCE_REMOVAL} to true"
                message = f"Cannot check that the hub is empty and clean it up: {error}. {fix}"
                context.block_deletion(reasons.HUB_UNREACHABLE, message, 30)
                return
        if location.hosted:
            if not await context.stop_pods(hub_plan.ROLE):
                return
            await removal.remove_runtime(context.home, EXTERNAL_HUB_SECRET)
        context.removed = True
