"""The checks of a managed cluster. Its hub is queried too, with the agent's own credential."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from muster.admin.doctor import common
from muster.admin.doctor.findings import (
    Check,
    CheckContext,
    Finding,
    certificate_findings,
    error,
    name_list,
    warning,
)
from muster.admin.ocm import active_ocm_leases
from muster.agent.service import LEADER_LEASE
from muster.api import builtin
from muster.api.cluster import AGENT_NAMESPACE, CLUSTERS, LEASE_NAME
from muster.api.meta import Object, Resource
from muster.api.work import APPLIED_WORKS, WORKS, AppliedManifestWork, hub_hash
from muster.errors import MusterError
from muster.install import crds, process_rbac
from muster.install.cluster_mirror import find_own_cluster
from muster.install.pods import ROLE_LABEL
from muster.install.process_rbac import Account
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unauthorized, Unreachable
from muster.kube.self_access import self_is_allowed
from muster.pki.identity import PENDING_SECRET, SECRET, Identity, stored_identity

_REINSTALL = "Restart the agent, or run `muster upgrade` if an operator runs it."


def checks() -> list[tuple[str, Check]]:
    return [
        ("versions", lambda context: common.crd_findings(context.client, crds.CLUSTER, _REINSTALL)),
        ("processes", _check_agent_running),
        ("certificates", _check_certificates),
        ("requests", _check_requests),
        ("RBAC", _check_rbac),
        ("hub", _check_hubs),
        ("unclaimed works", _check_unclaimed_works),
        ("finalizers", _check_finalizers),
    ]


async def _agent_identities(client: Client) -> dict[str, Identity]:
    """The agents' identities, by the namespace in which each keeps its state."""
    secrets = await client.list(builtin.SECRETS, fields=f"metadata.name={SECRET}")
    return {secret.metadata.namespace: stored_identity(secret) for secret in secrets}


async def _joined_identities(client: Client) -> dict[str, Identity]:
    return {
        namespace: identity
        for namespace, identity in (await _agent_identities(client)).items()
        if identity.certified_cluster()
    }


async def _check_agent_running(context: CheckContext) -> AsyncIterator[Finding]:
    if not await _agent_identities(context.client):
        yield warning(
            f"no agent keeps its state here, as the Secret {AGENT_NAMESPACE}/{SECRET}",
            "Run `muster join`. If the agent is hosted on another cluster, check that one.",
        )
    for namespace, identity in (await _joined_identities(context.client)).items():
        lease = await context.client.find(builtin.LEASES, LEADER_LEASE, namespace)
        muster_running = lease is not None and common.is_renewed(lease, context.now)
        ocm_running = await active_ocm_leases(context.client, namespace, context.now)
        if muster_running and ocm_running:
            yield error(f"OCM's agent runs beside Muster's in {namespace}", "Finish `muster migrate agent`.")
        elif lease and not muster_running and not ocm_running:
            yield error(
                f"no agent of {identity.cluster_name} holds the Lease {lease.key}",
                "Start `muster agent`, or see why it has stopped.",
            )


async def _check_certificates(context: CheckContext) -> AsyncIterator[Finding]:
    fix = (
        "A running agent renews it while the hub is up. Once it has expired, give the agent a new bootstrap "
        "kubeconfig and run `muster accept`."
    )
    for identity in (await _agent_identities(context.client)).values():
        if identity.certificate:
            what = f"the certificate of {identity.cluster_name}"
            for finding in certificate_findings(what, identity.certificate, context.now, fix):
                yield finding
        elif identity.user() and identity.validity_period()[1] <= context.now:
            yield error(
                f"the token of {identity.cluster_name} has expired",
                "Give the agent a new bootstrap kubeconfig. It needs no `muster accept`.",
            )


async def _check_requests(context: CheckContext) -> AsyncIterator[Finding]:
    for namespace, identity in (await _agent_identities(context.client)).items():
        name = identity.cluster_name
        if identity.certificate or identity.token:
            continue
        if await context.client.find(builtin.SECRETS, PENDING_SECRET, namespace):
            yield warning(
                f"{name} has asked to join, and is waiting for approval",
                f"Run `muster accept {name}` on the hub. It also tells if the hub does not sign certificates.",
            )
        else:
            yield error(
                f"{name} has no credential for a hub", "The agent's log says why it cannot request one."
            )


async def _check_rbac(context: CheckContext) -> AsyncIterator[Finding]:
    client = context.client
    accounts = {
        Account(
            deployment.json()["spec"]["template"]["spec"].get("serviceAccountName", ""),
            deployment.metadata.namespace,
        )
        for deployment in await common.own_deployments(client)
        if deployment.metadata.labels[ROLE_LABEL] == "agent"
    }
    for namespace in await _agent_identities(client):
        names = [account.name for account in await client.list(builtin.SERVICE_ACCOUNTS, namespace)]
        accounts |= {Account(name, namespace) for name in names if name.startswith("muster")}
    for account in sorted(account for account in accounts if account.name.endswith("-work-sa")):
        name = account.name.removesuffix("-work-sa")
        needed = [*process_rbac.agent_access(name, account), *process_rbac.agent_state_access(name, account)]
        if denied := await common.missing_permissions(client, account, needed):
            yield error(
                f"the agent's account {account.namespace}/{account.name} may not {name_list(denied)}",
                _REINSTALL,
            )


