"""The checks of a hub."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress

from muster import __version__
from muster.admin.backup import hold
from muster.admin.doctor import common, leftovers
from muster.admin.doctor.findings import (
    MAX_LISTED,
    Check,
    CheckContext,
    Finding,
    certificate_findings,
    error,
    name_list,
    warning,
)
from muster.admin.ocm import active_ocm_leases, ocm_webhooks
from muster.api import builtin, cluster_manager
from muster.api import cluster as names
from muster.api.addon import ADDON_LABEL, ADDONS
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE, ManagedCluster
from muster.api.conditions import find, is_true
from muster.api.join_request import JOIN_REQUESTS, JoinRequest
from muster.api.meta import Object, Resource
from muster.api.times import unix_time
from muster.api.work import WORKS
from muster.backups.collect import unfinished_restore
from muster.backups.kinds import hub_definitions, stored_resource
from muster.errors import MusterError
from muster.hub.service import GROUPS, LEASE_PREFIX
from muster.install import admission, cluster_rbac, conversion, crds, process_rbac, versions
from muster.install.hub_setup import check_hub_version
from muster.install.process_rbac import Account
from muster.kube.errors import KubeError, NotFound
from muster.pki.requests import (
    NEVER_SIGNS,
    NOT_APPROVED,
    SIGNING_SECONDS,
    IneligibleRequest,
    Request,
    approval_time,
    is_unsigned,
    requested_user,
)
from muster.pki.users import account_of, cluster_of

ADDON_SECONDS = 60
_INIT = "Run `muster init`, or `muster upgrade` if an operator runs this hub."
_START = "Start `muster hub`, or see why it has stopped."


def checks() -> list[tuple[str, Check]]:
    return [
        ("versions", _check_versions),
        ("processes", _check_leaders),
        ("admission", _check_admission),
        ("RBAC", _check_rbac),
        ("certificates", _check_certificates),
        ("requests", _check_requests),
        ("clusters", _check_availability),
        ("clock", _check_clocks),
        ("finalizers", _check_finalizers),
        ("works", leftovers.check_works),
        ("kept objects", leftovers.check_kept),
    ]


async def _check_versions(context: CheckContext) -> AsyncIterator[Finding]:
    try:
        await check_hub_version(context.client)
    except KubeError:
        raise
    except MusterError as problem:
        yield error(str(problem), "Upgrade Kubernetes.")
    async for finding in common.crd_findings(context.client, crds.HUB, _INIT):
        yield finding
    annotations = (await context.client.get(builtin.CRDS, CLUSTERS.full_name)).metadata.annotations
    if not versions.VERSION_ANNOTATIONS.items() <= annotations.items() and not versions.is_newer(annotations):
        yield warning(
            f"the CRDs were not installed by Muster {__version__}", f"{_INIT} For OCM's, `muster migrate`."
        )


async def _check_leaders(context: CheckContext) -> AsyncIterator[Finding]:
    if await unfinished_restore(context.client):
        yield error(
            "a restore has not finished, and keeps the hub paused",
            f"Run `muster restore` again. To abandon it, delete the Leases {LEASE_PREFIX}* in {HUB_NAMESPACE}.",
        )
        return
    held = {
        lease.name for lease in await hold.hub_leases(context.client) if common.is_renewed(lease, context.now)
    }
    idle = [group for group in GROUPS if group != "profiles" and LEASE_PREFIX + group not in held]
    ocm_locks = await active_ocm_leases(context.client, cluster_manager.NAMESPACE, context.now)
    if ocm_locks and held:
        yield error(
            f"OCM's controllers run beside Muster's: {name_list(ocm_locks)}", "Finish `muster migrate hub`."
        )
    elif not held and not ocm_locks:
        yield error(
            "no hub process holds a lease",
            f"{_START} One that runs with --no-leader-election cannot be detected.",
        )
    elif held and idle:
        yield warning(
            f"no hub process runs these controllers: {name_list(idle)}", "Add them to --controllers."
        )


async def _check_admission(context: CheckContext) -> AsyncIterator[Finding]:
    client = context.client
    present = [
        {obj.name for obj in await client.list(kind)}
        for kind in (builtin.ADMISSION_POLICIES, builtin.ADMISSION_POLICY_BINDINGS)
    ]
    if missing := {policy.name for policy in admission.policies()} - (present[0] & present[1]):
        yield error(f"admission policies are missing or unbound: {name_list(missing)}", _INIT)
    if hooks := [hook.name for _, hook in await ocm_webhooks(client)]:
        yield warning(
            f"OCM's webhooks refuse writes whenever its pods are down: {name_list(hooks)}",
            "If Muster runs this hub, finish `muster migrate hub`.",
        )
    crd = await client.find(conversion.CONVERTED_CRDS, conversion.CRD_NAMES[0])
    if crd and crd.served and crd.has_webhook and (cause := await conversion.probe_error(client)):
        yield error(
            f"add-ons cannot be converted, which stalls garbage collection: {cause}",
            f"{_START} To do without v1beta1 meanwhile, run `muster init`.",
        )
    elif crd and not crd.served:
        yield warning(
            "add-ons are not served at v1beta1, which OCM's agent needs",
            "If you use that agent, run `muster hub` with --webhook-url or --webhook-service.",
        )


async def _check_rbac(context: CheckContext) -> AsyncIterator[Finding]:
    client = context.client
    bootstrap_account = Account(names.BOOTSTRAP_ACCOUNT, HUB_NAMESPACE)
    if await client.find(builtin.SERVICE_ACCOUNTS, *bootstrap_account) is None:
        yield error("the bootstrap account is missing, so no token can be made", _INIT)
    elif denied := await common.missing_permissions(
        client, bootstrap_account, [cluster_rbac.bootstrap_role([])]
    ):
        yield error(f"a joining cluster may not {name_list(denied)}", _INIT)
    for namespace in HUB_NAMESPACE, cluster_manager.NAMESPACE:
        for live in await client.list(builtin.SERVICE_ACCOUNTS, namespace):
            account = process_rbac.hub_account(manager := live.name.removesuffix("-hub-sa"), namespace)
            if account.name == live.name and (
                denied := await common.missing_permissions(
                    client, account, process_rbac.hub_access(manager, account)
                )
            ):
                yield error(f"the hub's account {live.key} may not {name_list(denied)}", _INIT)
    kinds = builtin.CLUSTER_ROLES, builtin.CLUSTER_ROLE_BINDINGS, builtin.ROLE_BINDINGS
    present = {
        (kind.kind, obj.name)
        for kind in kinds
        for obj in await client.list(kind.seen_as(Object), labels=names.CLUSTER_LABEL)
    }

    def has_access(cluster: ManagedCluster) -> bool:
        name = cluster.name
        if account_of(cluster.agent_user):
            own = [cluster_rbac.mirror_binding(name, {})]
        else:
            own = [cluster_rbac.cluster_role(name, {}), cluster_rbac.cluster_role_binding(name, {})]
        return all(
            (body["kind"], body["metadata"]["name"]) in present
            for body in [*own, *cluster_rbac.role_bindings(name, {}), *cluster_rbac.shared_roles()]
        )

    accepted = await _accepted_clusters(context)
    if any(account_of(cluster.agent_user) for cluster in accepted):
        shared = cluster_rbac.token_access()
        if denied := await common.missing_permissions(
            client, Account("any", names.ACCOUNTS_NAMESPACE), shared
        ):
            yield error(f"an agent with the token driver may not {name_list(denied)}", _INIT)
    if lacking := [cluster.name for cluster in accepted if not has_access(cluster)]:
        yield error(
            f"accepted clusters lack their roles or bindings: {name_list(lacking)}",
            "A running hub restores them; `muster describe cluster NAME` shows why it cannot.",
        )


async def _check_certificates(context: CheckContext) -> AsyncIterator[Finding]:
    for namespace in HUB_NAMESPACE, cluster_manager.NAMESPACE:
        for secret in await context.client.list(builtin.SECRETS, namespace):
            pem = secret.data.get("tls.crt") or (
                secret.data.get("ca.crt") if "ca.key" in secret.data else None
            )
            fix = "Check that the operator runs. If the Secret is your own, renew it."
            for finding in (
                certificate_findings(f"the Secret {secret.key}", pem, context.now, fix) if pem else ()
            ):
                yield finding
    for cluster in _with_condition(await _accepted_clusters(context), names.CERTIFICATE_ROTATED, "False")[
        :MAX_LISTED
    ]:
        cause = find(cluster.status.conditions, names.CERTIFICATE_ROTATED)
        yield warning(
            f"{cluster.name} cannot renew its credential: {cause and cause.message}",
            "Check that the hub runs, and that its controller manager signs certificates.",
        )


async def _check_requests(context: CheckContext) -> AsyncIterator[Finding]:
    clusters, addons, unsigned, unsigned_addons = defaultdict[str, list[Request]](list), [], [], []
    approved_users = {cluster.agent_user for cluster in await _accepted_clusters(context)}
    with suppress(NotFound):  # The check of versions reports that.
        for join in await context.client.list(JOIN_REQUESTS):
            if join.pending:
                clusters[join.spec.cluster_name].append(join)
    for request in await context.client.list(builtin.SIGNING_REQUESTS, labels=names.CLUSTER_LABEL):
        meta = request.metadata
        overdue = context.now - unix_time(meta.creation_timestamp or "") > ADDON_SECONDS
        if request.pending and ADDON_LABEL not in meta.labels:
            clusters[meta.labels[names.CLUSTER_LABEL]].append(request)
        elif request.pending and overdue:
            addons.append(request.name)
        elif is_unsigned(request) and ADDON_LABEL in meta.labels:
            unsigned_addons += [request.name] if overdue else []
        elif is_unsigned(request) and context.now - unix_time(approval_time(request)) >= SIGNING_SECONDS:
            with suppress(IneligibleRequest):
                # A cluster that has changed to the token driver has no use for it.
                user = requested_user(request)
                if not any(
                    account_of(other) and cluster_of(other) == cluster_of(user) for other in approved_users
                ):
                    unsigned.append(request.name)
    for name, requests in sorted(clusters.items())[:MAX_LISTED]:
        cause = next(
            filter(None, (request.metadata.annotations.get(NOT_APPROVED) for request in requests)), ""
        )
        wanted = "token" if isinstance(requests[0], JoinRequest) else "certificate"
        yield warning(
            f"{name} waits for a {wanted}: {name_list(request.name for request in requests)}"
            + (f" ({cause})" if cause else ""),
            f"If it is yours, run `muster accept {name}`; if not, delete its requests.",
        )
    if rest := sorted(clusters)[MAX_LISTED:]:
        yield warning(
            f"more clusters wait for a certificate: {name_list(rest)}", "Run `muster accept` for yours."
        )
    if addons:
        yield warning(
            f"add-ons wait for certificates: {name_list(addons)}", "`muster addon status NAME` says why."
        )
    if unsigned:
        yield error(
            f"approved requests are not signed: {name_list(unsigned)}",
            f"{NEVER_SIGNS}. Otherwise run kube-controller-manager with --cluster-signing-cert-file.",
        )
    if unsigned_addons:
        yield error(
            f"approved requests of add-ons are not signed: {name_list(unsigned_addons)}",
            "Run the add-on's own signer, or give agents --addon-driver token.",
        )


async def _accepted_clusters(context: CheckContext) -> list[ManagedCluster]:
    return [
        cluster
        for cluster in await context.client.list(CLUSTERS)
        if cluster.spec.hub_accepts_client and not cluster.deleting
    ]


def _with_condition(clusters: list[ManagedCluster], type: str, status: str) -> list[ManagedCluster]:
    return [
        cluster
        for cluster in clusters
        if (found := find(cluster.status.conditions, type)) and found.status == status
    ]


async def _check_availability(context: CheckContext) -> AsyncIterator[Finding]:
    clusters = await _accepted_clusters(context)
    down = {cluster.name for cluster in _with_condition(clusters, names.AVAILABLE, "False")}
    if down:
        yield error(
            f"the API servers of these clusters are unavailable: {name_list(down)}",
            "See `muster describe cluster NAME`.",
        )
    if (
        unreported := {
            cluster.name for cluster in clusters if not is_true(cluster.status.conditions, names.AVAILABLE)
        }
        - down
    ):
        yield error(
            f"no agent reports for these clusters: {name_list(unreported)}",
            "Run `muster doctor` against each. If one is gone for good, `muster unjoin NAME --force`.",
        )


async def _check_clocks(context: CheckContext) -> AsyncIterator[Finding]:
    if skewed := [
        cluster.name
        for cluster in _with_condition(await _accepted_clusters(context), names.CLOCK_SYNCED, "False")
    ]:
        yield warning(
            f"the clocks of these clusters are far from the hub's: {name_list(skewed)}", "Run NTP on them."
        )


async def _check_finalizers(context: CheckContext) -> AsyncIterator[Finding]:
    client = context.client
    kinds = [stored_resource(crd.json()).seen_as(Object) for crd in await hub_definitions(client)]
    for kind in [*kinds, builtin.NAMESPACES]:
        labels = names.CLUSTER_LABEL if kind is builtin.NAMESPACES else ""
        found = [obj for obj in await client.list(kind, labels=labels) if context.is_stuck(obj)]
        for obj in found[:MAX_LISTED]:
            yield common.stuck_deletion(kind.kind, obj, _stuck_deletion_fix(kind, obj))
        if rest := found[MAX_LISTED:]:
            yield error(
                f"more {kind.plural} are stuck deleting: {name_list(obj.key for obj in rest)}",
                "See the findings above.",
            )


def _stuck_deletion_fix(kind: Resource[Object], obj: Object) -> str:
    name, namespace = obj.name, obj.metadata.namespace
    if kind.full_name == CLUSTERS.full_name:
        return f"Bring its agent back, or if that is gone for good, run `muster unjoin {name} --force`."
    if kind.full_name == WORKS.full_name:
        return (
            f"`muster describe work {name} -n {namespace}` names what it waits for. "
            f"If the agent is gone for good, run `muster unjoin {namespace} --force`."
        )
    if kind.full_name == ADDONS.full_name:
        return (
            f"`muster addon status {name}` shows its hooks; `muster addon disable --skip-hooks` skips them."
        )
    where = f" -n {namespace}" if namespace else ""
    return (
        f"Check that the hub runs; `kubectl describe {kind.full_name} {name}{where}` says what it waits for."
    )
