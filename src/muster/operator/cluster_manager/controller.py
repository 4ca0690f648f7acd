"""Maintains the hub of each ClusterManager: its API, access, certificates and Deployment, in that order."""

from collections.abc import Collection
from contextlib import suppress

from muster import clock
from muster.api import builtin
from muster.api.cluster import BOOTSTRAP_ACCOUNT
from muster.api.cluster_manager import FORCE_REMOVAL, NAMESPACE, ClusterManager
from muster.api.meta import Json
from muster.api.operator import APPLIED, REMOVING
from muster.errors import MusterError
from muster.install import access, admission, crds, setup
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import HUB
from muster.install.progress import Progress
from muster.kube.errors import Conflict
from muster.kube.kubeconfig import encode
from muster.operator import hosting, pods
from muster.operator.cluster_manager import certificates, plan, removal
from muster.operator.cluster_manager.plan import Plan
from muster.operator.cluster_manager.webhook import Conversion, present_webhook
from muster.operator.installer import Installer, Pass, applied_message
from muster.operator.place import Installed, installed
from muster.operator.settings import OperatorSettings
from muster.operator.site import Site
from muster.runtime import logs
from muster.runtime.manager import Manager

EXTERNAL_SECRET = "external-hub-kubeconfig"
CONVERSION = "AddOnConversionDegraded"
HELD_SECONDS = 5


