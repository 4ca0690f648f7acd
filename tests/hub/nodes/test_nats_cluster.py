"""Three NATS servers, set up as the manual says."""

import signal
from contextlib import suppress

import pytest

from muster.admin.nodes import fleet_nodes
from muster.admin.nodes.nats import require_authority
from muster.bus.link import AuthenticationFailed, NatsLink, NoReply, Route
from muster.local.children import Child
from muster.local.ports import free_port
from muster.pki.authority import issue, new_authority
from muster.runtime.tasks import gather_all
from tests.support.commands import muster
from tests.support.nats import require_nats
from tests.support.nodes import noop, shell
from tests.support.waiting import eventually


class NatsCluster:
    def __init__(self, site, page):
        self.site, self._ports, self.servers = site, [], []
        while len(self._ports) < 6:
            self._ports.append(free_port(self._ports))
        self.addresses = [f"127.0.0.1:{port}" for port in self._ports[:3]]
        self._template = next(block for block in page.split("```") if "server_name" in block)

    async def start(self, *arguments, files=()):
        folder = self.site.folder / "nats"
        await muster(
            "node", "nats-setup", *arguments, "-o", folder, "--kubeconfig", self.site.plane.kubeconfig
        )
        for name, content in files:
            assert not (folder / name).exists()
            (folder / name).write_bytes(content)
        routes = [f"127.0.0.1:{port}" for port in self._ports[3:]]
        for n in range(3):
            changes = {f"nats{other + 1}.example.com:6222": routes[other] for other in range(3)}
            changes |= {"0.0.0.0:4222": self.addresses[n], "0.0.0.0:6222": routes[n], "10s": "1s"}
            changes |= {"nats1": f"nats{n}", "/etc/nats": str(folder), "/var/lib/nats": f"{folder}/{n}"}
            text = self._template
            for old, new in changes.items():
                text = text.replace(old, new)
            assert "0.0.0.0" not in text
            assert "example.com" not in text
            (folder / f"{n}.conf").write_text(text)
            self.servers.append(Child("nats", [require_nats(), "-c", f"{n}.conf"], folder / f"{n}.log"))
            self.servers[-1].start()
        self.site.children += self.servers


@pytest.fixture
def nats_cluster(bare_site, pytestconfig):
    return NatsCluster(bare_site, (pytestconfig.rootpath / "docs/guides/nats.md").read_text())


@pytest.mark.slow
async def test_operations_continue_as_each_server_is_lost_in_turn(nats_cluster, gate):
    site = nats_cluster.site
    await nats_cluster.start("--server", ",".join(nats_cluster.addresses))
    site.hub_process("--nats", ",".join(f"tls://{address}" for address in nats_cluster.addresses))
    busy, idle = await gather_all(site.node(), site.node())
    held = await site.begin(shell("across", [busy], gate.script))
    await gate.reached()
    # Wherever the hub and the nodes began, each loses its server at least once.
    for server in nats_cluster.servers:
        server.kill()
        await site.run(noop("with-two", [idle]))
        server.start()
    gate.open()
    await site.ends(held)
    assert len(gate.visitors) == 1


async def test_a_hub_with_no_flag_finds_its_own_addresses_and_every_server_learns_of_a_removal(
    nats_cluster, hub
):
    site, unreachable = nats_cluster.site, f"127.0.0.1:{free_port()}"
    await site.start_hub()  # As in a pod, it runs before NATS is set up.
    await nats_cluster.start("--server", unreachable, "--hub-server", ",".join(nats_cluster.addresses))
    assert (await site.token()).servers == [unreachable]
    machine = await site.machine().join(await site.token(servers=nats_cluster.addresses))
    route = Route(nats_cluster.addresses[:1], (await require_authority(hub)).ca)

    async def admits():
        with suppress(NoReply):
            try:
                async with NatsLink(route, machine.link().login).connect_once():
                    return "yes"
            except AuthenticationFailed:
                return "no"

    async def answer_is(wanted):
        return await admits() == wanted

    await eventually(lambda: answer_is("yes"))
    nats_cluster.servers[0].kill()
    await fleet_nodes.remove_nodes(hub, [machine.name], force=False, timeout=60)
    nats_cluster.servers[0].start()
    await eventually(lambda: answer_is("no"))


@pytest.mark.slow
async def test_servers_with_a_custom_ca_work_and_a_node_fails_over_from_a_frozen_one(nats_cluster, tmp_path):
    site, ca = nats_cluster.site, new_authority("theirs")
    pair = issue(ca, "nats", hosts=["127.0.0.1"])
    (tmp_path / "ca.pem").write_bytes(ca.key + ca.certificate.replace(b"\n", b"\r\n"))
    files = [("ca.crt", ca.certificate), ("tls.crt", pair.certificate), ("tls.key", pair.key)]
    await nats_cluster.start(
        "--server", ",".join(nats_cluster.addresses), "--ca", tmp_path / "ca.pem", files=files
    )
    assert (await site.token()).ca == ca.certificate.decode()
    await site.start_hub()
    node = await site.node(process=True)
    used = next(
        n for n, address in enumerate(nats_cluster.addresses) if address in node.process.log.read_text()
    )
    nats_cluster.servers[used].send(signal.SIGSTOP)
    operation = await site.begin(noop("elsewhere", [node]))
    await eventually(lambda: "lost NATS" in node.process.log.read_text())
    await site.ends(operation)
