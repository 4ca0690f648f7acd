"""The checks of a hub."""

from collections import defaultdict
from collections.abc import AsyncIterator

from muster import __version__
from muster.admin.backup import hold
from muster.admin.doctor import common
from muster.admin.doctor.findings import MAX_NAMED, Check, Finding, Patient, error, expiry, some, warning
from muster.admin.kinds import hub_definitions, stored_resource
from muster.admin.ocm import live_locks, ocm_webhooks
from muster.api import builtin, cluster_manager
from muster.api import cluster as names
from muster.api.addon import ADDON_LABEL, ADDONS
from muster.api.cluster import CLUSTERS, HUB_NAMESPACE, ManagedCluster
from muster.api.conditions import find, is_true
from muster.api.meta import Object, Resource
from muster.api.times import unix_time
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.hub.service import GROUPS
from muster.install import access, admission, conversion, crds, roles, versions
from muster.install.roles import Account
from muster.install.setup import check_hub_version
from muster.kube.errors import KubeError
from muster.pki.requests import NOT_APPROVED

SIGNING_SECONDS = 60
_INIT = "Run `muster init`, or `muster upgrade` if an operator runs this hub."
_START = "Start `muster hub`, or see why it has stopped."


def checks() -> list[tuple[str, Check]]:
    return [
        ("versions", _versions),
        ("processes", _leaders),
        ("admission", _admission),
        ("RBAC", _rbac),
        ("certificates", _certificates),
        ("requests", _requests),
        ("clusters", _clusters),
        ("clock", _clocks),
        ("finalizers", _finalizers),
    ]


async def _versions(patient: Patient) -> AsyncIterator[Finding]:
    try:
        await check_hub_version(patient.client)
    except KubeError:
        raise
    except MusterError as problem:
        yield error(str(problem), "Upgrade Kubernetes.")
    async for finding in common.definitions(patient.client, crds.HUB, _INIT):
        yield finding
    notes = (await patient.client.get(builtin.CRDS, CLUSTERS.full_name)).metadata.annotations
    if not versions.OURS.items() <= notes.items() and not versions.is_newer(notes):
        yield warning(
            f"the CRDs were not installed by Muster {__version__}", f"{_INIT} For OCM's, `muster migrate`."
        )


async def _leaders(patient: Patient) -> AsyncIterator[Finding]:
    if await hold.unfinished(patient.client):
        yield error(
            "a restore has not finished, and keeps the hub paused",
            f"Run `muster restore` again. To give it up, delete the Leases {hold.LEASE_PREFIX}* in {HUB_NAMESPACE}.",
        )
        return
    held = {x.name for x in await hold.hub_leases(patient.client) if common.is_renewed(x, patient.now)}
    idle = [group for group in GROUPS if group != "profiles" and hold.LEASE_PREFIX + group not in held]
    theirs = await live_locks(patient.client, cluster_manager.NAMESPACE, patient.now)
    if theirs and held:
        yield error(f"OCM's controllers run beside Muster's: {some(theirs)}", "Finish `muster migrate hub`.")
    elif not held and not theirs:
        yield error("no hub process holds a lease", f"{_START} One with --no-leader-election does not show.")
    elif held and idle:
        yield warning(f"no hub process runs these controllers: {some(idle)}", "Add them to --controllers.")


async def _admission(patient: Patient) -> AsyncIterator[Finding]:
    client = patient.client
    present = [
        {x.name for x in await client.list(kind)} for kind in (builtin.POLICIES, builtin.POLICY_BINDINGS)
    ]
    if missing := {policy.name for policy in admission.policies()} - (present[0] & present[1]):
        yield error(f"admission policies are missing or unbound: {some(missing)}", _INIT)
    if hooks := [hook.name for _, hook in await ocm_webhooks(client)]:
        yield warning(
            f"OCM's webhooks refuse writes whenever its pods are down: {some(hooks)}",
            "If Muster runs this hub, finish `muster migrate hub`.",
        )
    crd = await client.find(conversion.SWITCHES, conversion.CONVERTED[0])
    if crd and crd.served and crd.has_webhook and (cause := await conversion.failure(client)):
        yield error(
            f"add-ons cannot be converted, which stalls garbage collection: {cause}",
            f"{_START} To do without v1beta1 meanwhile, run `muster init`.",
        )
    elif crd and not crd.served:
        yield warning(
            "add-ons are not served at v1beta1, which OCM's agent needs",
            "If you use that agent, run `muster hub` with --webhook-url or --webhook-service.",
        )


async def _rbac(patient: Patient) -> AsyncIterator[Finding]:
    client = patient.client
    joiner = Account(names.BOOTSTRAP_ACCOUNT, HUB_NAMESPACE)
    if await client.find(builtin.SERVICE_ACCOUNTS, *joiner) is None:
        yield error("the bootstrap account is missing, so no token can be made", _INIT)
    elif denied := await common.denied_to(client, joiner, [access.bootstrap_role([])]):
        yield error(f"a joining cluster may not {some(denied)}", _INIT)
    for namespace in HUB_NAMESPACE, cluster_manager.NAMESPACE:
        for found in await client.list(builtin.SERVICE_ACCOUNTS, namespace):
            account = roles.hub_account(manager := found.name.removesuffix("-hub-sa"), namespace)
            if account.name == found.name and (
                denied := await common.denied_to(client, account, roles.hub_access(manager, account))
            ):
                yield error(f"the hub's account {found.key} may not {some(denied)}", _INIT)
    kinds = builtin.CLUSTER_ROLES, builtin.CLUSTER_ROLE_BINDINGS, builtin.ROLE_BINDINGS
    present = {
        (kind.kind, obj.name)
        for kind in kinds
        for obj in await client.list(kind.seen_as(Object), labels=names.CLUSTER_LABEL)
    }

    def has_access(name: str) -> bool:
        own = [
            access.cluster_role(name, {}),
            access.cluster_role_binding(name, {}),
            *access.role_bindings(name, {}),
        ]
        return all((x["kind"], x["metadata"]["name"]) in present for x in [*own, *access.shared_roles()])

    accepted = [x.name for x in await client.list(CLUSTERS) if x.spec.hub_accepts_client and not x.deleting]
    if lacking := [name for name in accepted if not has_access(name)]:
        yield error(
            f"accepted clusters lack their roles or bindings: {some(lacking)}",
            "A running hub restores them; `muster describe cluster NAME` shows what stops it.",
        )


