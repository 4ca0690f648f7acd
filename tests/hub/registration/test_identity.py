"""Who holds a cluster's access: one credential for each joining, with either driver, and only in its own namespace."""

import pytest

from muster.admin.membership import acceptance
from muster.admin.membership.removal import remove_cluster
from muster.api import builtin
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.cluster import CLUSTERS
from muster.api.conditions import condition, find, merged
from muster.api.join_request import JOIN_REQUESTS
from muster.api.work import WORKS
from muster.errors import MusterError
from muster.install import cluster_mirror, cluster_rbac
from muster.install.accounts import request_token
from muster.install.objects import apply_all
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.errors import Forbidden, Invalid, Unauthorized
from muster.pki import keys
from muster.pki.identity import SECRET
from muster.pki.requests import new_join_request, new_request
from muster.pki.users import account_of, agent_user
from tests.support.access import becomes_forbidden, client_of, identity_of, refused
from tests.support.objects import CONFIG_MAPS, config_map, read, work
from tests.support.waiting import eventually, reaches, unique

both_drivers = pytest.mark.parametrize("driver", ["csr", "token"])
REPORT = {"status": {"version": {"kubernetes": "v0"}}}


async def opens_nothing(client, name):
    for request in (
        lambda: client.list(WORKS, name),
        lambda: client.list(builtin.LEASES, name),
        lambda: client.get(CLUSTERS, name),
        lambda: client.get(cluster_mirror.MIRRORS, cluster_mirror.NAME, name),
        lambda: client.patch(CLUSTERS, name, "", REPORT, "status", dryRun="All"),
    ):
        await becomes_forbidden(request, (Forbidden, Unauthorized))


@both_drivers
async def test_a_removed_clusters_credential_opens_nothing_of_its_successor(
    running_hub, new_member, hub, cluster, namespace, driver
):
    """The old agent runs on, with the same agent id, and its watches were open when it was removed."""
    old = await new_member(driver=driver, agent_id="same").join()
    await old.catch_up()
    async with await client_of(old) as stale:
        await remove_cluster(hub, old.name)
        new = await new_member(name=old.name, driver=driver, agent_id="same").join()
        await opens_nothing(stale, old.name)
    await new.stop()
    await new.send("secret", [config_map("for-the-successor", namespace)])
    await eventually(lambda: old.agent.problems())
    await (await new_member().join()).catch_up()
    assert await cluster.find(CONFIG_MAPS, "for-the-successor", namespace) is None
    assert (await hub.get(WORKS, "secret", new.name)).metadata.finalizers == []


async def test_recreating_a_cluster_by_hand_revives_no_credential_and_its_agent_asks_again(member, hub):
    await member.stop()
    async with await client_of(member) as stale:
        await remove_cluster(hub, member.name)
        await hub.create(CLUSTERS, CLUSTERS.body(member.name, spec={"hubAcceptsClient": True}))
        await member.reaches(names.ACCEPTED)
        await opens_nothing(stale, member.name)
        await member.join()
        await member.catch_up()
        await opens_nothing(stale, member.name)


@both_drivers
async def test_joining_again_shuts_out_a_copy_of_the_credential(
    running_hub, new_member, hub, cluster, driver
):
    member = await new_member(driver=driver).join()
    async with await client_of(member) as copy:
        await cluster.delete(
            builtin.SECRETS, await cluster.get(builtin.SECRETS, SECRET, member.settings.namespace)
        )
        await eventually(lambda: acceptance.pending_requests(hub, member.name))
        await acceptance.accept(hub, member.name)
        await member.catch_up()
        await opens_nothing(copy, member.name)


