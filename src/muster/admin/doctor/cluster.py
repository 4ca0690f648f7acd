"""The checks of a managed cluster. Its hub is asked too, with the agent's own credential."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from muster.admin.doctor import common
from muster.admin.doctor.findings import Check, Finding, Patient, error, expiry, some, warning
from muster.admin.ocm import live_locks, stored_identity
from muster.agent.registration.identity import PENDING_SECRET, SECRET, Identity
from muster.agent.service import LEASE
from muster.api import builtin
from muster.api.cluster import AGENT_NAMESPACE, CLUSTERS, LEASE_NAME
from muster.api.meta import Object, Resource
from muster.api.work import RECORDS, WORKS, AppliedManifestWork, hub_hash
from muster.errors import MusterError
from muster.install import crds, roles
from muster.install.pods import ROLE_LABEL
from muster.install.roles import Account
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Unauthorized, Unreachable
from muster.kube.own_access import permitted

_INSTALL = "Restart the agent, or run `muster upgrade` if an operator runs it."


def checks() -> list[tuple[str, Check]]:
    return [
        ("versions", lambda patient: common.definitions(patient.client, crds.CLUSTER, _INSTALL)),
        ("processes", _running),
        ("certificates", _credentials),
        ("requests", _waiting),
        ("RBAC", _rbac),
        ("hub", _hubs),
        ("unclaimed works", _unclaimed),
        ("finalizers", _finalizers),
    ]


async def _agents(client: Client) -> dict[str, Identity]:
    """By the namespace in which each keeps its state."""
    secrets = await client.list(builtin.SECRETS, fields=f"metadata.name={SECRET}")
    return {secret.metadata.namespace: stored_identity(secret) for secret in secrets}


async def _members(client: Client) -> dict[str, Identity]:
    return {
        namespace: each for namespace, each in (await _agents(client)).items() if each.certified_cluster()
    }


async def _running(patient: Patient) -> AsyncIterator[Finding]:
    if not await _agents(patient.client):
        yield warning(
            f"no agent keeps its state here, as the Secret {AGENT_NAMESPACE}/{SECRET}",
            "Run `muster join`. If the agent is hosted on another cluster, examine that one.",
        )
    for namespace, identity in (await _members(patient.client)).items():
        lease = await patient.client.find(builtin.LEASES, LEASE, namespace)
        ours = lease is not None and common.is_renewed(lease, patient.now)
        theirs = await live_locks(patient.client, namespace, patient.now)
        if ours and theirs:
            yield error(f"OCM's agent runs beside Muster's in {namespace}", "Finish `muster migrate agent`.")
        elif lease and not ours and not theirs:
            yield error(
                f"no agent of {identity.cluster_name} holds the Lease {lease.key}",
                "Start `muster agent`, or see why it has stopped.",
            )


async def _credentials(patient: Patient) -> AsyncIterator[Finding]:
    cure = (
        "A running agent renews it while the hub is up. Once it has expired, give the agent a new bootstrap "
        "kubeconfig and run `muster accept`."
    )
    for identity in (await _agents(patient.client)).values():
        what = f"the certificate of {identity.cluster_name}"
        for finding in expiry(what, identity.certificate, patient.now, cure) if identity.certificate else ():
            yield finding


async def _waiting(patient: Patient) -> AsyncIterator[Finding]:
    for namespace, identity in (await _agents(patient.client)).items():
        name = identity.cluster_name
        if identity.certificate:
            continue
        if await patient.client.find(builtin.SECRETS, PENDING_SECRET, namespace):
            yield warning(f"{name} has asked to join, and waits", f"Run `muster accept {name}` on the hub.")
        else:
            yield error(
                f"{name} has no credential for a hub", "The agent's log says what stops it from asking."
            )


async def _rbac(patient: Patient) -> AsyncIterator[Finding]:
    client = patient.client
    accounts = {
        Account(
            each.json()["spec"]["template"]["spec"].get("serviceAccountName", ""), each.metadata.namespace
        )
        for each in await common.own_deployments(client)
        if each.metadata.labels[ROLE_LABEL] == "agent"
    }
    for namespace in await _agents(client):
        found = await client.list(builtin.SERVICE_ACCOUNTS, namespace)
        own = [x.name for x in found if x.name.startswith("muster") and x.name.endswith("-work-sa")]
        accounts |= {Account(name, namespace) for name in own}
    for account in sorted(each for each in accounts if each.name.endswith("-work-sa")):
        name = account.name.removesuffix("-work-sa")
        needed = [*roles.agent_access(name, account), *roles.agent_state_access(name, account)]
        if denied := await common.denied_to(client, account, needed):
            yield error(
                f"the agent's account {account.namespace}/{account.name} may not {some(denied)}", _INSTALL
            )


async def _hubs(patient: Patient) -> AsyncIterator[Finding]:
    for identity in (await _members(patient.client)).values():
        name = identity.cluster_name
        accept = f"Run `muster accept {name}` on the hub, and `muster doctor` there if that does not help."
        try:
            async with Client(identity.connection()) as hub, asyncio.timeout(common.ANSWER_SECONDS):
                found = await _standing(patient, hub, name, accept)
        except Unauthorized:
            cure = "Give the agent a new bootstrap kubeconfig, then run `muster accept`."
            found = [error(f"the hub does not accept the certificate of {name}", cure)]
        except Forbidden:
            found = [error(f"the hub gives {name} no access", accept)]
        except (Unreachable, TimeoutError) as cause:
            cure = "Check the hub and the way to it. It may be reachable from the cluster, but not from here."
            found = [warning(f"the hub of {name} was not checked: {str(cause) or 'no answer in time'}", cure)]
        except MusterError as cause:
            found = [
                error(f"the credential of {name} cannot be used: {cause}", f"Delete the Secret {SECRET}.")
            ]
        for finding in found:
            yield finding


async def _standing(patient: Patient, hub: Client, name: str, accept: str) -> list[Finding]:
    cluster = await hub.find(CLUSTERS, name)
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
        f"{verb} {kind.plural}" for verb, kind, more in needs if not await permitted(hub, verb, kind, **more)
    ]
    found = [error(f"the hub does not let {name} {some(denied)}", accept)] if denied else []
    if patient.offset is not None and (offset := await common.clock_offset(hub)) is not None:
        found += common.skew(name, "its hub's", patient.offset - offset)
    return found


async def _unclaimed(patient: Patient) -> AsyncIterator[Finding]:
    claims: dict[str, set[str] | None] = {}  # The works on each hub in use, if it could be asked.
    for identity in (await _members(patient.client)).values():
        key = ""
        try:
            async with Client(identity.connection()) as hub, asyncio.timeout(3 * common.ANSWER_SECONDS):
                key = hub_hash(hub.server)
                listed = {x.name for x in await hub.list(WORKS.seen_as(Object), identity.cluster_name)}
            if (known := claims.get(key, set())) is not None:
                claims[key] = known | listed
        except (MusterError, TimeoutError):
            claims[key] = None  # The check of the hub says why.
    for record in unclaimed(await patient.client.list(RECORDS), claims):
        spec, since = record.spec, record.status.eviction_start_time
        where = "is not on the hub" if spec.hub_hash in claims else "came from a hub that no agent here uses"
        fate = f"its eviction began at {since}" if since else "its objects stay"
        yield warning(
            f"the work {spec.manifest_work_name} {where}; {fate}",
            f"Create the work again to keep them, or remove them: `kubectl delete appliedmanifestwork {record.name}`.",
        )


def unclaimed(
    records: Sequence[AppliedManifestWork], claims: dict[str, set[str] | None]
) -> list[AppliedManifestWork]:
    """The cure deletes workloads, so none is named unless a hub has answered, and none whose hub has not."""
    if all(works is None for works in claims.values()) or "" in claims:
        return []
    return [
        record
        for record in records
        if not record.deleting
        and (works := claims.get(record.spec.hub_hash, set())) is not None
        and record.spec.manifest_work_name not in works
    ]


async def _finalizers(patient: Patient) -> AsyncIterator[Finding]:
    for record in await patient.client.list(RECORDS):
        if patient.is_stuck(record):
            objects = (
                some(f"{x.resource}/{x.name}" for x in record.status.applied_resources) or "none are listed"
            )
            cure = f"Check that the agent runs, and the finalizers of the work's objects: {objects}."
            yield common.stuck(RECORDS.kind, record, cure)
