"""Plans the migration of a cluster's agent.

Muster's agent keeps using OCM's credential and agent name. AppliedManifestWorks are named after a hash of the hub's
address, so that address has to stay exactly the same.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, fields
from functools import partial

from muster import clock
from muster.admin.doctor.common import TIMEOUT_SECONDS, is_renewed
from muster.admin.migrate import deployments, operator_steps
from muster.admin.migrate.plan import MigrationPlan, MigrationSettings
from muster.agent.service import LEADER_LEASE
from muster.api import builtin, klusterlet
from muster.api.cluster import CLUSTERS
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Object
from muster.api.work import APPLIED_WORKS, WORKS, hub_hash
from muster.errors import MusterError
from muster.install import agent_plan
from muster.install.cluster_setup import install_cluster
from muster.install.operators import AGENT
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.pki.identity import SECRET, Identity, stored_identity
from muster.text import listed

COMPONENTS = "agent", "registration-agent", "work-agent"


@dataclass(frozen=True)
class _Agent:
    """An agent of OCM's that is to be migrated."""

    name: str  # The Klusterlet's.
    namespace: str
    cluster: Client  # The managed cluster. A hosted agent runs on another.
    identity: Identity
    extra_ids: set[str]  # Further agent IDs that its AppliedManifestWorks may have.
    bootstrap_secrets: list[str]
    command: str


async def plan(
    home: Client, settings: MigrationSettings, namespace: str, stack: AsyncExitStack
) -> MigrationPlan:
    """One operator serves every Klusterlet, so all migrate together. `namespace` is for an agent without one."""
    migration = MigrationPlan()
    klusterlets: list[Klusterlet] = list(await operator_steps.list_owners(home, AGENT))
    agents = [await _agent_of_klusterlet(migration, home, settings, owner, stack) for owner in klusterlets]
    if settings.image and not klusterlets:
        migration.blockers.append("there is no Klusterlet for an operator to reconcile; leave out --image")
    agents = agents or [await _agent_without_klusterlet(home, namespace)]
    for agent in agents:
        await _check_agent(migration, home, agent)

    ocm_operators = await deployments.find_operators(home, "klusterlet")
    parts = [
        part
        for agent in agents
        for part in await deployments.find_components(home, agent.namespace, agent.name, COMPONENTS)
    ]
    operator_steps.plan_image_check(migration, home, settings, AGENT)
    deployments.plan_scale_down(migration, home, settings, "OCM's operator", ocm_operators)
    deployments.plan_scale_down(migration, home, settings, "OCM's agent", parts)
    deployments.plan_wait_for_leases(migration, home, settings, [agent.namespace for agent in agents], parts)
    for agent in agents:
        cluster_name, agent_name = agent.identity.cluster_name, agent.identity.agent_name
        description = f"Assign the AppliedManifestWorks of {cluster_name} to the agent {agent_name}"
        migration.add_step(description, partial(_adopt_applied_works, home, agent))
    if settings.image:
        expected = {agent.name: (agent_plan.deployment_name(agent.name), agent.namespace) for agent in agents}
        operator_steps.plan_operator(migration, home, settings, AGENT, expected)
    for agent in agents:
        description = f"Wait until Muster's agent works for {agent.identity.cluster_name}"
        migration.add_step(
            description if settings.image else _start_instructions(agent),
            partial(settings.wait, partial(_check_agent_running, home, agent)),
        )
    deployments.plan_final_check(migration, home, settings, [*ocm_operators, *parts])
    return migration


async def _agent_of_klusterlet(
    migration: MigrationPlan,
    home: Client,
    settings: MigrationSettings,
    owner: Klusterlet,
    stack: AsyncExitStack,
) -> _Agent:
    location = agent_plan.desired_location(owner)
    secret = await _identity_secret(home, location.namespace)
    desired = agent_plan.plan(owner, operator_steps.plan_settings(settings), secret, None)
    operator_steps.add_findings(migration, AGENT, owner, desired.validation)
    cluster = await operator_steps.target_cluster(home, location, klusterlet.MANAGED_SECRET, stack)
    # Started by hand, the agent looks for its credential on the managed cluster, where a hosted one has none.
    if location.hosted and not settings.image:
        migration.blockers.append(
            f"Klusterlet {owner.name} is hosted, which needs the operator; pass --image"
        )
    command = operator_steps.command_line(
        desired.workload.arguments, "--bootstrap-kubeconfig", "--kubeconfig"
    )
    identity = stored_identity(secret)
    return _Agent(
        owner.name,
        location.namespace,
        cluster,
        identity,
        {owner.metadata.uid},
        desired.bootstrap_secrets,
        command,
    )


async def _agent_without_klusterlet(home: Client, namespace: str) -> _Agent:
    identity = stored_identity(await _identity_secret(home, namespace))
    arguments = ["agent", f"--cluster-name={identity.cluster_name}", f"--namespace={namespace}"]
    stored = await home.find(builtin.SECRETS, klusterlet.BOOTSTRAP_SECRET, namespace)
    bootstrap = [stored.name] if stored else []
    return _Agent(
        klusterlet.NAME, namespace, home, identity, set(), bootstrap, operator_steps.command_line(arguments)
    )