async def test_a_replaced_agent_says_so_and_gets_no_token_for_an_add_on(member, new_member, hub):
    account, group = Account("addon-agent", member.name), names.IDENTITY_PREFIX + member.name
    role, binding = account.grant(
        "tokens", [cluster_rbac.rule("", "serviceaccounts/token", "create")], member.name
    )
    await apply_all(
        hub, [account.manifest(), role, binding | {"subjects": [{"kind": "Group", "name": group}]}]
    )
    async with await client_of(member) as stale:
        await eventually(lambda: request_token(stale, account, 600))
        await new_member(name=member.name).start()
        (request,) = await eventually(lambda: acceptance.pending_requests(hub, member.name))
        await acceptance.accept(hub, member.name, request=request.name)
        await opens_nothing(stale, member.name)
        await becomes_forbidden(lambda: request_token(stale, account, 600))
    await eventually(lambda: "to another agent" in member.agent.problems()[0])
    assert await acceptance.pending_requests(hub, member.name) == []


@both_drivers
async def test_a_manifest_without_the_annotation_does_not_widen_access(running_hub, new_member, hub, driver):
    member = await new_member(driver=driver).join()
    user = (await identity_of(member)).user()
    await hub.patch(CLUSTERS, member.name, "", {"metadata": {"annotations": None}})

    async def restored():
        return (await hub.get(CLUSTERS, member.name)).agent_user == user

    await eventually(restored)
    await member.catch_up()
    assert (await identity_of(member)).user() == user
    assert {
        cluster_rbac.bound_user(item.subjects) for item in await hub.list(builtin.ROLE_BINDINGS, member.name)
    } == {user}


async def test_a_cluster_from_ocms_hub_keeps_its_access_and_is_pinned_by_its_renewal(
    running_hub, hub, hub_plane
):
    name = unique("c")
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
    accepted = await reaches(hub, CLUSTERS, name, "", names.ACCEPTED)
    conditions = merged(accepted.status.conditions, condition(names.JOINED, True, "Joined", ""))
    await hub.patch(CLUSTERS, name, "", {"status": {"conditions": conditions}}, "status")
    own, earlier = (
        hub_plane.connection_as(agent_user(name, id), names.IDENTITY_PREFIX + name) for id in "ab"
    )
    async with Client(own) as agent, Client(earlier) as stale:
        await eventually(
            lambda: agent.create(builtin.SIGNING_REQUESTS, new_request(name, "a", keys.new_key()))
        )
        await opens_nothing(stale, name)
        assert await agent.list(WORKS, name) == []


async def test_a_cluster_does_not_get_a_namespace_that_is_in_use(running_hub, new_member, hub, hub_namespace):
    member = await new_member(name=hub_namespace).start()
    await eventually(lambda: acceptance.pending_requests(hub, member.name))
    with pytest.raises(MusterError, match=f"has a namespace {hub_namespace} that is not a cluster's"):
        await acceptance.accept(hub, member.name)
    assert not (await hub.get(CLUSTERS, member.name)).spec.hub_accepts_client

    await hub.patch(CLUSTERS, member.name, "", {"spec": {"hubAcceptsClient": True}})
    failed = await member.reaches(names.ACCEPTED, "False", "Error")
    assert "is not a cluster's" in find(failed.status.conditions, names.ACCEPTED).message
    assert await hub.list(builtin.ROLE_BINDINGS, member.name) == []
    assert await hub.find(builtin.CLUSTER_ROLE_BINDINGS, cluster_rbac.role_name(member.name)) is None
    assert names.CLUSTER_LABEL not in (await hub.get(builtin.NAMESPACES, member.name)).metadata.labels

    await hub.patch(
        builtin.NAMESPACES, member.name, "", {"metadata": {"labels": {names.CLUSTER_LABEL: member.name}}}
    )
    assert acceptance.is_ready(await acceptance.accept(hub, member.name))

    await hub.patch(
        builtin.NAMESPACES, member.name, "", {"metadata": {"labels": {names.CLUSTER_LABEL: None}}}
    )

    async def relabelled():
        return names.CLUSTER_LABEL in (await hub.get(builtin.NAMESPACES, member.name)).metadata.labels

    await eventually(relabelled)
    for reserved in "muster-nodes", names.ACCOUNTS_NAMESPACE:
        with pytest.raises(Invalid, match="reserved"):
            await hub.create(CLUSTERS, CLUSTERS.body(reserved, spec={}))


