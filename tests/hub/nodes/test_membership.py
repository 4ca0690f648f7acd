import asyncio
import time

import msgspec
import pytest
from msgspec.structs import replace

from muster.admin.nodes import fleet_nodes, tokens
from muster.admin.nodes.nats import require_authority
from muster.api.builtin import LEASES, SECRETS
from muster.api.conditions import find
from muster.api.node import (
    ADDRESSES_FOUND,
    CLUSTER_LABEL,
    FLEET_NODES,
    LEASE_SECONDS,
    NAMESPACE,
    READY,
    REGION_LABEL,
)
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import AuthenticationFailed
from muster.bus.messages import CredentialGrant, LeaseRenewal
from muster.bus.tokens import secret_name, token_id
from muster.errors import MusterError
from muster.node.agent import NodeAgent
from muster.node.identity import load_identity
from tests.support.nodes import noop
from tests.support.waiting import eventually, gone, unique


async def test_a_machine_joins_and_reports_its_status_and_its_shutdown(site, hub):
    machine = await site.node(
        region="eu-west", ipDetect="can-reach=127.0.0.1", nodeIPDetect="interface=absent"
    )
    node = await hub.get(FLEET_NODES, machine.name)
    host = node.status.host
    assert (node.spec.public_key, host.ip, host.node_ip, host.os) == (
        machine.key.public,
        "127.0.0.1",
        "",
        "linux",
    )
    assert min(host.cpus, host.memory, host.storage) > 0
    assert node.metadata.labels[REGION_LABEL] == "eu-west"
    assert "nodeIPDetect (interface=absent)" in find(node.status.conditions, ADDRESSES_FOUND).message
    lease = await eventually(lambda: hub.get(LEASES, machine.name, NAMESPACE))
    assert lease.spec.lease_duration_seconds == 240
    assert (machine.config.state_dir / "identity.json").stat().st_mode & 0o077 == 0
    with pytest.raises(MusterError, match="another node agent is running"):
        await NodeAgent(machine.config).run()

    await machine.stop()
    await machine.reaches("False", "AgentStopped")
    await (await machine.join(region="")).start()
    again = await hub.get(FLEET_NODES, machine.name)
    assert (again.metadata.uid, again.spec) == (node.metadata.uid, node.spec)
    assert REGION_LABEL not in again.metadata.labels


async def test_an_enrolment_with_a_bad_token_or_name_is_rejected(site, hub):
    brief = await site.token(1)
    first = await site.machine().join()
    revoked = await site.token()
    await tokens.revoke_token(hub, token_id(Key(revoked.seed).public))
    newer, record = await tokens.new_token(hub, 600)
    data = {"terms.json": msgspec.json.encode(replace(record, format=2))}
    await hub.patch(SECRETS, secret_name(token_id(record.key)), NAMESPACE, {"data": data})
    for machine, token, settings, cause in [
        (site.machine(), newer, {}, "from a newer Muster"),
        (site.machine(first.name), None, {}, "another machine is the node"),
        (first, None, {"agentID": "renamed"}, f"is already the node {first.name}"),
        (site.machine(), revoked, {}, "expired or been revoked"),
        (site.machine(), await site.token(node="other"), {}, "only for the node other"),
        (site.machine(), None, {"registerNode": False}, "there is no FleetNode"),
    ]:
        before = machine.file.read_bytes() if machine.file.exists() else None
        with pytest.raises(MusterError, match=cause):
            await machine.join(token, **settings)
        assert (machine.file.read_bytes() if machine.file.exists() else None) == before
    await eventually(lambda: time.time() > expiry_of(brief.jwt) + 1)
    with pytest.raises(MusterError, match="the token expired at"):
        await site.machine().join(brief)
    assert [node.name for node in await hub.list(FLEET_NODES)] == [first.name]

    name = (await hub.create(FLEET_NODES, FLEET_NODES.body(unique("n")))).name
    await (await site.machine(name).join(await site.token(node=name), registerNode=False)).start()


