"""Maintains the agent of each Klusterlet: the managed cluster's CRDs and RBAC, then its Deployment."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from msgspec.structs import replace

from muster import clock
from muster.api import builtin
from muster.api import klusterlet as api
from muster.api.builtin import SECRETS, Secret
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Object, Resource
from muster.api.operator import APPLIED, GROUP, REMOVING
from muster.api.times import timestamp, unix_time
from muster.errors import MusterError
from muster.install import crds, roles
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import AGENT
from muster.install.progress import Progress
from muster.install.setup import install_crds
from muster.kube.errors import Conflict
from muster.operator import hosting, pods
from muster.operator.installer import Installer, Pass, applied_message
from muster.operator.klusterlet import addon_namespaces, connection, plan, removal
from muster.operator.klusterlet.plan import Plan
from muster.operator.place import ADDON_NAMESPACE, Installed, installed
from muster.operator.settings import OperatorSettings
from muster.operator.site import NAMESPACES, Site
from muster.runtime import logs
from muster.runtime.backoff import backoff
from muster.runtime.manager import Manager

READY = "ReadyToApply"
HOSTED_FINALIZER = f"{GROUP}/klusterlet-hosted-cleanup"
UNREACHABLE_SINCE = f"{GROUP}/managed-resources-eviction-timestamp"
UNREACHABLE_SECONDS = 300
PROBE_SECONDS = 120
HELD_SECONDS = 5
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", Object, False)


class Klusterlets(Installer[Klusterlet]):
    name = "klusterlets"
    side = AGENT

    def __init__(self, manager: Manager, settings: OperatorSettings) -> None:
        super().__init__(manager, settings, crds.CLUSTER)
        self._external = self.secrets_named(api.MANAGED_SECRET)
        self._identities = self.secrets_named(api.IDENTITY_SECRET)
        self._bootstraps = self.secrets_named(api.BOOTSTRAP_SECRET)
        # Of two that ask for one namespace, one must see that the other has it.
        self._claiming = asyncio.Lock()
        if settings.addon_namespace:
            self.guard(builtin.NAMESPACES, [ADDON_NAMESPACE])

    def namespaces_of(self, obj: Klusterlet) -> Collection[str]:
        return plan.place_of(obj).namespace, self._place(obj).namespace

    def _place(self, obj: Klusterlet) -> Installed:
        with suppress(MusterError):
            return installed(obj) or plan.place_of(obj)
        return plan.place_of(obj)

    def _plan(self, obj: Klusterlet) -> Plan:
        found = (
            self._identities.get(api.IDENTITY_SECRET, namespace) for namespace in self.namespaces_of(obj)
        )
        return plan.plan(obj, self.settings, next(filter(None, found), None), self._place(obj))

    async def maintain(self, obj: Klusterlet, run: Pass) -> None:
        wanted = self._plan(obj)
        place, review = wanted.place, wanted.review
        priority = wanted.workload.pod["priorityClassName"]
        if priority and review.passed and not await run.home.client.find(PRIORITY_CLASSES, priority):
            review.invalid.append(f"spec.priorityClassName: there is no PriorityClass {priority}")
            run.again(30)
        async with self._claiming:
            await self.check_place(
                obj, run, review, place, "metadata.name" if place.hosted else "spec.namespace"
            )
            run.conditions += review.conditions()
            if not review.passed:
                return
            await self.claim(obj, place)
        if place.hosted:
            run.stage("KlusterletPrepareFailed", READY)
        async with self.target(run, place, self._external, api.MANAGED_SECRET) as managed:
            if place.hosted:
                run.report(
                    READY, True, "KlusterletPrepared", f"The managed cluster is {managed.client.server}"
                )
                await self.claim(obj, place, HOSTED_FINALIZER)
            newer = await self._install_api(managed, run)
            await self._install_runtime(wanted, managed, run)
        # clusteradm looks OCM's Deployments up in this list. The operator does watch that they stay stopped.
        for name in plan.OCM_DEPLOYMENTS:
            run.home.ledger.note(DEPLOYMENTS, f"{obj.name}-{name}", place.namespace)
        run.report(APPLIED, True, "KlusterletApplied", applied_message("agent", newer))
        run.complete = True

    async def _install_api(self, managed: Site, run: Pass) -> list[str]:
        run.stage("CRDApplyFailed")
        memory, state = managed.ledger.memory, await self.guarded_state(managed)
        if memory.get("api") != state:
            memory["newer"] = await install_crds(managed.client, crds.CLUSTER)
            if self.settings.addon_namespace:
                marks = {
                    "labels": {addon_namespaces.LABEL: "true"},
                    "annotations": {removal.MADE_FOR_ADDONS: "true"},
                }
                with suppress(Conflict):
                    await managed.client.create(NAMESPACES, NAMESPACES.body(ADDON_NAMESPACE, "", marks))
            memory["api"] = state
        self.note_guarded(managed)
        return list(memory["newer"])

    async def _install_runtime(self, wanted: Plan, managed: Site, run: Pass) -> None:
        home, place = run.home, wanted.place
        marks = {"labels": {removal.KLUSTERLET_LABEL: wanted.name}}
        run.stage("ManagedClusterResourceApplyFailed")
        await managed.ensure_all(
            [NAMESPACES.body(wanted.managed_namespace, "", marks), *wanted.managed_access()]
        )
        run.stage("ManagementClusterResourceApplyFailed")
        access = roles.agent_state_access(wanted.name, wanted.account)
        await home.ensure_all(
            [NAMESPACES.body(place.namespace, "", marks), wanted.account.manifest(), *access]
        )
        if place.hosted:
            account = wanted.managed_account
            run.again(
                await hosting.provide_credential(home, managed, account, plan.CREDENTIAL, place.namespace)
            )
        run.stage("KlusterletApplyFailed")
        former = await managed.unwanted(NAMESPACES)
        if former and not place.hosted:
            await self._carry_over(former, wanted)
        pull_secrets = await self.copy_pull_secret(home, place.namespace)
        server = hosting.server_digest(managed) if place.hosted else ""
        body = wanted.deployment(self.replicas(place.hosted), home.ledger.all_labels, pull_secrets, server)
        live = await home.ensure(body)
        for site in dict.fromkeys([home, managed]):
            await site.prune()
        if former and Progress.of(live).done:
            await removal.clear_namespaces(
                managed, place.agent, await removal.records_on(managed), wanted.bootstrap_secrets
            )

    async def _carry_over(self, former: Collection[Object], wanted: Plan) -> None:
        """Lets the agent move to another namespace without joining again."""
        client = self.manager.client
        for namespace in former:
            for secret in await client.list(SECRETS, namespace.name):
                if secret.name in wanted.bootstrap_secrets or secret.name.startswith(removal.STATE_PREFIX):
                    with suppress(Conflict):
                        await client.create(
                            SECRETS, SECRETS.body(secret.name, wanted.place.namespace, data=secret.data)
                        )

    async def observe(self, obj: Klusterlet, run: Pass) -> None:
        place = self._place(self.current(obj))
        mine = self.finalizer in self.current(obj).metadata.finalizers
        live = self.deployment(plan.deployment_name(obj.name), place.namespace) if mine else None
        running = live is not None and Progress.of(live).available > 0
        reason = "KlusterletAvailable" if running else "NoAvailablePods" if live else "GetDeploymentFailed"
        run.report("Available", running, reason, pods.described(live))
        run.conditions.append(pods.progressing(AGENT.resource.kind, live))
        for part in ("Registration", "Work"):
            reasons = "DeploymentsFunctional", "GetDeploymentFailed", "UnavailablePods"
            run.conditions.append(pods.degraded(f"{part}DesiredDegraded", live, *reasons))
        if mine and not obj.deleting:
            await self._probe_hub(self._plan(obj), place.namespace, run)

    async def _probe_hub(self, wanted: Plan, namespace: str, run: Pass) -> None:
        """Only when it is due, or a credential has changed."""
        identity, memory = self._identities.get(api.IDENTITY_SECRET, namespace), run.home.ledger.memory
        inputs = (
            identity,
            self._bootstraps.get(api.BOOTSTRAP_SECRET, namespace),
            wanted.bootstrap_secrets,
            wanted.alias,
        )
        seen, due, failures, verdict = memory.get("probe", (None, 0, 0, None))
        if seen != inputs or clock.monotonic() >= due:
            bootstraps: dict[str, Secret | None] = {
                name: await self.manager.client.find(SECRETS, name, namespace)
                for name in wanted.bootstrap_secrets
            }
            stored = identity.data.get("cluster-name", b"").decode(errors="replace") if identity else ""
            verdict = await connection.judge(
                identity, bootstraps, stored or wanted.cluster_name, wanted.alias
            )
            failures = (failures if seen == inputs else 0) + 1 if verdict.status == "True" else 0
            due = clock.monotonic() + (backoff(failures, 1, 30) if failures else PROBE_SECONDS)
            memory["probe"] = inputs, due, failures, verdict
        run.conditions.append(verdict)
        run.again(due - clock.monotonic())

    async def remove(self, obj: Klusterlet, run: Pass) -> None:
        run.stage("RemovalFailed", REMOVING)
        place = installed(obj) or plan.place_of(obj)
        given = self._plan(obj).bootstrap_secrets
        if not place.hosted or HOSTED_FINALIZER in obj.metadata.finalizers:
            try:
                async with self.target(run, place, self._external, api.MANAGED_SECRET) as managed:
                    await self._note_unreachable(obj, None)
                    if not await self._clear_managed(obj, place, managed, run, given):
                        return
            except MusterError as error:
                if not place.hosted or isinstance(error, Conflict) or run.failure[0] != REMOVING:
                    raise
                if not await self._give_up_on(obj, error, run):
                    return
            await self.objects.remove_finalizers(self.current(obj), HOSTED_FINALIZER)
        if place.hosted:
            if not await run.stop(plan.ROLE):
                return
            await run.home.prune(fresh=True)
            await removal.clear_namespaces(run.home, place.agent, [], given)
        run.removed = True

    async def _clear_managed(
        self, obj: Klusterlet, place: Installed, managed: Site, run: Pass, given: Collection[str]
    ) -> bool:
        agent_ids = {place.agent, obj.metadata.uid} - {""}
        works = removal.work_names(await removal.records_on(managed), agent_ids)
        if works and obj.metadata.annotations.get(api.ON_REMOVAL, "Keep") != "Keep":
            cure = f"Run `muster unjoin` on the hub, or set the annotation {api.ON_REMOVAL} to Keep"
            run.wait("WorksRemain", f"The agent stays while it has works: {works}. {cure}", HELD_SECONDS)
            await self.maintain(obj, run)
            return False
        if not await run.stop(plan.ROLE):
            return False
        # A process can outlive its pod, and would put the finalizers back for as long as it has its rights.
        await managed.prune(fresh=True)
        records = await removal.records_on(managed)
        await removal.release(managed, records, agent_ids)
        if works := removal.work_names(records, agent_ids):
            note = f"The agent is gone, and the objects of these works stay: {works}"
            logs.warning("objects stay without an agent", klusterlet=obj.name, works=works)
            here = replace(obj, metadata=replace(obj.metadata, namespace=self.settings.namespace))
            self.manager.events.record(self.name, AGENT.resource, here, "WorkloadsKept", note, warning=True)
        await removal.unstamp_crds(managed)
        await removal.clear_namespaces(managed, place.agent, records, given)
        await removal.clear_addon_namespace(managed, records)
        return True

    async def _give_up_on(self, obj: Klusterlet, error: MusterError, run: Pass) -> bool:
        """Whether the managed cluster has been out of reach for so long that it is left as it is."""
        if obj.metadata.annotations.get(api.ON_REMOVAL, "Keep") != "Keep":
            run.wait(
                "ManagedClusterUnreachable", f"{error}. The annotation {api.ON_REMOVAL} holds the agent", 30
            )
            return False
        try:
            since = unix_time(self.current(obj).metadata.annotations.get(UNREACHABLE_SINCE, ""))
        except ValueError:
            await self._note_unreachable(obj, timestamp(since := clock.now()))
        if (left := since + UNREACHABLE_SECONDS - clock.now()) > 0:
            message = (
                f"{error}. At {timestamp(since + UNREACHABLE_SECONDS)} the managed cluster is left as it is"
            )
            run.wait("ManagedClusterUnreachable", message, min(left, 10))
        return left <= 0

    async def _note_unreachable(self, obj: Klusterlet, since: str | None) -> None:
        if (now := self.current(obj)).metadata.annotations.get(UNREACHABLE_SINCE) != since:
            await self.objects.update(now, {"metadata": {"annotations": {UNREACHABLE_SINCE: since}}})