@both_drivers
async def test_what_a_cluster_may_read_and_write(running_hub, new_member, hub, driver):
    member, other = await new_member(driver=driver).join(), await new_member(driver="token").join()
    own, theirs = member.name, other.name
    await member.stop()
    await hub.create(WORKS, work("w", own, [config_map("a", "absent")]))
    async with await client_of(member) as agent:
        assert (await cluster_mirror.find_own_cluster(agent, await identity_of(member))).name == own
        await agent.patch(CLUSTERS, own, "", REPORT, "status")
        await agent.patch(WORKS, "w", own, {"metadata": {"finalizers": []}})
        await agent.patch(WORKS, "w", own, {"status": {"conditions": []}}, "status")
        await agent.replace(builtin.LEASES, await read(agent, builtin.LEASES, names.LEASE_NAME, own))
        assert await agent.list(ADDONS, own) == []
        await agent.list(builtin.SIGNING_REQUESTS)

        other_account = Account(account_of((await identity_of(other)).user()), names.ACCOUNTS_NAMESPACE)
        for request in (
            agent.list(CLUSTERS),
            agent.get(CLUSTERS, theirs),
            agent.get(cluster_mirror.MIRRORS, cluster_mirror.NAME, theirs),
            agent.patch(CLUSTERS, theirs, "", REPORT, "status"),
            agent.patch(CLUSTERS, theirs, "", {}, "status"),
            agent.patch(CLUSTERS, own, "", {"metadata": {"labels": {"env": "prod"}}}),
            agent.patch(cluster_mirror.MIRRORS, cluster_mirror.NAME, own, {"data": {}}),
            agent.list(WORKS, theirs),
            agent.list(builtin.LEASES, theirs),
            agent.create(WORKS, work("new", own, [config_map("a", "absent")])),
            agent.patch(WORKS, "w", own, {"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}),
            agent.list(builtin.SECRETS, own),
            agent.list(CONFIG_MAPS, own),
            agent.list(JOIN_REQUESTS),
            request_token(agent, other_account, 600),
            request_token(agent, Account(names.BOOTSTRAP_ACCOUNT, names.HUB_NAMESPACE), 600),
        ):
            await refused(request)


async def test_what_a_bootstrap_token_may_read_and_write(member, hub):
    name, key = unique("c"), keys.new_key()
    user = Account(names.BOOTSTRAP_ACCOUNT, names.HUB_NAMESPACE).user
    async with Client(kubeconfig.load([member.bootstrap])) as joiner:
        for resource in CLUSTERS, builtin.SIGNING_REQUESTS, JOIN_REQUESTS:
            await joiner.list(resource)
        await joiner.create(CLUSTERS, CLUSTERS.body(name, spec={}), dryRun="All")
        await joiner.create(builtin.SIGNING_REQUESTS, new_request(name, "a", key), dryRun="All")
        await joiner.create(JOIN_REQUESTS, new_join_request(name, "a", key, user), dryRun="All")
        approved = {"annotations": {names.AGENT_USER: agent_user(name, "a")}}
        for request in (
            joiner.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True})),
            joiner.create(CLUSTERS, CLUSTERS.body(name, "", approved, spec={})),
            joiner.create(JOIN_REQUESTS, new_join_request(name, "a", key, "someone-trusted")),
            joiner.patch(CLUSTERS, member.name, "", {"metadata": approved}),
            joiner.patch(CLUSTERS, member.name, "", REPORT, "status"),
            joiner.list(WORKS, member.name),
            joiner.list(builtin.SECRETS, member.name),
            joiner.list(builtin.LEASES, member.name),
        ):
            await refused(request)