async def _identity_secret(home: Client, namespace: str) -> builtin.Secret:
    secret = await home.find(builtin.SECRETS, SECRET, namespace)
    if secret is None or not secret.data.get("tls.crt"):
        raise MusterError(
            f"{home.server} has no agent with a certificate in the Secret {namespace}/{SECRET}; "
            "name its namespace with --namespace, or use `muster join`"
        )
    return secret


async def _check_agent(migration: MigrationPlan, home: Client, agent: _Agent) -> None:
    """Checks that the agent need not join again, and compares its works with the hub's."""
    identity, name = agent.identity, agent.identity.cluster_name
    stored = identity.connection()
    if not identity.is_valid_for(stored):
        migration.blockers.append(
            f"the certificate of {name} has expired or is not its own, so it would have to join again"
        )
        return
    hubs = [await _bootstrap_connection(home, secret, agent.namespace) for secret in agent.bootstrap_secrets]
    if hubs and not any(identity.is_valid_for(bootstrap) for bootstrap in hubs):
        closest = min(hubs, key=lambda bootstrap: bootstrap.server != stored.server)
        migration.blockers.append(
            f"the bootstrap kubeconfig of {name} differs from its credential in {_differing_fields(closest, stored)}, "
            "so it would have to join again; make them agree"
        )
    try:
        async with Client(stored) as hub, asyncio.timeout(3 * TIMEOUT_SECONDS):
            await hub.get(CLUSTERS, name)
            works = {work.name for work in await hub.list(WORKS.seen_as(Object), name)}
    except (MusterError, TimeoutError) as error:
        migration.notes.append(
            f"The works of {name} were not checked against its hub: {str(error) or 'no answer'}"
        )
        return
    records = [
        record
        for record in await agent.cluster.list(APPLIED_WORKS)
        if record.spec.agent_id in _agent_ids(agent)
    ]
    kept = {
        record.spec.manifest_work_name
        for record in records
        if record.spec.hub_hash == hub_hash(stored.server)
    } & works
    migration.notes.append(
        f"{name} keeps its certificate for {stored.server}, and the records of {len(kept)} works"
    )
    if missing_on_hub := {record.spec.manifest_work_name for record in records} - works:
        names = listed(sorted(missing_on_hub), 10)
        migration.notes.append(
            f"OCM would evict these works, which the hub lacks; `muster doctor` lists them: {names}"
        )


async def _bootstrap_connection(home: Client, name: str, namespace: str) -> Connection:
    secret = await home.find(builtin.SECRETS, name, namespace)
    if secret is None:
        raise MusterError(
            f"the Secret {namespace}/{name}, with the bootstrap kubeconfig, is missing; restore it"
        )
    return kubeconfig.parse(secret.data.get("kubeconfig", b""), f"the Secret {secret.key}")


def _differing_fields(first: Connection, second: Connection) -> str:
    first, second = first.anonymous(), second.anonymous()
    return ", ".join(
        field.name for field in fields(first) if getattr(first, field.name) != getattr(second, field.name)
    )


def _agent_ids(agent: _Agent) -> set[str]:
    """Every ID that OCM's work agent may have used. If it is given none, it uses the hub's hash."""
    return {agent.identity.agent_name, hub_hash(agent.identity.connection().server), *agent.extra_ids}


async def _adopt_applied_works(home: Client, agent: _Agent) -> None:
    """Sets the works' agent ID to the certificate's. In OCM's split modes the work agent has an ID of its own."""
    await install_cluster(agent.cluster, agent.namespace, home)
    name = agent.identity.agent_name
    for record in await agent.cluster.list(APPLIED_WORKS):
        if record.spec.agent_id in _agent_ids(agent) - {name}:
            await agent.cluster.update(APPLIED_WORKS, record, {"spec": {"agentID": name}})


def _start_instructions(agent: _Agent) -> str:
    files = " ".join(f"--bootstrap-kubeconfig {name}" for name in agent.bootstrap_secrets or ["FILE"])
    extract = "kubectl -n {0} get secret {1} -o jsonpath='{{.data.kubeconfig}}' | base64 -d > {1}"
    lines = [extract.format(agent.namespace, name) for name in agent.bootstrap_secrets]
    return "\n      ".join(
        ["Now start Muster's agent against this cluster:", *lines, f"{agent.command} {files}"]
    )


async def _check_agent_running(home: Client, agent: _Agent) -> str:
    """An agent acquires its Lease only once it has a usable credential."""
    lease = await home.find(builtin.LEASES, LEADER_LEASE, agent.namespace)
    if lease is not None and is_renewed(lease, clock.now()):
        return ""
    return f"no `muster agent` works with the credential of {agent.identity.cluster_name}"
