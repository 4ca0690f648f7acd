"""Joining, acceptance, denial and removal, with a real agent."""

import asyncio
import time
from dataclasses import replace

import pytest
from cryptography import x509

from muster.admin.membership import acceptance
from muster.admin.membership.removal import remove_cluster
from muster.api import builtin
from muster.api import cluster as names
from muster.api.addon import ADDONS
from muster.api.cluster import CLEANUP_PRIORITY, CLUSTERS
from muster.api.conditions import find
from muster.api.meta import Object
from muster.api.placement import PLACEMENTS
from muster.api.replicaset import REPLICA_SETS
from muster.api.work import WORKS
from muster.clock import using
from muster.errors import MusterError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install import cluster_rbac
from muster.install.accounts import request_token
from muster.install.objects import apply_all
from muster.install.process_rbac import Account
from muster.kube import kubeconfig
from muster.local.ports import free_port
from muster.pki import keys
from muster.pki.identity import SECRET
from muster.runtime.denials import DENIAL_SECONDS
from tests.support.access import becomes_forbidden, client_of, refused
from tests.support.clock import MovableClock
from tests.support.objects import CONFIG_MAPS, config_map, read, work
from tests.support.waiting import eventually, gone, reaches, unique
from tests.support.webhooks import denied_writes, failing_writes

HOLD = {"finalizers": ["example.com/hold"]}


async def events(member):
    return {event.json()["reason"] for event in await member.hub.list(builtin.EVENTS, member.name)}


class StoppedClock(MovableClock):
    """Its timers fire, but elapsed time counts only what `advance` adds, however slowly the test runs."""

    def __init__(self):
        super().__init__()
        self._monotonic = time.monotonic()

    def monotonic(self):
        return self._monotonic

    def advance(self, seconds):
        self._monotonic += seconds
        super().advance(seconds)


async def test_a_cluster_asks_waits_and_is_accepted(running_hub, new_member, hub, cluster):
    member = await new_member(
        external_urls=("https://c.example",), annotations={"agent.open-cluster-management.io/site": "x"}
    ).start()
    (request,) = await eventually(lambda: acceptance.pending_requests(hub, member.name))
    users, groups = keys.users_and_groups(x509.load_pem_x509_csr(request.spec.request))
    assert sorted(groups) == [
        f"system:open-cluster-management:{group}" for group in (member.name, "managed-clusters")
    ]
    assert "muster accept" in await eventually(
        lambda: next((problem for problem in member.agent.problems() if "accept" in problem), "")
    )

    async def tainted():
        found = await hub.get(CLUSTERS, member.name)
        return found if found.spec.taints else None

    pending = await eventually(tainted)
    assert (pending.spec.hub_accepts_client, pending.status.conditions) == (False, [])
    assert [taint.key for taint in pending.spec.taints] == [names.UNREACHABLE_TAINT]
    assert pending.spec.managed_cluster_client_configs[0].url == "https://c.example"
    assert pending.metadata.annotations == {"agent.open-cluster-management.io/site": "x"}
    assert await hub.find(builtin.NAMESPACES, member.name) is None

    await acceptance.accept(hub, member.name)
    joined = await member.reaches(names.CLOCK_SYNCED)
    assert {entry.type: entry.reason for entry in joined.status.conditions} == {
        names.ACCEPTED: "HubClusterAdminAccepted",
        names.JOINED: "ManagedClusterJoined",
        names.AVAILABLE: "ManagedClusterAvailable",
        names.CLOCK_SYNCED: "ManagedClusterClockSynced",
    }
    assert joined.metadata.labels == {names.SET_LABEL: "default"}
    assert set(joined.metadata.finalizers) == {names.ACCESS_FINALIZER, names.RESOURCE_FINALIZER}
    secret = await cluster.get(builtin.SECRETS, SECRET, member.settings.namespace)
    assert secret.data.keys() == {"tls.crt", "tls.key", "kubeconfig", "cluster-name", "agent-name"}
    assert users == [f"system:open-cluster-management:{member.name}:{secret.data['agent-name'].decode()}"]

    async def settled():
        untainted = not (await hub.get(CLUSTERS, member.name)).spec.taints
        return untainted and await events(member) == {"Accepted", "Joined", "Available"}

    await eventually(settled)
    await eventually(lambda: not member.agent.problems())


