"""Plans the migration of a hub.

OCM's admission webhooks are removed before Muster's hub starts, since they deny the taints that it writes. That
happens only after the policies that replace them are seen to be enforced, so the hub is never unprotected.
"""

from contextlib import AsyncExitStack
from functools import partial

from muster import clock
from muster.admin import ocm
from muster.admin.backup.hold import hub_leases
from muster.admin.doctor.common import is_renewed
from muster.admin.migrate import deployments, operator_steps
from muster.admin.migrate.forecast import forecast
from muster.admin.migrate.plan import MigrationPlan, MigrationSettings
from muster.api import builtin, cluster_manager
from muster.api.cluster import CLUSTERS
from muster.api.cluster_manager import ClusterManager
from muster.api.meta import Document
from muster.errors import MusterError
from muster.install import admission, conversion, hub_plan, versions
from muster.install.admission_probe import ProbeResult, probe_policy
from muster.install.hub_setup import check_hub_version, install_hub, require_hub
from muster.install.objects import apply_all
from muster.install.operators import HUB
from muster.kube.client import Client

CONTROLLERS = "registration-controller", "placement-controller", "work-controller", "addon-manager-controller"
WEBHOOKS = "registration-webhook", "work-webhook", "addon-webhook"


async def plan(home: Client, settings: MigrationSettings, stack: AsyncExitStack) -> MigrationPlan:
    """`home` is the cluster with the ClusterManager. In the mode Hosted that is not the hub."""
    migration, hub, name, namespace = MigrationPlan(), home, cluster_manager.NAME, cluster_manager.NAMESPACE
    managers: list[ClusterManager] = list(await operator_steps.list_owners(home, HUB))
    command = "muster hub"
    if len(managers) > 1:
        raise MusterError("there are several ClusterManagers here; only a cluster with one can be migrated")
    for manager in managers:
        desired = hub_plan.plan(manager, operator_steps.plan_settings(settings), {})
        operator_steps.add_findings(migration, HUB, manager, desired.validation)
        name, namespace = manager.name, desired.location.namespace
        hub = await operator_steps.target_cluster(
            home, desired.location, cluster_manager.EXTERNAL_HUB_SECRET, stack
        )
        command = operator_steps.command_line(desired.workload.arguments, "--webhook-", "--kubeconfig")
    if settings.image and not managers:
        migration.blockers.append(
            "there is no ClusterManager for an operator to reconcile; leave out --image"
        )
    await require_hub(hub)
    await check_hub_version(hub)
    if versions.is_newer((await hub.get(builtin.CRDS, CLUSTERS.full_name)).metadata.annotations):
        migration.blockers.append("the hub's CRDs are from a release that is newer than this Muster knows")
    if await deployments.find_components(home, namespace, name, ["grpc-server"]):
        migration.blockers.append(
            "the hub has a gRPC server, and its clusters would be cut off; move them to csr"
        )
    migration.changes = await forecast(hub)
    migration.notes.append(
        "Joining clusters can enter only the set default; `muster init --joinable-sets` adds others"
    )

    ocm_operators = await deployments.find_operators(home, "hub")
    controllers = await deployments.find_components(home, namespace, name, CONTROLLERS)
    webhook_servers = await deployments.find_components(home, namespace, name, WEBHOOKS)
    operator_steps.plan_image_check(migration, home, settings, HUB)
    deployments.plan_scale_down(migration, home, settings, "OCM's operator", ocm_operators)
    deployments.plan_scale_down(migration, home, settings, "OCM's controllers", controllers)
    deployments.plan_wait_for_leases(migration, home, settings, [namespace], controllers)
    migration.add_step("Install Muster's admission policies", partial(_install_policies, hub, settings))
    if hooks := await ocm.ocm_webhooks(hub):
        names = ", ".join(hook.name.partition(".")[0] for _, hook in hooks)
        migration.add_step(
            f"Remove OCM's admission webhooks: {names}", partial(_remove_webhooks, hub, settings)
        )
    migration.add_step("Install Muster's CRDs and RBAC", partial(install_hub, hub))
    if settings.image:
        # The operator takes over the Service and the certificate of OCM's conversion webhook.
        deployments.plan_scale_down(migration, home, settings, "OCM's webhook servers", webhook_servers)
        operator_steps.plan_operator(
            migration, home, settings, HUB, {name: (hub_plan.deployment_name(name), namespace)}
        )
        migration.add_step(
            "Wait until Muster converts add-ons", lambda: settings.wait(partial(_check_conversion, hub, ""))
        )
    else:
        migration.add_step(
            f"Now start `{command}` against {hub.server}",
            lambda: settings.wait(partial(_check_hub_running, hub)),
        )
        wait = partial(settings.wait, partial(_check_conversion, hub, hub_plan.SERVICE))
        migration.add_step("Wait until it has pointed add-on conversion at itself", wait)
        deployments.plan_scale_down(migration, home, settings, "OCM's webhook servers", webhook_servers)
    deployments.plan_final_check(migration, home, settings, [*ocm_operators, *controllers, *webhook_servers])
    return migration


async def _install_policies(hub: Client, settings: MigrationSettings) -> None:
    await apply_all(hub, [manifest for policy in admission.policies() for manifest in policy.manifests()])
    # A mutating webhook answers before any policy, so the clusters' policy cannot be probed yet.
    await settings.wait(partial(_check_policies_enforced, hub, skip=CLUSTERS.full_name))


async def _remove_webhooks(hub: Client, settings: MigrationSettings) -> None:
    async def remove(wanted_kind: object) -> None:
        for kind, hook in await ocm.ocm_webhooks(hub):
            if kind is wanted_kind:
                await hub.delete(kind.seen_as(Document), hook)

    await remove(ocm.MUTATING_WEBHOOKS)
    await settings.wait(partial(_check_policies_enforced, hub))
    await remove(ocm.VALIDATING_WEBHOOKS)


async def _check_policies_enforced(hub: Client, skip: str = "") -> str:
    """Only a denial by the policy itself counts, since OCM's webhooks would deny the same objects."""
    for policy in admission.policies():
        if (
            policy.probe
            and policy.resource.full_name != skip
            and await hub.find(builtin.CRDS, policy.resource.full_name)
            and await probe_policy(hub, policy) is not ProbeResult.DENIED_BY_POLICY
        ):
            return f"the admission policy {policy.name} is not enforced"
    return ""


async def _check_hub_running(hub: Client) -> str:
    return (
        ""
        if any(is_renewed(lease, clock.now()) for lease in await hub_leases(hub))
        else "no `muster hub` is running"
    )


async def _check_conversion(hub: Client, ocm_service: str) -> str:
    fix = "if the hub is not on the API server's machine, give it --webhook-url and --webhook-address"
    for name in conversion.CRD_NAMES:
        crd = await hub.get(conversion.CONVERTED_CRDS, name)
        service = crd.spec.conversion.get("webhook", {}).get("clientConfig", {}).get("service", {})
        if not crd.has_webhook or service.get("name") == ocm_service:
            return f"add-on conversion does not point at Muster; {fix}"
    cause = await conversion.probe_error(hub)
    return f"add-ons are not converted: {cause}" if cause else ""
