"""An agent with several hubs. The first is reached through a proxy, so that it can be cut off."""

import asyncio

import pytest

from muster.admin.membership import acceptance, tokens
from muster.agent.registration.failover import HubSelector
from muster.agent.registration.hub_candidates import HubCandidate, best_candidate
from muster.agent.registration.identity_store import IdentityStore
from muster.agent.settings import AgentSettings
from muster.api.cluster import CLUSTERS
from muster.api.work import WORKS
from muster.errors import UsageError
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.hub_setup import install_hub
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.kube.kubeconfig import Connection
from muster.local.ports import free_port
from tests.support.objects import CONFIG_MAPS, config_map, work
from tests.support.planes import start_plane, stop_plane
from tests.support.proxy import TcpProxy
from tests.support.waiting import eventually, reaches, unique


@pytest.mark.parametrize(
    ("candidates", "chosen"),
    [
        ([HubCandidate("a"), HubCandidate("b")], "a"),
        ([HubCandidate("a", "down"), HubCandidate("b"), HubCandidate("c")], "b"),
        ([HubCandidate("a", last_resort=True), HubCandidate("b")], "b"),
        ([HubCandidate("a", last_resort=True), HubCandidate("b", "down")], "a"),
        ([HubCandidate("a", "denied", denied=True)], None),
    ],
)
def test_the_first_usable_hub_is_chosen(candidates, chosen):
    assert getattr(best_candidate(candidates), "hub", None) == chosen


def test_one_hub_cannot_be_its_own_standby(tmp_path):
    path = tmp_path / "hub"
    path.write_bytes(kubeconfig.render(Connection("https://127.0.0.1:1"), {"token": "t"}))
    with pytest.raises(UsageError, match="two bootstrap kubeconfigs name"):
        HubSelector(AgentSettings(cluster_name="c", bootstrap_kubeconfig=path, standby_kubeconfigs=(path,)))


@pytest.fixture(scope="module")
def standby_plane(etcd):
    plane = asyncio.run(start_plane(etcd, unique("standby"), install_hub, hub=True))
    yield plane
    stop_plane(plane)


class TwoHubs:
    def __init__(self, member, proxy, standby):
        self.member, self.proxy, self.standby = member, proxy, standby

    def cut_off(self):
        self.proxy.target = f"https://127.0.0.1:{free_port()}"
        self.proxy.cut()

    def reconnect(self):
        self.proxy.target = self.member.hub.server

    async def server(self):
        return (await IdentityStore(self.member.cluster, self.member.settings).load()).connection().server

    async def uses(self, server):
        async def check():
            return await self.server() == server and not self.member.agent.problems()

        await eventually(check)


@pytest.fixture
async def hubs(hub, running_hub, standby_plane, new_member, background, tmp_path):
    settings = HubSettings(controllers=("registration",), leader_election=False)
    background.start(Hub(standby_plane.connection, settings).run())
    async with TcpProxy(hub.server) as proxy, Client(standby_plane.connection) as standby:
        second = tmp_path / "standby.kubeconfig"
        second.write_bytes((await tokens.bootstrap_kubeconfig(standby, 3600))[0])
        member = new_member(standby_kubeconfigs=(second,), hub_timeout_seconds=1)
        member.bootstrap.write_bytes((await tokens.bootstrap_kubeconfig(hub, 3600, proxy.url))[0])
        yield TwoHubs(member, proxy, standby)
        await background.stop_all()


@pytest.mark.slow
async def test_it_fails_over_with_its_objects_and_comes_back_without_a_token(hubs, hub, cluster, namespace):
    member, standby, name = await hubs.member.join(), hubs.standby, unique("w")
    await member.deliver(name, [config_map("moved", namespace, hub="first")])
    await member.deliver(unique("w"), [config_map("left", namespace)])
    uids = {obj.name: obj.metadata.uid for obj in await cluster.list(CONFIG_MAPS, namespace)}
    assert await standby.find(CLUSTERS, member.name) is None

    async def holds(value):
        return (await cluster.get(CONFIG_MAPS, "moved", namespace)).json()["data"] == {"hub": value}

    hubs.cut_off()
    await eventually(lambda: standby.find(CLUSTERS, member.name))
    await acceptance.accept(standby, member.name)
    await standby.create(WORKS, work(name, member.name, [config_map("moved", namespace, hub="second")]))
    await reaches(standby, WORKS, name, member.name, "Applied")
    assert await holds("second")

    hubs.reconnect()
    await member.stop()
    member.bootstrap.write_bytes(
        kubeconfig.render(kubeconfig.load([member.bootstrap]).anonymous(), {"token": "expired"})
    )
    await member.start()
    await hubs.uses(standby.server)  # Neither the first hub's return nor a restart moves it back.

    await acceptance.deny(standby, member.name)
    await hubs.uses(hubs.proxy.url)
    await eventually(lambda: holds("first"))
    assert not await acceptance.pending_requests(hub, member.name)
    assert {
        obj.name: obj.metadata.uid for obj in await cluster.list(CONFIG_MAPS, namespace)
    }.items() >= uids.items()


async def test_it_stays_if_its_hub_returns_before_the_standby_has_accepted_it(hubs):
    member = await hubs.member.join()
    hubs.cut_off()
    await eventually(lambda: acceptance.pending_requests(hubs.standby, member.name))
    hubs.reconnect()
    await member.catch_up()
    await hubs.uses(hubs.proxy.url)


async def test_a_new_agent_skips_an_unreachable_hub_and_keeps_its_one_request(hubs):
    member = hubs.member
    hubs.cut_off()
    await member.start()
    (request,) = await eventually(lambda: acceptance.pending_requests(hubs.standby, member.name))
    await member.stop()
    await member.start()
    await eventually(lambda: any("muster accept" in problem for problem in member.agent.problems()))
    assert await acceptance.pending_requests(hubs.standby, member.name) == [request]
    await acceptance.accept(hubs.standby, member.name)
    await hubs.uses(hubs.standby.server)


async def test_without_a_usable_hub_it_reports_the_problem_of_each(hubs):
    member, second = hubs.member, hubs.member.settings.standby_kubeconfigs[0]
    hubs.cut_off()
    second.write_bytes(kubeconfig.render(kubeconfig.load([second]).anonymous(), {"token": "expired"}))
    await member.start()
    (problem,) = await eventually(
        lambda: [problem for problem in member.agent.problems() if "no hub can be used" in problem]
    )
    assert f"cannot reach {hubs.proxy.url}" in problem
    assert f"{hubs.standby.server} does not accept the bootstrap token" in problem