class ClusterManagers(Installer[ClusterManager]):
    name = "cluster-managers"
    side = HUB
    workers = 1  # So that of two that ask for the same hub, one sees that the other has it.

    def __init__(self, manager: Manager, settings: OperatorSettings) -> None:
        super().__init__(manager, settings, crds.HUB)
        self._external = self.secrets_named(EXTERNAL_SECRET)
        policies = [each.name for each in admission.policies()]
        self.guard(builtin.POLICIES, policies)
        self.guard(builtin.POLICY_BINDINGS, policies)
        self.guard(builtin.NAMESPACES, setup.HUB_NAMESPACES)
        self.guard(builtin.SERVICE_ACCOUNTS, [BOOTSTRAP_ACCOUNT])
        self.guard(builtin.CLUSTER_ROLES, [access.BOOTSTRAP_ROLE])
        self.guard(builtin.CLUSTER_ROLE_BINDINGS, [access.BOOTSTRAP_ROLE])

    def namespaces_of(self, obj: ClusterManager) -> Collection[str]:
        return obj.name, NAMESPACE

    async def maintain(self, obj: ClusterManager, run: Pass) -> None:
        wanted = plan.plan(obj, self.settings, run.home.ledger.labels)
        await self.check_place(obj, run, wanted.review, wanted.place, "spec.deployOption.mode")
        run.conditions += wanted.review.conditions()
        if not wanted.review.passed:
            if before := installed(obj):
                await self._keep_alive(obj, before, run)
            return
        run.stage("ServiceAccountSyncFailed")
        async with self.target(run, wanted.place, self._external, EXTERNAL_SECRET) as hub:
            await self.claim(obj, wanted.place)
            newer = await self._install_api(wanted, hub, run)
            bundle = await self._install_runtime(wanted, hub, run)
            run.stage("WebhookApplyFailed")
            await self._steer_conversion(obj.name, wanted.place, hub, run, wanted.webhook(), bundle)
            await run.home.prune()
            if hub is not run.home:
                await hub.prune()
        # clusteradm looks OCM's Deployments up in this list. The operator does watch that they stay stopped.
        for name in plan.OCM_DEPLOYMENTS:
            run.home.ledger.note(DEPLOYMENTS, f"{obj.name}-{name}", wanted.place.namespace)
        run.report(APPLIED, True, "ClusterManagerApplied", applied_message("hub", newer))
        run.complete = True

    async def _install_api(self, wanted: Plan, hub: Site, run: Pass) -> list[str]:
        """Admission is in force before the hub starts, whatever becomes of its pods."""
        memory = hub.ledger.memory
        state = await self.guarded_state(hub), wanted.joinable_sets
        if memory.get("api") != state:
            run.stage("CRDApplyFailed")
            memory["newer"] = await setup.install_hub_api(hub.client)
            run.stage("HubResourceApplyFailed")
            await setup.install_hub_access(hub.client, wanted.joinable_sets)
            memory["api"] = state
        self.note_guarded(hub)
        return list(memory["newer"])

    async def _install_runtime(self, wanted: Plan, hub: Site, run: Pass) -> bytes:
        """Returns the CA bundle."""
        home, namespace, hosted = run.home, wanted.place.namespace, wanted.place.hosted
        run.stage("HubResourceApplyFailed")
        for site in dict.fromkeys([home, hub]):
            await site.ensure_all([builtin.NAMESPACES.body(namespace), wanted.account.manifest()])
        await hub.ensure_all(wanted.access())
        await home.ensure(wanted.service())
        if hosted:
            run.stage("ServiceAccountSyncFailed")
            name = plan.credential_name(wanted.name)
            run.again(await hosting.provide_credential(home, hub, wanted.account, name, namespace))
        run.stage("RuntimeResourceApplyFailed")
        bundle = await self._renew(run, namespace, wanted.hosts)
        pull_secrets = await self.copy_pull_secret(home, namespace)
        labels, server = home.ledger.all_labels, hosting.server_digest(hub) if hosted else ""
        await home.ensure(wanted.deployment(self.replicas(hosted), labels, pull_secrets, server))
        return bundle

    async def _renew(self, run: Pass, namespace: str, hosts: list[str] | None) -> bytes:
        current = await certificates.keep_current(run.home, namespace, hosts)
        if current:
            run.again(current.due - clock.now())
        return current.bundle if current else b""

    async def _keep_alive(self, obj: ClusterManager, place: Installed, run: Pass) -> None:
        """A mistake in the spec must not let what is running expire."""
        try:
            bundle = await self._renew(run, place.namespace, None)
            async with self.target(run, place, self._external, EXTERNAL_SECRET) as hub:
                await self._steer_conversion(
                    obj.name, place, hub, run, await present_webhook(hub.client), bundle
                )
        except MusterError as error:  # The status has to go on naming the mistake.
            logs.failure("cannot renew the webhook's certificates", error, manager=obj.name)
            run.again(30)

    async def _steer_conversion(
        self, name: str, place: Installed, hub: Site, run: Pass, webhook: Json | None, bundle: bytes
    ) -> None:
        live = self.deployment(plan.deployment_name(name), place.namespace)
        serving = live is not None and Progress.of(live).available > 0
        target = webhook | {"caBundle": encode(bundle)} if webhook and serving else None
        lacking = "spec.deployOption.hosted.registrationWebhookConfiguration gives no address"
        why_not = lacking if place.hosted and not webhook else "No pod of the hub is available"
        state: Conversion = hub.ledger.memory.setdefault("conversion", Conversion())
        await state.steer(hub.client, target, why_not, await self.guarded_state(hub))
        if state.retry_at:
            run.again(state.retry_at - clock.monotonic())
        if state.problem:
            run.report(CONVERSION, True, "ConversionUnavailable", f"{state.problem}. OCM's agent needs it")
        else:
            run.report(CONVERSION, False, "ConversionFunctional", "Add-ons are served at v1beta1 too")

    async def observe(self, obj: ClusterManager, run: Pass) -> None:
        place = plan.place_of(obj)
        with suppress(MusterError):
            place = installed(obj) or place
        mine = self.finalizer in self.current(obj).metadata.finalizers
        live = self.deployment(plan.deployment_name(obj.name), place.namespace) if mine else None
        run.conditions.append(pods.progressing(HUB.resource.kind, live))
        for part in ("Registration", "Placement", "Work", "AddOn"):
            reasons = f"{part}Functional", f"Get{part}DeploymentFailed", f"Unavailable{part}Pod"
            run.conditions.append(pods.degraded(f"Hub{part}Degraded", live, *reasons))

    async def remove(self, obj: ClusterManager, run: Pass) -> None:
        run.stage("RemovalFailed", REMOVING)
        place = installed(obj) or plan.place_of(obj)
        forced = obj.metadata.annotations.get(FORCE_REMOVAL) == "true"
        try:
            async with self.target(run, place, self._external, EXTERNAL_SECRET) as hub:
                clusters = await removal.close_if_empty(hub)
                if clusters and not forced:
                    message = (
                        f"The hub stays while it has clusters: {clusters}. Remove them with `muster unjoin`, "
                        f"or set the annotation {FORCE_REMOVAL} to true to stop it and leave them as they are"
                    )
                    run.wait("ClustersRemain", message, HELD_SECONDS)
                    await self.maintain(obj, run)
                    return
                await removal.withdraw_conversion(hub)
                if not await run.stop(plan.ROLE):
                    return
                if not clusters:
                    await removal.remove_api(hub)
                await removal.remove_runtime(hub)
        except MusterError as error:
            if not place.hosted or isinstance(error, Conflict) or run.failure[0] != REMOVING:
                raise
            if not forced:
                cure = f"To leave the hub as it is, set the annotation {FORCE_REMOVAL} to true"
                run.wait(
                    "HubUnreachable", f"Cannot tell that the hub is empty, and clear it: {error}. {cure}", 30
                )
                return
        if place.hosted:
            if not await run.stop(plan.ROLE):
                return
            await removal.remove_runtime(run.home, EXTERNAL_SECRET)
        run.removed = True
