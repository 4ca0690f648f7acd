"""What an agent does with its stored identity, and what it reports when a hub rejects it."""

import asyncio
from dataclasses import replace

import pytest

from muster.admin.membership import acceptance
from muster.agent.registration.bootstrap import join_hub
from muster.agent.registration.bootstrap_kubeconfig import BootstrapKubeconfig
from muster.agent.registration.identity_store import IdentityStore
from muster.agent.settings import AgentSettings
from muster.api.builtin import CLUSTER_ROLES, SECRETS
from muster.api.cluster import CLUSTERS
from muster.errors import MusterError
from muster.install.cluster_rbac import role_name
from muster.kube import kubeconfig
from muster.local.controlplane import certificate_kubeconfig
from muster.pki.identity import PENDING_SECRET, SECRET
from muster.pki.users import agent_user
from tests.support.waiting import eventually, unique


def store_for(cluster, namespace, name, bootstrap=None):
    return IdentityStore(
        cluster, AgentSettings(cluster_name=name, bootstrap_kubeconfig=bootstrap, namespace=namespace)
    )


async def certify(store, plane, hub):
    identity = await store.load()
    signed = plane.connection_as(agent_user(identity.cluster_name, identity.agent_name))
    await store.save(identity.with_certificate(signed.certificate, signed.key, hub))


def reports(member, *parts):
    return eventually(
        lambda: any(all(part in problem for part in parts) for problem in member.agent.problems())
    )


async def test_a_cluster_can_be_renamed_only_until_it_has_a_certificate(cluster, namespace, hub_plane):
    mistyped = await store_for(cluster, namespace, "mistyped").load()
    store = store_for(cluster, namespace, "east")
    assert (await store.load()).agent_name == mistyped.agent_name
    assert (await cluster.get(SECRETS, SECRET, namespace)).data["cluster-name"] == b"east"

    await certify(store, hub_plane, hub_plane.connection)
    before = await cluster.get(SECRETS, SECRET, namespace)
    with pytest.raises(MusterError, match=r"has joined a hub as east, not as west.\nUse --cluster-name east"):
        await store_for(cluster, namespace, "west").load()
    assert await cluster.get(SECRETS, SECRET, namespace) == before


async def test_a_replica_stops_asking_once_another_has_stored_a_credential(
    cluster, namespace, hub_plane, new_member
):
    member, problems = new_member(), []
    await member.write_bootstrap()
    bootstrap = BootstrapKubeconfig(member.bootstrap)
    store = store_for(cluster, namespace, member.name, member.bootstrap)
    waiting = asyncio.create_task(join_hub(bootstrap, store, store.settings, problems.append))
    await eventually(lambda: any("muster accept" in problem for problem in problems))

    await certify(store_for(cluster, namespace, member.name), hub_plane, bootstrap.connection)
    await asyncio.wait_for(waiting, 30)
    assert await cluster.find(SECRETS, PENDING_SECRET, namespace) is None
    assert (await acceptance.pending_requests(member.hub, member.name))[0].pending
    await member.hub.delete(CLUSTERS, await member.hub.get(CLUSTERS, member.name))


async def test_readiness_reports_a_denial_and_a_403(member, hub, running_hub, background):
    await eventually(lambda: not member.agent.problems())
    await acceptance.deny(hub, member.name)
    await reports(member, hub.server, "403", f"muster accept {member.name}")
    await acceptance.accept(hub, member.name)
    await eventually(lambda: not member.agent.problems())

    await background.stop(running_hub)  # Or it would repair the role.
    await hub.patch(CLUSTER_ROLES, role_name(member.name), "", {"rules": []})
    await member.stop()
    await member.start()
    await reports(member, f"the hub {hub.server} answers 403")


async def test_a_refused_token_is_reported_with_the_server(hub, new_member):
    member = new_member()
    member.bootstrap.write_bytes(kubeconfig.render(hub.transport.connection.anonymous(), {"token": "stale"}))
    await member.start()
    await reports(member, f"{hub.server} does not accept the bootstrap token", "muster token")


@pytest.mark.parametrize("groups", [["system:masters"], []], ids=["404", "403"])
async def test_a_server_that_is_not_a_hub_is_reported(cluster_plane, new_member, groups):
    member = new_member()
    connection = replace(cluster_plane.connection_as(unique("user"), *groups), cluster_name="hub")
    member.bootstrap.write_bytes(certificate_kubeconfig(connection))
    await member.start()
    await reports(member, f"{connection.server} is not a hub")
