import asyncio
import time

import msgspec
import pytest
from msgspec.structs import replace

from muster.admin.nodes import enrolment
from muster.admin.nodes.nats import require_authority
from muster.api.builtin import LEASES, SECRETS
from muster.api.conditions import find
from muster.api.node import ADDRESSES_FOUND, CLUSTER_LABEL, FLEET_NODES, NAMESPACE, READY, REGION_LABEL
from muster.bus import subjects
from muster.bus.keys import Key, expiry_of
from muster.bus.link import NotAdmitted
from muster.bus.messages import Grant, Renewal
from muster.bus.tokens import secret_name, token_id
from muster.errors import MusterError
from muster.node.identity import load_identity
from muster.node.service import NodeAgent
from tests.support.nodes import noop
from tests.support.waiting import eventually, gone, unique


async def test_a_machine_joins_reports_and_says_when_it_stops(site, hub):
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


async def test_what_a_token_cannot_do(site, hub):
    brief = await site.token(1)
    first = await site.machine().join()
    revoked = await site.token()
    await enrolment.revoke_token(hub, token_id(Key(revoked.seed).public))
    newer, terms = await enrolment.new_token(hub, 600)
    data = {"terms.json": msgspec.json.encode(replace(terms, format=2))}
    await hub.patch(SECRETS, secret_name(token_id(terms.key)), NAMESPACE, {"data": data})
    for machine, token, settings, cause in [
        (site.machine(), newer, {}, "from a newer Muster"),
        (site.machine(first.name), None, {}, "another machine is the node"),
        (first, None, {"agentID": "renamed"}, f"is the node {first.name} already"),
        (site.machine(), revoked, {}, "expired or been revoked"),
        (site.machine(), await site.token(node="other"), {}, "for the node other alone"),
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


async def test_removal_revokes_for_good_and_the_machine_can_join_anew(site, hub):
    machine, bystander = await site.machine().join(), await site.node()
    link, old_key = machine.link(), machine.key.public
    await hub.patch(FLEET_NODES, machine.name, "", {"metadata": {"labels": {CLUSTER_LABEL: "edge"}}})
    with pytest.raises(MusterError, match="part of the cluster edge"):
        await enrolment.remove_nodes(hub, [bystander.name, machine.name], force=False, timeout=60)
    async with link.once():
        await link.ask(subjects.to_hub(old_key, subjects.LEASE), Renewal(0), Grant)
        await enrolment.remove_nodes(hub, [machine.name], force=True, timeout=60)
        await eventually(lambda: link._closed.is_set())
    await gone(hub, LEASES, machine.name, NAMESPACE)

    site.nats.child.kill()
    for file in site.folder.glob("pki/nats/accounts/*"):
        file.unlink()
    site.nats.child.start()
    await site.run(noop("still-served", [bystander]))
    with pytest.raises(NotAdmitted):
        async with link.once():
            pass

    await (await machine.join()).start()
    assert machine.key.public != old_key


async def test_silence_counts_only_while_the_hub_can_hear(nats_site, hub):
    site = nats_site
    await site.start_hub(node_lease_seconds=2)
    await site.admits_nodes()
    silent, never = await site.node(process=True), await site.machine().join()
    await never.reaches("Unknown", "NodeStatusNeverUpdated")

    site.nats.child.kill()
    silent.process.kill()
    await eventually(lambda: site.nats.child.pid is None)
    before = find((await hub.get(FLEET_NODES, silent.name)).status.conditions, READY)
    await asyncio.sleep(2.5)  # Longer than the lease. That nothing happens cannot be waited for.
    assert find((await hub.get(FLEET_NODES, silent.name)).status.conditions, READY) == before

    site.nats.child.start()
    await silent.reaches("Unknown", "NodeStatusUnknown")
    await silent.start()


async def test_an_aging_credential_is_renewed(site, hub):
    machine = await site.machine().join()
    state = machine.config.state_dir
    old = (await require_authority(hub)).node_jwt(machine.key.public, machine.name, 3600)
    replace(load_identity(state), jwt=old).save(state)
    await machine.start()
    await eventually(lambda: expiry_of(load_identity(state).jwt) > time.time() + 300 * 86400)
    async with machine.link().once():
        pass


async def test_a_proxy_stands_in_for_nats_under_its_alias(site):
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