async def test_an_agent_reaches_only_what_is_its_own(member, new_member, hub):
    other = await new_member().join()
    await hub.create(WORKS, work("theirs", other.name, [config_map("a", "absent")]))
    await member.catch_up()
    await hub.create(WORKS, work("own", member.name, [config_map("a", "absent")]))
    async with await client_of(member) as agent:
        assert [found.name for found in await agent.list(WORKS, member.name)] == ["own"]
        await refused(agent.get(WORKS, "theirs", other.name))
        await refused(agent.list(WORKS))
        await refused(agent.get(CLUSTERS, other.name))
        await refused(agent.list(builtin.SECRETS, member.name))
        await refused(
            agent.patch(
                WORKS, "own", member.name, {"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}
            )
        )
        await refused(agent.patch(WORKS, "own", member.name, {"metadata": {"labels": {"a": "b"}}}))

        async def change(part, **fields):
            body = await read(agent, CLUSTERS, member.name)
            return await agent.replace(CLUSTERS, body | {part: body[part] | fields})

        await refused(change("metadata", labels={names.SET_LABEL: "default", "env": "prod"}))
        await refused(change("metadata", annotations={}))
        await refused(change("spec", taints=[{"key": "a", "effect": "NoSelect"}]))
        await change("spec", managedClusterClientConfigs=[{"url": "https://new.example"}])


async def test_denial_revokes_access_keeps_the_works_and_can_be_undone(member, hub, cluster, namespace):
    name = unique("w")
    await member.deliver(name, [config_map("a", namespace)])
    uid = (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid
    await acceptance.deny(hub, member.name)
    await member.reaches(names.ACCEPTED, "False", "HubClusterAdminDenied")
    assert await hub.list(builtin.ROLE_BINDINGS, member.name) == []
    async with await client_of(member) as agent:
        await becomes_forbidden(lambda: agent.list(WORKS, member.name))
        await becomes_forbidden(lambda: agent.list(builtin.SIGNING_REQUESTS))
        assert not (await agent.get(CLUSTERS, member.name)).takes_work

    assert acceptance.is_ready(await acceptance.accept(hub, member.name))
    await member.deliver(name, [config_map("a", namespace, new="1")])
    assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid == uid

    async def recorded():
        return "Denied" in await events(member)

    await eventually(recorded)


async def test_tampered_access_is_repaired(member, hub):
    role, binding = cluster_rbac.role_name(member.name), f"{cluster_rbac.role_name(member.name)}:work"
    rules = (await hub.get(builtin.CLUSTER_ROLES, role)).rules
    await hub.patch(builtin.CLUSTER_ROLES, role, "", {"rules": [], "metadata": {"labels": None}})
    await hub.patch(builtin.CLUSTER_ROLE_BINDINGS, role, "", {"subjects": [{"kind": "User", "name": "eve"}]})
    await hub.delete(builtin.ROLE_BINDINGS, await hub.get(builtin.ROLE_BINDINGS, binding, member.name))

    async def repaired():
        assert (await hub.get(builtin.CLUSTER_ROLES, role)).rules == rules
        (subject,) = (await hub.get(builtin.CLUSTER_ROLE_BINDINGS, role)).subjects
        assert subject["name"] == (await hub.get(CLUSTERS, member.name)).agent_user
        return not (await hub.get(builtin.ROLE_BINDINGS, binding, member.name)).deleting

    await eventually(repaired)


async def test_repeated_joins_create_one_request_and_end_available(running_hub, new_member, hub):
    member = new_member()
    for _ in range(3):
        await member.start()
        await eventually(lambda: any("accept" in problem for problem in member.agent.problems()))
        assert len(await acceptance.pending_requests(hub, member.name)) == 1
        await member.stop()
    await member.join()
    await remove_cluster(hub, member.name)
    await member.stop()
    await member.join()
    assert await acceptance.pending_requests(hub, member.name) == []
    await member.catch_up()


async def test_a_second_agent_for_a_name_is_approved_only_by_name(member, new_member, hub):
    await new_member(name=member.name).start()
    (request,) = await eventually(lambda: acceptance.pending_requests(hub, member.name))
    with pytest.raises(MusterError, match=f"a new agent asks to be {member.name}: {request.name}"):
        await acceptance.accept(hub, member.name)
    await acceptance.accept(hub, member.name, request=request.name)
    assert (await hub.get(builtin.SIGNING_REQUESTS, request.name)).approved


async def test_a_denied_request_is_replaced(running_hub, new_member, hub, clock):
    member = await new_member().start()
    (request,) = await eventually(lambda: acceptance.pending_requests(hub, member.name))
    denial = {"status": {"conditions": [{"type": "Denied", "status": "True"}]}}
    await hub.update(builtin.SIGNING_REQUESTS, request, denial, "approval")
    await clock.advance_until(lambda: acceptance.pending_requests(hub, member.name), step=1)
    assert acceptance.is_ready(await acceptance.accept(hub, member.name))


async def test_an_agent_that_was_refused_at_first_creates_its_cluster_once_it_may(
    new_member, hub, hub_namespace
):
    member, account = new_member(), Account("joiner", hub_namespace)
    requests = cluster_rbac.rule("certificates.k8s.io", "certificatesigningrequests", "create get list watch")
    await apply_all(hub, [account.manifest(), *account.grant(unique("requests"), [requests])])
    token, _ = await request_token(hub, account, 3600)
    member.bootstrap.write_bytes(kubeconfig.render(hub.transport.connection.anonymous(), {"token": token}))
    await member.start()
    await eventually(lambda: acceptance.pending_requests(hub, member.name))
    assert await hub.find(CLUSTERS, member.name) is None

    await apply_all(hub, [account.binding(unique("joiner"), cluster_rbac.BOOTSTRAP_ROLE)])
    await hub.delete(CLUSTERS, await eventually(lambda: hub.find(CLUSTERS, member.name)))


async def test_a_running_agent_recreates_its_removed_cluster_unaccepted(member, hub, clock):
    await remove_cluster(hub, member.name)
    recreated = await clock.advance_until(lambda: hub.find(CLUSTERS, member.name), step=10)
    assert not recreated.spec.hub_accepts_client


async def test_a_corrected_bootstrap_kubeconfig_needs_no_restart(running_hub, new_member, hub):
    member = new_member()
    closed = replace(hub.transport.connection, server=f"https://127.0.0.1:{free_port()}")
    member.bootstrap.write_bytes(kubeconfig.render(closed, {"token": "t"}))
    await member.start()
    await eventually(lambda: "connection refused" in member.agent.problems()[0])
    await member.write_bootstrap()
    await eventually(lambda: hub.find(CLUSTERS, member.name))
    assert acceptance.is_ready(await acceptance.accept(hub, member.name))


async def test_deleting_the_credential_bootstraps_again_under_the_same_name(member, hub, cluster):
    await cluster.delete(
        builtin.SECRETS, await cluster.get(builtin.SECRETS, SECRET, member.settings.namespace)
    )
    await eventually(lambda: acceptance.pending_requests(hub, member.name))
    await acceptance.accept(hub, member.name)
    await member.catch_up()


async def test_removal_deletes_addons_then_works_by_priority_then_access(member, hub, cluster, namespace):
    early, late = unique("w"), unique("w")
    await hub.create(ADDONS, ADDONS.body("monitor", member.name, HOLD, spec={}))
    await member.deliver(late, [config_map("late", namespace)], {CLEANUP_PRIORITY: "10"})
    await member.deliver(early, [CONFIG_MAPS.body("early", namespace, HOLD)])
    removal = asyncio.create_task(remove_cluster(hub, member.name))

    waiting = await member.reaches("Deleting", "False", "ResourceRemaining")
    assert "add-ons to be deleted: monitor" in find(waiting.status.conditions, "Deleting").message
    assert not any(found.deleting for found in await hub.list(WORKS, member.name))
    await hub.patch(ADDONS, "monitor", member.name, {"metadata": {"finalizers": []}})
    await member.work_reaches(early, "Deleting")
    assert not (await hub.get(WORKS, late, member.name)).deleting
    await cluster.patch(CONFIG_MAPS, "early", namespace, {"metadata": {"finalizers": []}})
    await removal

    assert await cluster.find(CONFIG_MAPS, "late", namespace) is None
    assert await hub.list(builtin.ROLE_BINDINGS, member.name) == []
    for resource in (builtin.CLUSTER_ROLES, builtin.CLUSTER_ROLE_BINDINGS):
        assert await hub.find(resource, cluster_rbac.role_name(member.name)) is None
    assert not (await hub.get(builtin.NAMESPACES, member.name)).deleting


async def test_a_cluster_whose_agent_is_gone_is_removed_by_force(member, hub, cluster, namespace):
    await hub.create(ADDONS, ADDONS.body("monitor", member.name, HOLD, spec={}))
    await member.deliver(unique("w"), [config_map("a", namespace)])
    await member.stop()
    with pytest.raises(MusterError, match=f"muster unjoin {member.name} --force"):
        await remove_cluster(hub, member.name, timeout=2)
    await remove_cluster(hub, member.name, force=True)
    assert (await hub.list(WORKS, member.name), await hub.list(ADDONS, member.name)) == ([], [])
    assert await cluster.find(CONFIG_MAPS, "a", namespace)


async def test_a_cluster_can_leave_and_keep_its_objects(member, hub, cluster, namespace):
    await member.deliver(unique("w"), [config_map("a", namespace)])
    await remove_cluster(hub, member.name, keep_objects=True)
    assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.owner_references == []


async def test_no_controller_can_undo_keep_objects(member, hub, cluster, namespace, hub_namespace):
    label = unique("only")
    await hub.patch(CLUSTERS, member.name, "", {"metadata": {"labels": {label: "yes"}}})
    await hub.create(
        names.SET_BINDINGS, names.SET_BINDINGS.body("global", hub_namespace, spec={"clusterSet": "global"})
    )
    only = {"requiredClusterSelector": {"labelSelector": {"matchLabels": {label: "yes"}}}}
    await hub.create(PLACEMENTS, PLACEMENTS.body("p", hub_namespace, spec={"predicates": [only]}))
    template = {"workload": {"manifests": [config_map("a", namespace)]}}
    spec = {"placementRefs": [{"name": "p"}], "manifestWorkTemplate": template}
    await hub.create(REPLICA_SETS, REPLICA_SETS.body("r", hub_namespace, spec=spec))
    before = await eventually(lambda: cluster.find(CONFIG_MAPS, "a", namespace))
    (sent,) = await hub.list(WORKS, member.name)
    held = {"finalizers": [*sent.metadata.finalizers, *HOLD["finalizers"]]}
    await hub.patch(WORKS, sent.name, member.name, {"metadata": held})
    removal = asyncio.create_task(remove_cluster(hub, member.name, keep_objects=True))
    await member.reaches("Deleting", "False")
    with pytest.raises(MusterError, match="must orphan its objects"):
        await hub.patch(WORKS, sent.name, member.name, {"spec": {"deleteOption": None}})

    async def agent_has_finished():
        return (await hub.get(WORKS, sent.name, member.name)).metadata.finalizers == HOLD["finalizers"]

    await eventually(agent_has_finished)
    await hub.patch(WORKS, sent.name, member.name, {"metadata": {"finalizers": []}})
    await removal
    assert (await cluster.get(CONFIG_MAPS, "a", namespace)).metadata.uid == before.metadata.uid


async def test_a_denied_cluster_with_works_is_removed_only_by_force(member, hub, namespace):
    name, messages = unique("w"), []
    await member.deliver(name, [config_map("a", namespace)])
    await acceptance.deny(hub, member.name)
    await member.stop()
    with pytest.raises(MusterError, match="is denied, so its agent cannot finish"):
        await remove_cluster(hub, member.name)
    assert not (await hub.get(CLUSTERS, member.name)).deleting
    await remove_cluster(hub, member.name, force=True, progress=messages.append)
    assert messages == [f"The objects of these works may still be on {member.name}: {name}"]


async def test_forced_removal_lets_a_running_agent_clean_up(member, hub, cluster, namespace):
    await member.deliver(unique("w"), [config_map("a", namespace)])
    await remove_cluster(hub, member.name, force=True)
    assert await cluster.find(CONFIG_MAPS, "a", namespace) is None


async def test_another_agents_request_does_not_block_undoing_a_denial(member, new_member, hub):
    await acceptance.deny(hub, member.name)
    await new_member(name=member.name).start()
    await eventually(lambda: acceptance.pending_requests(hub, member.name))
    assert acceptance.is_ready(await acceptance.accept(hub, member.name))
    assert len(await acceptance.pending_requests(hub, member.name)) == 1


async def test_a_cluster_that_is_merely_absent_loses_its_access_but_not_its_works(running_hub, hub):
    """As on a hub that is being restored, when the cluster's own object has not come back yet."""
    name = unique("c")
    await hub.create(builtin.NAMESPACES, builtin.NAMESPACES.body(name))
    await hub.create(WORKS, work("w", name, [config_map("a", "n")]))
    await hub.create(builtin.CLUSTER_ROLES, cluster_rbac.cluster_role(name, {names.CLUSTER_LABEL: name}))
    await gone(hub, builtin.CLUSTER_ROLES, cluster_rbac.role_name(name))
    assert not (await hub.get(WORKS.seen_as(Object), "w", name)).deleting


async def test_a_cluster_stays_accepted_while_the_server_fails_to_repair_its_access(running_hub, hub, caplog):
    name = unique("c")
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
    await reaches(hub, CLUSTERS, name, "", names.ACCEPTED)
    probe = cluster_rbac.role_bindings(name, {})[0]
    binding = await hub.get(builtin.ROLE_BINDINGS, probe["metadata"]["name"], name)
    async with failing_writes(hub, builtin.ROLE_BINDINGS, probe):
        await hub.delete(builtin.ROLE_BINDINGS, binding)
        await eventually(lambda: any("calling webhook" in str(vars(record)) for record in caplog.records))
        assert (await hub.get(CLUSTERS, name)).takes_work
    await eventually(lambda: hub.find(builtin.ROLE_BINDINGS, binding.name, name))


async def test_only_a_lasting_denial_of_the_hub_is_reported_on_an_accepted_cluster(
    as_hub, hub, background, caplog
):
    with using(hub_clock := StoppedClock()):
        background.start(Hub(as_hub, HubSettings(controllers=("registration",), leader_election=False)).run())
    name = unique("c")
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
    await reaches(hub, CLUSTERS, name, "", names.ACCEPTED)
    probe = cluster_rbac.role_bindings(name, {})[0]
    binding = await hub.get(builtin.ROLE_BINDINGS, probe["metadata"]["name"], name)
    async with denied_writes(hub, builtin.ROLE_BINDINGS, probe):
        await hub.delete(builtin.ROLE_BINDINGS, binding)
        await eventually(lambda: any("not just now" in str(vars(record)) for record in caplog.records))
        assert (await hub.get(CLUSTERS, name)).takes_work
        await hub_clock.advance_until(
            lambda: reaches(hub, CLUSTERS, name, "", names.ACCEPTED, "False", "Error", timeout=0),
            DENIAL_SECONDS,
        )
    await reaches(hub, CLUSTERS, name, "", names.ACCEPTED)


async def test_a_terminating_namespace_is_reported_and_recreated(running_hub, hub):
    name = unique("c")
    namespace = await hub.create(builtin.NAMESPACES, builtin.NAMESPACES.body(name, metadata=HOLD))
    await hub.delete(builtin.NAMESPACES, namespace)
    await hub.create(CLUSTERS, CLUSTERS.body(name, spec={"hubAcceptsClient": True}))
    await reaches(hub, CLUSTERS, name, "", names.ACCEPTED, "False", "Error")
    await hub.patch(builtin.NAMESPACES, name, "", {"metadata": {"finalizers": []}})
    await reaches(hub, CLUSTERS, name, "", names.ACCEPTED)