async def test_removal_revokes_the_key_permanently_and_the_machine_can_join_again(site, hub):
    machine, bystander = await site.machine().join(), await site.node()
    link, old_key = machine.link(), machine.key.public
    await hub.patch(FLEET_NODES, machine.name, "", {"metadata": {"labels": {CLUSTER_LABEL: "edge"}}})
    with pytest.raises(MusterError, match="part of the cluster edge"):
        await fleet_nodes.remove_nodes(hub, [bystander.name, machine.name], force=False, timeout=60)
    async with link.connect_once():
        await link.ask(subjects.to_hub(old_key, subjects.LEASE), LeaseRenewal(0), CredentialGrant)
        await fleet_nodes.remove_nodes(hub, [machine.name], force=True, timeout=60)
        await eventually(lambda: link._closed.is_set())
    await gone(hub, LEASES, machine.name, NAMESPACE)

    site.nats.child.kill()
    for file in site.folder.glob("pki/nats/accounts/*"):
        file.unlink()
    site.nats.child.start()
    await site.run(noop("still-served", [bystander]))
    with pytest.raises(AuthenticationFailed):
        async with link.connect_once():
            pass

    await (await machine.join()).start()
    assert machine.key.public != old_key


async def test_a_lease_expires_only_while_the_hub_is_connected_to_nats(site, hub, clock, caplog):
    async def ready(machine):
        return find((await hub.get(FLEET_NODES, machine.name)).status.conditions, READY)

    async def is_unknown(machine, reason):
        found = await ready(machine)
        return found and (found.status, found.reason) == ("Unknown", reason)

    async def reconciled_a_new_node():
        spec = {"publicKey": Key.new().public}
        name = (await hub.create(FLEET_NODES, FLEET_NODES.body(unique("n"), spec=spec))).name

        async def finalizers():
            return (await hub.get(FLEET_NODES, name)).metadata.finalizers

        await eventually(finalizers)

    never = await site.machine().join()
    await clock.advance_until(lambda: is_unknown(never, "NodeStatusNeverUpdated"), step=LEASE_SECONDS / 8)
    silent = await site.node(process=True)

    site.nats.child.kill()
    silent.process.kill()
    await eventually(lambda: caplog.messages.count("lost NATS") == 2)  # The hub has two connections.
    before = await ready(silent)
    assert before.status == "True"
    clock.advance(2 * LEASE_SECONDS)
    await reconciled_a_new_node()  # It is queued behind the node whose lease was due.
    assert await ready(silent) == before

    site.nats.child.start()
    await clock.advance_until(lambda: is_unknown(silent, "NodeStatusUnknown"), step=LEASE_SECONDS / 8)
    await silent.start()


async def test_an_aging_credential_is_renewed(site, hub):
    machine = await site.machine().join()
    state = machine.config.state_dir
    old = (await require_authority(hub)).node_jwt(machine.key.public, machine.name, 3600)
    replace(load_identity(state), jwt=old).save(state)
    await machine.start()
    await eventually(lambda: expiry_of(load_identity(state).jwt) > time.time() + 300 * 86400)
    async with machine.link().connect_once():
        pass


async def test_nats_is_reached_through_a_proxy_under_its_alias(site):
    port = int(site.nats.address.rpartition(":")[2])

    async def forward(reader, writer):
        async def copy(source, target):
            while data := await source.read(65536):
                target.write(data)
            target.close()

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(forward, "127.0.0.9", port):
        machine = site.machine()
        with pytest.raises(MusterError, match="certificate is not accepted"):
            await machine.join(servers=[f"127.0.0.9:{port}"], timeout=0)
        machine.hosts.write_text("127.0.0.1 localhost\n")
        await (await machine.join(servers=[f"hub.invalid:{port}"], proxyServer="127.0.0.9")).start()
        assert "127.0.0.9 proxy.muster.internal" in machine.hosts.read_text()
        await site.run(noop("through-the-proxy", [machine]))
        await machine.stop()
    await (await machine.join(proxyServer="")).start()
    assert machine.hosts.read_text() == "127.0.0.1 localhost\n"
