"""Plans the move of a cluster's agent.

Muster's agent goes on with OCM's credential and agent name. Its records are named after a hash of the hub's
address, so that has to stay the same to the letter.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, fields
from functools import partial

from muster import clock
from muster.admin.doctor.common import ANSWER_SECONDS, is_renewed
from muster.admin.doctor.findings import some
from muster.admin.migrate import deployments, operated
from muster.admin.migrate.move import Move, Terms
from muster.admin.ocm import stored_identity
from muster.agent.registration.identity import SECRET, Identity
from muster.agent.service import LEASE
from muster.api import builtin, klusterlet
from muster.api.cluster import CLUSTERS
from muster.api.klusterlet import Klusterlet
from muster.api.meta import Object
from muster.api.work import RECORDS, WORKS, hub_hash
from muster.errors import MusterError
from muster.install.operators import AGENT
from muster.install.setup import install_cluster
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.operator.klusterlet import plan as operator

PARTS = "agent", "registration-agent", "work-agent"


@dataclass(frozen=True)
class _Agent:
    name: str  # The Klusterlet's.
    namespace: str
    cluster: Client  # The managed one, which for a hosted agent is not where it runs.
    identity: Identity
    work_ids: set[str]  # What OCM's agent may have signed its records with.
    bootstrap_secrets: list[str]
    command: str


async def plan(home: Client, terms: Terms, namespace: str, stack: AsyncExitStack) -> Move:
    """One operator serves every Klusterlet, so all move together. `namespace` is for an agent that has none."""
    move = Move()
    described: list[Klusterlet] = list(await operated.described(home, AGENT))
    agents = [await _described(move, home, terms, each, stack) for each in described]
    if terms.image and not described:
        move.blockers.append("there is no Klusterlet for an operator to follow; leave out --image")
    agents = agents or [await _plain(home, namespace)]
    for agent in agents:
        await _survey(move, home, agent)

    theirs = await deployments.operators(home, "klusterlet")
    parts = [
        x for agent in agents for x in await deployments.components(home, agent.namespace, agent.name, PARTS)
    ]
    operated.plan_trial(move, home, terms, AGENT)
    deployments.plan_stop(move, home, terms, "OCM's operator", theirs)
    deployments.plan_stop(move, home, terms, "OCM's agent", parts)
    deployments.plan_silence(move, home, terms, [agent.namespace for agent in agents], parts)
    for agent in agents:
        text = f"Hand the records of {agent.identity.cluster_name}'s works to the agent {agent.identity.agent_name}"
        move.step(text, partial(_hand_over, home, agent))
    if terms.image:
        runs = {agent.name: (operator.deployment_name(agent.name), agent.namespace) for agent in agents}
        operated.plan_operator(move, home, terms, AGENT, runs)
    for agent in agents:
        text = f"Wait until Muster's agent works for {agent.identity.cluster_name}"
        move.step(
            text if terms.image else _how_to_start(agent), partial(terms.wait, partial(_idle, home, agent))
        )
    deployments.plan_check(move, home, terms, [*theirs, *parts])
    return move


async def _described(
    move: Move, home: Client, terms: Terms, obj: Klusterlet, stack: AsyncExitStack
) -> _Agent:
    place = operator.place_of(obj)
    secret = await _secret(home, place.namespace)
    wanted = operator.plan(obj, operated.settings_for(terms), secret, None)
    operated.judge(move, AGENT, obj, wanted.review)
    cluster = await operated.target_of(home, place, klusterlet.MANAGED_SECRET, stack)
    # Without the operator, the agent keeps its state where it is pointed, so a hosted one would not find it.
    if place.hosted and not terms.image:
        move.blockers.append(f"Klusterlet {obj.name} is hosted, which needs the operator; pass --image")
    command = operated.command_line(wanted.workload.arguments, "--bootstrap-kubeconfig", "--kubeconfig")
    identity = stored_identity(secret)
    return _Agent(
        obj.name, place.namespace, cluster, identity, {obj.metadata.uid}, wanted.bootstrap_secrets, command
    )


async def _plain(home: Client, namespace: str) -> _Agent:
    identity = stored_identity(await _secret(home, namespace))
    arguments = ["agent", f"--cluster-name={identity.cluster_name}", f"--namespace={namespace}"]
    stored = await home.find(builtin.SECRETS, klusterlet.BOOTSTRAP_SECRET, namespace)
    bootstrap = [stored.name] if stored else []
    return _Agent(
        klusterlet.NAME, namespace, home, identity, set(), bootstrap, operated.command_line(arguments)
    )


async def _secret(home: Client, namespace: str) -> builtin.Secret:
    secret = await home.find(builtin.SECRETS, SECRET, namespace)
    if secret is None or not secret.data.get("tls.crt"):
        raise MusterError(
            f"{home.server} has no agent with a certificate in the Secret {namespace}/{SECRET}; "
            "name its namespace with --namespace, or use `muster join`"
        )
    return secret


async def _survey(move: Move, home: Client, agent: _Agent) -> None:
    identity, name = agent.identity, agent.identity.cluster_name
    stored = identity.connection()
    if not identity.is_valid_for(stored):
        move.blockers.append(
            f"the certificate of {name} has expired or is not its own, so it would have to join again"
        )
        return
    hubs = [await _bootstrap(home, secret, agent.namespace) for secret in agent.bootstrap_secrets]
    if hubs and not any(identity.is_valid_for(each) for each in hubs):
        closest = min(hubs, key=lambda each: each.server != stored.server)
        move.blockers.append(
            f"the bootstrap kubeconfig of {name} differs from its credential in {_difference(closest, stored)}, "
            "so it would have to join again; make them agree"
        )
    try:
        async with Client(stored) as hub, asyncio.timeout(3 * ANSWER_SECONDS):
            await hub.get(CLUSTERS, name)
            works = {each.name for each in await hub.list(WORKS.seen_as(Object), name)}
    except (MusterError, TimeoutError) as error:
        move.notes.append(
            f"The works of {name} were not checked against its hub: {str(error) or 'no answer'}"
        )
        return
    records = [x for x in await agent.cluster.list(RECORDS) if x.spec.agent_id in _ids(agent)]
    kept = {x.spec.manifest_work_name for x in records if x.spec.hub_hash == hub_hash(stored.server)} & works
    move.notes.append(
        f"{name} keeps its certificate for {stored.server}, and the records of {len(kept)} works"
    )
    if stray := {each.spec.manifest_work_name for each in records} - works:
        move.notes.append(
            f"OCM would evict these works, which the hub lacks; `muster doctor` lists them: {some(stray)}"
        )


async def _bootstrap(home: Client, name: str, namespace: str) -> Connection:
    secret = await home.find(builtin.SECRETS, name, namespace)
    if secret is None:
        raise MusterError(
            f"the Secret {namespace}/{name}, with the bootstrap kubeconfig, is missing; put it back"
        )
    return kubeconfig.parse(secret.data.get("kubeconfig", b""), f"the Secret {secret.key}")


def _difference(one: Connection, other: Connection) -> str:
    one, other = one.anonymous(), other.anonymous()
    return ", ".join(
        each.name for each in fields(one) if getattr(one, each.name) != getattr(other, each.name)
    )


def _ids(agent: _Agent) -> set[str]:
    """Given no id, OCM's work agent takes the hub's hash."""
    return {agent.identity.agent_name, hub_hash(agent.identity.connection().server), *agent.work_ids}


async def _hand_over(home: Client, agent: _Agent) -> None:
    """In OCM's split modes the work agent has an id of its own. Muster's one agent has the certificate's."""
    await install_cluster(agent.cluster, agent.namespace, home)
    name = agent.identity.agent_name
    for record in await agent.cluster.list(RECORDS):
        if record.spec.agent_id in _ids(agent) - {name}:
            await agent.cluster.update(RECORDS, record, {"spec": {"agentID": name}})


def _how_to_start(agent: _Agent) -> str:
    files = " ".join(f"--bootstrap-kubeconfig {name}" for name in agent.bootstrap_secrets or ["FILE"])
    extract = "kubectl -n {0} get secret {1} -o jsonpath='{{.data.kubeconfig}}' | base64 -d > {1}"
    lines = [extract.format(agent.namespace, name) for name in agent.bootstrap_secrets]
    return "\n      ".join(
        ["Now start Muster's agent against this cluster:", *lines, f"{agent.command} {files}"]
    )


async def _idle(home: Client, agent: _Agent) -> str:
    """An agent takes its lease only once it has a credential that it can use."""
    lease = await home.find(builtin.LEASES, LEASE, agent.namespace)
    if lease is not None and is_renewed(lease, clock.now()):
        return ""
    return f"no `muster agent` works with the credential of {agent.identity.cluster_name}"
