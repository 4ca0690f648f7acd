"""Joining with tokens, on a hub that signs certificates and on one that does not."""

import asyncio

import pytest

from muster.admin.doctor import hub as doctor
from muster.admin.doctor.findings import CheckContext
from muster.admin.membership import acceptance
from muster.admin.membership.removal import remove_cluster
from muster.api import builtin
from muster.api import cluster as names
from muster.api.cluster import ACCOUNTS_NAMESPACE, CLUSTERS
from muster.api.join_request import JOIN_REQUESTS
from muster.api.work import WORKS
from muster.backups import archive
from muster.backups.collect import backup
from muster.errors import MusterError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install import cluster_mirror, cluster_rbac
from muster.install.accounts import request_token
from muster.install.hub_setup import install_hub
from muster.install.process_rbac import Account
from muster.kube.client import Client
from muster.pki.requests import NOT_APPROVED, list_requests
from muster.pki.users import account_of
from tests.support.access import becomes_forbidden, client_of, identity_of, refused
from tests.support.fleet import Member
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import eventually, gone, unique

BOOTSTRAP_USER = Account(names.BOOTSTRAP_ACCOUNT, names.HUB_NAMESPACE).user


@pytest.fixture
async def member(running_hub, new_member):
    return await new_member(driver="token").join()


async def account_of_member(member):
    return Account(account_of((await identity_of(member)).user()), ACCOUNTS_NAMESPACE)


async def has_cluster_role_binding(hub, name):
    return await hub.find(builtin.CLUSTER_ROLE_BINDINGS, cluster_rbac.role_name(name)) is not None


@pytest.mark.slow
async def test_a_hub_that_never_signs_is_named_and_the_token_driver_works_there(
    new_plane, cluster, namespace, background, tmp_path, clock
):
    plane = await new_plane(install_hub, hub=True)
    plane.controllers.kill()
    background.start(
        Hub(plane.connection, HubSettings(controllers=("registration",), leader_election=False)).run()
    )
    async with Client(plane.connection) as hub:

        async def findings():
            context = CheckContext(hub, clock.now(), 0, 300)
            return [item async for item in dict(doctor.checks())["requests"](context)]

        member = await Member(hub, cluster, background, tmp_path).start()
        await eventually(lambda: acceptance.pending_requests(hub, member.name))
        accepting = asyncio.create_task(acceptance.accept(hub, member.name, timeout=3600))
        await clock.advance_until(accepting.done, step=2)
        with pytest.raises(MusterError, match=r"has not signed its .*\n.*muster token --driver token"):
            await acceptance.check_signed(hub, accepting.result())
        await clock.advance_until(lambda: "--driver token" in member.agent.problems()[0], step=2)
        (finding,) = await findings()
        assert "--driver token" in finding.fix

        member.driver = "token"
        await member.write_bootstrap()
        await clock.advance_until(lambda: acceptance.pending_requests(hub, member.name), step=1)
        accepted = await acceptance.accept(hub, member.name)
        assert acceptance.is_ready(accepted)
        await acceptance.check_signed(hub, accepted)
        await member.deliver(unique("w"), [config_map("a", namespace)])
        assert await findings() == []

        await backup(hub, tmp_path / "backup")
        saved = {item.resource.kind for item in archive.read(tmp_path / "backup")[1]}
        assert "ManagedCluster" in saved
        assert not saved & {"JoinRequest", "ServiceAccount", "ConfigMap"}
        await background.stop_all()


async def test_it_needs_no_certificate_request_and_leaves_nothing_behind(member, hub, cluster, clock):
    (request,) = await list_requests(hub, member.name)
    identity, account = await identity_of(member), await account_of_member(member)
    assert (request.spec.username, identity.certificate) == (BOOTSTRAP_USER, b"")
    assert not await has_cluster_role_binding(hub, member.name)
    assert await hub.find(builtin.CLUSTER_ROLES, cluster_rbac.role_name(member.name)) is None
    await member.reaches(names.CLOCK_SYNCED)
    await member.catch_up()
    await eventually(lambda: not member.agent.problems())
    clock.advance(61)
    await gone(hub, JOIN_REQUESTS, request.name)

    await remove_cluster(hub, member.name)
    await gone(hub, builtin.SERVICE_ACCOUNTS, *account)
    await gone(hub, cluster_mirror.MIRRORS, cluster_mirror.NAME, member.name)
    assert await hub.list(builtin.ROLE_BINDINGS, member.name) == []


