"""Automatic approval, and certificate rotation."""

import time

import pytest

from muster.admin.membership import acceptance
from muster.api import cluster as names
from muster.api.builtin import SECRETS, SIGNING_REQUESTS
from muster.api.cluster import CLUSTERS
from muster.api.reasons import cluster as reasons
from muster.api.times import timestamp
from muster.hub.registration.approval import AUTO_ACCEPTED_ANNOTATION
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.pki import keys
from muster.pki.identity import SECRET
from muster.pki.requests import NOT_APPROVED, new_request
from tests.support.access import becomes_forbidden
from tests.support.fleet import Member
from tests.support.waiting import eventually, unique

BOOTSTRAP_USER = f"system:serviceaccount:{names.HUB_NAMESPACE}:{names.BOOTSTRAP_ACCOUNT}"


@pytest.fixture
async def trusting_hub(as_hub, background):
    settings = HubSettings(leader_election=False, auto_approve_users=(BOOTSTRAP_USER,))
    background.start(Hub(as_hub, settings).run())


async def why_not_approved(hub, name):
    async def explained():
        return [
            request.metadata.annotations.get(NOT_APPROVED)
            for request in await acceptance.pending_requests(hub, name)
        ]

    async def check():
        return next(filter(None, await explained()), None)

    return await eventually(check)


async def test_a_trusted_user_can_add_a_cluster_but_not_take_one_over(trusting_hub, new_member, hub):
    bystander = await hub.create(CLUSTERS, CLUSTERS.body(unique("c"), spec={}))
    member = await new_member().start()
    assert AUTO_ACCEPTED_ANNOTATION in (await member.reaches(names.AVAILABLE)).metadata.annotations
    await new_member(name=member.name).start()
    assert "belongs to an agent already" in await why_not_approved(hub, member.name)
    assert not (await hub.get(CLUSTERS, bystander.name)).spec.hub_accepts_client


async def test_automatic_approval_does_not_undo_a_denial(trusting_hub, new_member, hub):
    member = new_member()
    await hub.create(CLUSTERS, CLUSTERS.body(member.name, spec={"hubAcceptsClient": True}))
    await member.reaches(names.ACCEPTED)
    await acceptance.deny(hub, member.name)
    await member.start()
    assert await why_not_approved(hub, member.name) == "the cluster has been denied"


async def test_a_cluster_cannot_get_a_certificate_for_another(member, hub, hub_plane):
    other = unique("c")
    user = (await hub.get(CLUSTERS, member.name)).metadata.annotations[names.AGENT_USER]
    mislabelled = new_request(other, "x", keys.new_key())
    mislabelled["metadata"]["labels"][names.CLUSTER_LABEL] = member.name
    async with Client(hub_plane.connection_as(user, f"{names.IDENTITY_PREFIX}{member.name}")) as agent:
        foreign = await agent.create(SIGNING_REQUESTS, new_request(other, "x", keys.new_key()))
        await agent.create(SIGNING_REQUESTS, mislabelled)
    assert "groups are not those of the cluster" in await why_not_approved(hub, member.name)
    await hub.create(CLUSTERS, CLUSTERS.body(other, spec={}))
    await acceptance.accept(hub, other, timeout=0)
    assert (await hub.get(SIGNING_REQUESTS, foreign.name)).pending


async def test_an_approval_with_kubectl_takes_the_access_from_the_earlier_agent(member, hub, hub_plane):
    async def agent_user():
        return (await hub.get(CLUSTERS, member.name)).metadata.annotations[names.AGENT_USER]

    old = await agent_user()
    await member.stop()
    request = await hub.create(SIGNING_REQUESTS, new_request(member.name, "new", keys.new_key()))
    approved = {"type": "Approved", "status": "True", "lastUpdateTime": timestamp(time.time() + 1)}
    # As `kubectl certificate approve` does.
    await hub.update(SIGNING_REQUESTS, request, {"status": {"conditions": [approved]}}, "approval")

    async def replaced():
        return (await agent_user()).endswith(":new")

    await eventually(replaced)
    async with Client(hub_plane.connection_as(old, f"{names.IDENTITY_PREFIX}{member.name}")) as agent:
        await becomes_forbidden(lambda: agent.list(SIGNING_REQUESTS))
    # A renewal that was under way, or that another role allows.
    async with Client(hub_plane.connection_as(old, names.BOOTSTRAP_GROUP)) as agent:
        await agent.create(SIGNING_REQUESTS, new_request(member.name, old.rpartition(":")[2], keys.new_key()))
    assert "another agent has taken its place" in await why_not_approved(hub, member.name)


@pytest.mark.slow
async def test_certificates_are_renewed_while_the_agent_runs(new_plane, cluster, background, tmp_path):
    plane = await new_plane(install_hub, hub=True)
    plane.controllers.kill()
    plane.controllers.command.append("--cluster-signing-duration=8s")
    plane.controllers.start()
    background.start(Hub(plane.connection, HubSettings(leader_election=False)).run())
    async with Client(plane.connection) as hub:
        member = await Member(hub, cluster, background, tmp_path).join()
        member.bootstrap.unlink()
        certificates = set()

        async def first_has_expired():
            certificates.add((await cluster.get(SECRETS, SECRET, member.settings.namespace)).data["tls.crt"])
            return len(certificates) >= 4

        await eventually(first_has_expired)
        await member.reaches(names.CERTIFICATE_ROTATED, reason="ClientCertificateUpdated")
        await member.catch_up()
        approvals = [
            entry.reason
            for request in await hub.list(SIGNING_REQUESTS)
            for entry in request.status.conditions
        ]
        assert approvals.count(reasons.AUTO_APPROVED) == len(approvals) - 1
        await background.stop_all()
