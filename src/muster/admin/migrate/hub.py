"""Plans the move of a hub.

OCM's admission webhooks go before Muster's hub starts, since they refuse the taints that it writes. They go only
once the policies that replace them are seen to refuse, so the hub is never unguarded.
"""

from contextlib import AsyncExitStack
from functools import partial

from muster import clock
from muster.admin import ocm
from muster.admin.backup.hold import hub_leases
from muster.admin.doctor.common import is_renewed
from muster.admin.migrate import deployments, operated
from muster.admin.migrate.forecast import forecast
from muster.admin.migrate.move import Move, Terms
from muster.api import builtin, cluster_manager
from muster.api.cluster import CLUSTERS
from muster.api.cluster_manager import ClusterManager
from muster.api.meta import Document
from muster.errors import MusterError
from muster.install import admission, conversion, versions
from muster.install.objects import apply_all
from muster.install.operators import HUB
from muster.install.setup import check_hub_version, install_hub, require_hub
from muster.kube.client import Client
from muster.kube.errors import ApiError
from muster.operator.cluster_manager import plan as operator
from muster.operator.cluster_manager.controller import EXTERNAL_SECRET

CONTROLLERS = "registration-controller", "placement-controller", "work-controller", "addon-manager-controller"
WEBHOOKS = "registration-webhook", "work-webhook", "addon-webhook"


async def plan(home: Client, terms: Terms, stack: AsyncExitStack) -> Move:
    """`home` is where the ClusterManager is, which in the mode Hosted is not the hub."""
    move, hub, name, namespace = Move(), home, cluster_manager.NAME, cluster_manager.NAMESPACE
    managers: list[ClusterManager] = list(await operated.described(home, HUB))
    command = "muster hub"
    if len(managers) > 1:
        raise MusterError("there are several ClusterManagers here; this moves a cluster that has one")
    for manager in managers:
        wanted = operator.plan(manager, operated.settings_for(terms), {})
        operated.judge(move, HUB, manager, wanted.review)
        name, namespace = manager.name, wanted.place.namespace
        hub = await operated.target_of(home, wanted.place, EXTERNAL_SECRET, stack)
        command = operated.command_line(wanted.workload.arguments, "--webhook-", "--kubeconfig")
    if terms.image and not managers:
        move.blockers.append("there is no ClusterManager for an operator to follow; leave out --image")
    await require_hub(hub)
    await check_hub_version(hub)
    if versions.is_newer((await hub.get(builtin.CRDS, CLUSTERS.full_name)).metadata.annotations):
        move.blockers.append("the hub's CRDs are from a release that is newer than this Muster knows")
    if await deployments.components(home, namespace, name, ["grpc-server"]):
        move.blockers.append("the hub has a gRPC server, and its clusters would be cut off; move them to csr")
    move.changes = await forecast(hub)
    move.notes.append(
        "Joining clusters can enter only the set default; `muster init --joinable-sets` adds others"
    )

    theirs = await deployments.operators(home, "hub")
    controllers = await deployments.components(home, namespace, name, CONTROLLERS)
    servers = await deployments.components(home, namespace, name, WEBHOOKS)
    operated.plan_trial(move, home, terms, HUB)
    deployments.plan_stop(move, home, terms, "OCM's operator", theirs)
    deployments.plan_stop(move, home, terms, "OCM's controllers", controllers)
    deployments.plan_silence(move, home, terms, [namespace], controllers)
    move.step("Install Muster's admission policies", partial(_install_policies, hub, terms))
    if hooks := await ocm.ocm_webhooks(hub):
        listed = ", ".join(hook.name.partition(".")[0] for _, hook in hooks)
        move.step(f"Remove OCM's admission webhooks: {listed}", partial(_remove_webhooks, hub, terms))
    move.step("Install Muster's CRDs and RBAC", partial(install_hub, hub))
    if terms.image:
        # The operator takes over the Service and the certificate of OCM's conversion webhook.
        deployments.plan_stop(move, home, terms, "OCM's webhook servers", servers)
        operated.plan_operator(move, home, terms, HUB, {name: (operator.deployment_name(name), namespace)})
        move.step("Wait until Muster converts add-ons", lambda: terms.wait(partial(_unconverted, hub, "")))
    else:
        move.step(f"Now start `{command}` against {hub.server}", lambda: terms.wait(partial(_no_leader, hub)))
        wait = partial(terms.wait, partial(_unconverted, hub, operator.SERVICE))
        move.step("Wait until it has pointed add-on conversion at itself", wait)
        deployments.plan_stop(move, home, terms, "OCM's webhook servers", servers)
    deployments.plan_check(move, home, terms, [*theirs, *controllers, *servers])
    return move


async def _install_policies(hub: Client, terms: Terms) -> None:
    await apply_all(hub, [manifest for policy in admission.policies() for manifest in policy.manifests()])
    # A mutating webhook answers before any policy, so the one for clusters cannot be seen through it.
    await terms.wait(partial(_not_in_force, hub, skip=CLUSTERS.full_name))


async def _remove_webhooks(hub: Client, terms: Terms) -> None:
    async def remove(which: object) -> None:
        for kind, hook in await ocm.ocm_webhooks(hub):
            if kind is which:
                await hub.delete(kind.seen_as(Document), hook)

    await remove(ocm.MUTATING)
    await terms.wait(partial(_not_in_force, hub))
    await remove(ocm.VALIDATING)


async def _not_in_force(hub: Client, skip: str = "") -> str:
    """Only a refusal that names the policy counts: OCM's webhooks would refuse the same objects."""
    for policy in admission.policies():
        if (
            policy.refused
            and policy.resource.full_name != skip
            and await hub.find(builtin.CRDS, policy.resource.full_name)
        ):
            try:
                await hub.create(policy.resource, policy.refused, dryRun="All")
            except ApiError as error:
                if f"ValidatingAdmissionPolicy '{policy.name}'" in str(error):
                    continue
            return f"the admission policy {policy.name} is not in force"
    return ""


async def _no_leader(hub: Client) -> str:
    return (
        ""
        if any(is_renewed(each, clock.now()) for each in await hub_leases(hub))
        else "no `muster hub` is running"
    )


async def _unconverted(hub: Client, ocms_service: str) -> str:
    cure = "if the hub is not on the API server's machine, give it --webhook-url and --webhook-address"
    for name in conversion.CONVERTED:
        crd = await hub.get(conversion.SWITCHES, name)
        service = crd.spec.conversion.get("webhook", {}).get("clientConfig", {}).get("service", {})
        if not crd.has_webhook or service.get("name") == ocms_service:
            return f"add-on conversion does not point at Muster; {cure}"
    cause = await conversion.failure(hub)
    return f"add-ons are not converted: {cause}" if cause else ""