async def test_tokens_are_short_lived_and_renewed_without_the_bootstrap_token(running_hub, new_member, clock):
    member = await new_member(driver="token", certificate_seconds=3600).join()
    member.bootstrap.unlink()
    first = await identity_of(member)
    issued, expires = first.validity_period()
    assert expires - issued == 3600
    async with await client_of(member) as agent:
        await refused(request_token(agent, await account_of_member(member), names.MAX_TOKEN_SECONDS + 1))
    clock.advance(1000)
    await member.reaches(names.CERTIFICATE_ROTATED)
    second = await identity_of(member)
    assert second.token != first.token
    assert second.user() == first.user()
    await member.catch_up()


async def test_a_denial_takes_the_access_and_can_be_undone(member, hub):
    await acceptance.deny(hub, member.name)
    async with await client_of(member) as agent:
        await becomes_forbidden(lambda: agent.list(WORKS, member.name))
        await refused(agent.patch(CLUSTERS, member.name, "", {"status": {"conditions": []}}, "status"))
    await eventually(lambda: "has denied this cluster" in member.agent.problems()[0])
    assert acceptance.is_ready(await acceptance.accept(hub, member.name))
    await member.catch_up()


@pytest.mark.slow
async def test_an_agent_whose_tokens_are_void_gets_another_without_an_approval(member, hub, cluster, clock):
    """As after a restore, which gives the account another UID, or after a token has expired."""
    await member.stop()
    before, account = await identity_of(member), await account_of_member(member)
    await hub.delete(builtin.SERVICE_ACCOUNTS, await hub.get(builtin.SERVICE_ACCOUNTS, *account))
    async with await client_of(member) as stale:
        await becomes_forbidden(lambda: stale.list(WORKS, member.name), MusterError)
    await member.start()

    async def has_another():
        return (await identity_of(member)).token != before.token

    await clock.advance_until(has_another, step=3)
    assert (await identity_of(member)).user() == before.user()
    await member.catch_up()


async def test_a_cluster_changes_its_driver_and_keeps_its_works(
    running_hub, new_member, hub, cluster, namespace
):
    member, name = await new_member().join(), unique("w")
    await member.deliver(name, [config_map("a", namespace)])
    uids = (
        (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid,
        (await member.record(name)).metadata.uid,
    )
    for member.driver in "token", "csr":
        async with await client_of(member) as earlier:
            await member.write_bootstrap()
            await eventually(lambda: acceptance.pending_requests(hub, member.name))
            await member.deliver(name, [config_map("a", namespace, waiting_for=member.driver)])
            await acceptance.accept(hub, member.name)
            await becomes_forbidden(lambda: earlier.list(WORKS, member.name), MusterError)
        await member.deliver(name, [config_map("a", namespace, driver=member.driver)])
        assert (await identity_of(member)).driver == member.driver
        assert await has_cluster_role_binding(hub, member.name) == (member.driver == "csr")
    live = await cluster.get(CONFIG_MAPS, "a", namespace)
    assert (live.metadata.uid, (await member.record(name)).metadata.uid) == uids


async def test_a_trusted_user_adds_a_cluster_but_takes_none_over(as_hub, background, new_member, hub):
    settings = HubSettings(
        controllers=("registration",), leader_election=False, auto_approve_users=(BOOTSTRAP_USER,)
    )
    background.start(Hub(as_hub, settings).run())
    member = await new_member(driver="token").start()
    await member.reaches(names.AVAILABLE)
    await new_member(name=member.name, driver="token").start()

    async def cause():
        return [
            item.metadata.annotations.get(NOT_APPROVED)
            for item in await acceptance.pending_requests(hub, member.name)
            if NOT_APPROVED in item.metadata.annotations
        ]

    assert "belongs to an agent already" in (await eventually(cause))[0]