async def _check_hubs(context: CheckContext) -> AsyncIterator[Finding]:
    for identity in (await _joined_identities(context.client)).values():
        name = identity.cluster_name
        accept = f"Run `muster accept {name}` on the hub, and `muster doctor` there if that does not help."
        try:
            async with Client(identity.connection()) as hub, asyncio.timeout(common.TIMEOUT_SECONDS):
                findings = await _hub_access_findings(context, hub, identity, accept)
        except Unauthorized:
            fix = "Give the agent a new bootstrap kubeconfig, then run `muster accept`."
            findings = [error(f"the hub does not accept the credential of {name}", fix)]
        except Forbidden:
            findings = [error(f"the hub gives {name} no access", accept)]
        except (Unreachable, TimeoutError) as cause:
            fix = "Check the hub and the network. It may be reachable from the cluster, but not from here."
            findings = [
                warning(f"the hub of {name} was not checked: {str(cause) or 'no answer in time'}", fix)
            ]
        except MusterError as cause:
            findings = [
                error(f"the credential of {name} cannot be used: {cause}", f"Delete the Secret {SECRET}.")
            ]
        for finding in findings:
            yield finding


async def _hub_access_findings(
    context: CheckContext, hub: Client, identity: Identity, accept: str
) -> list[Finding]:
    name, cluster = identity.cluster_name, await find_own_cluster(hub, identity)
    if cluster is None or not cluster.spec.hub_accepts_client:
        return [error(f"the hub {hub.server} has {'denied' if cluster else 'no cluster'} {name}", accept)]
    needs: list[tuple[str, Resource[Any], dict[str, str]]] = [
        ("patch", CLUSTERS, {"name": name, "subresource": "status"}),
        ("update", builtin.LEASES, {"namespace": name, "name": LEASE_NAME}),
        ("watch", WORKS, {"namespace": name}),
        ("patch", WORKS, {"namespace": name, "subresource": "status"}),
        ("create", builtin.SIGNING_REQUESTS, {}),
    ]
    denied = [
        f"{verb} {kind.plural}"
        for verb, kind, attributes in needs
        if not await self_is_allowed(hub, verb, kind, **attributes)
    ]
    findings = [error(f"the hub does not let {name} {name_list(denied)}", accept)] if denied else []
    if context.offset is not None and (offset := await common.clock_offset(hub)) is not None:
        findings += common.clock_skew_findings(name, "its hub's", context.offset - offset)
    return findings


async def _check_unclaimed_works(context: CheckContext) -> AsyncIterator[Finding]:
    works_by_hub: dict[str, set[str] | None] = {}  # None for a hub that could not be queried.
    for identity in (await _joined_identities(context.client)).values():
        key = ""
        try:
            async with Client(identity.connection()) as hub, asyncio.timeout(3 * common.TIMEOUT_SECONDS):
                key = hub_hash(hub.server)
                names = {work.name for work in await hub.list(WORKS.seen_as(Object), identity.cluster_name)}
            if (known := works_by_hub.get(key, set())) is not None:
                works_by_hub[key] = known | names
        except (MusterError, TimeoutError):
            works_by_hub[key] = None  # The `hub` check reports why.
    for record in unclaimed_records(await context.client.list(APPLIED_WORKS), works_by_hub):
        spec, since = record.spec, record.status.eviction_start_time
        where = (
            "is not on the hub"
            if spec.hub_hash in works_by_hub
            else "came from a hub that no agent here uses"
        )
        effect = f"its eviction began at {since}" if since else "its objects stay"
        yield warning(
            f"the work {spec.manifest_work_name} {where}; {effect}",
            f"Create the work again to keep them, or remove them: `kubectl delete appliedmanifestwork {record.name}`.",
        )


def unclaimed_records(
    records: Sequence[AppliedManifestWork], works_by_hub: dict[str, set[str] | None]
) -> list[AppliedManifestWork]:
    """The records whose work is not on a hub.

    The fix deletes workloads, so none is reported unless some hub has answered, and none whose own hub has not.
    """
    if all(works is None for works in works_by_hub.values()) or "" in works_by_hub:
        return []
    return [
        record
        for record in records
        if not record.deleting
        and (works := works_by_hub.get(record.spec.hub_hash, set())) is not None
        and record.spec.manifest_work_name not in works
    ]


async def _check_finalizers(context: CheckContext) -> AsyncIterator[Finding]:
    for record in await context.client.list(APPLIED_WORKS):
        if context.is_stuck(record):
            objects = (
                name_list(f"{entry.resource}/{entry.name}" for entry in record.status.applied_resources)
                or "none are listed"
            )
            fix = f"Check that the agent runs, and the finalizers of the work's objects: {objects}."
            yield common.stuck_deletion(APPLIED_WORKS.kind, record, fix)