async def _certificates(patient: Patient) -> AsyncIterator[Finding]:
    for namespace in HUB_NAMESPACE, cluster_manager.NAMESPACE:
        for secret in await patient.client.list(builtin.SECRETS, namespace):
            pem = secret.data.get("tls.crt") or (
                secret.data.get("ca.crt") if "ca.key" in secret.data else None
            )
            cure = "Check that the operator runs. If the Secret is your own, renew it."
            for finding in expiry(f"the Secret {secret.key}", pem, patient.now, cure) if pem else ():
                yield finding
    for cluster in _with(await _members(patient), names.CERTIFICATE_ROTATED, "False")[:MAX_NAMED]:
        cause = find(cluster.status.conditions, names.CERTIFICATE_ROTATED)
        yield warning(
            f"{cluster.name} cannot renew its certificate: {cause and cause.message}",
            "Check that the hub runs, and that its controller manager signs certificates.",
        )


async def _requests(patient: Patient) -> AsyncIterator[Finding]:
    clusters, addons, unsigned = defaultdict(list), [], []
    for request in await patient.client.list(builtin.SIGNING_REQUESTS, labels=names.CLUSTER_LABEL):
        meta = request.metadata
        old = patient.now - unix_time(meta.creation_timestamp or "") > SIGNING_SECONDS
        if request.pending and ADDON_LABEL not in meta.labels:
            clusters[meta.labels[names.CLUSTER_LABEL]].append(request)
        elif request.pending and old:
            addons.append(request.name)
        elif old and not request.refusal and not request.status.certificate:
            unsigned.append(request.name)
    for name, requests in sorted(clusters.items())[:MAX_NAMED]:
        cause = next(filter(None, (each.metadata.annotations.get(NOT_APPROVED) for each in requests)), "")
        yield warning(
            f"{name} waits for a certificate: {some(x.name for x in requests)}"
            + (f" ({cause})" if cause else ""),
            f"If it is yours, run `muster accept {name}`; if not, `kubectl delete csr` its requests.",
        )
    if rest := sorted(clusters)[MAX_NAMED:]:
        yield warning(f"more clusters wait for a certificate: {some(rest)}", "Run `muster accept` for yours.")
    if addons:
        yield warning(
            f"add-ons wait for certificates: {some(addons)}", "`muster addon status NAME` says why."
        )
    if unsigned:
        yield error(
            f"approved requests are not signed: {some(unsigned)}",
            "Run kube-controller-manager with --cluster-signing-cert-file, or the add-on's own signer.",
        )


async def _members(patient: Patient) -> list[ManagedCluster]:
    return [x for x in await patient.client.list(CLUSTERS) if x.spec.hub_accepts_client and not x.deleting]


def _with(clusters: list[ManagedCluster], type: str, status: str) -> list[ManagedCluster]:
    return [x for x in clusters if (found := find(x.status.conditions, type)) and found.status == status]


async def _clusters(patient: Patient) -> AsyncIterator[Finding]:
    members = await _members(patient)
    down = {each.name for each in _with(members, names.AVAILABLE, "False")}
    if down:
        yield error(
            f"the API servers of these clusters fail: {some(down)}", "See `muster describe cluster NAME`."
        )
    if silent := {x.name for x in members if not is_true(x.status.conditions, names.AVAILABLE)} - down:
        yield error(
            f"no agent reports for these clusters: {some(silent)}",
            "Run `muster doctor` against each. If one is gone for good, `muster unjoin NAME --force`.",
        )


async def _clocks(patient: Patient) -> AsyncIterator[Finding]:
    if skewed := [each.name for each in _with(await _members(patient), names.CLOCK_SYNCED, "False")]:
        yield warning(
            f"the clocks of these clusters are far from the hub's: {some(skewed)}", "Run NTP on them."
        )


async def _finalizers(patient: Patient) -> AsyncIterator[Finding]:
    client = patient.client
    kinds = [stored_resource(crd.json()).seen_as(Object) for crd in await hub_definitions(client)]
    for kind in [*kinds, builtin.NAMESPACES]:
        labels = names.CLUSTER_LABEL if kind is builtin.NAMESPACES else ""
        found = [obj for obj in await client.list(kind, labels=labels) if patient.is_stuck(obj)]
        for obj in found[:MAX_NAMED]:
            yield common.stuck(kind.kind, obj, _release(kind, obj))
        if rest := found[MAX_NAMED:]:
            yield error(
                f"so are more of the kind {kind.kind}: {some(x.key for x in rest)}", "As for those above."
            )


def _release(kind: Resource[Object], obj: Object) -> str:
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
