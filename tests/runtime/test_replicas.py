"""Replicas of `muster hub` and `muster agent`, as processes. How long a takeover takes is for the benchmarks."""

import asyncio
import signal
import time

import pytest

from benchmarks.programs import MUSTER
from muster.admin.membership import acceptance
from muster.api.builtin import LEASES
from muster.api.cluster import HUB_NAMESPACE, SETS
from muster.local.children import Child, stop_all
from muster.runtime.leader import Election, LeaseTiming
from tests.support.objects import CONFIG_MAPS, config_map, read
from tests.support.waiting import eventually, reaches, unique

pytestmark = pytest.mark.real  # Also those that ask for their servers by name.


class Replicas:
    def __init__(self, client, namespace, prefix, arguments, folder):
        self._client, self._namespace, self._prefix = client, namespace, prefix
        self._command, self._folder = [MUSTER, *arguments], folder
        self.all = []

    def add(self):
        self.all.append(child := Child("replica", self._command, self._folder / f"{unique('replica')}.log"))
        child.start()
        return child

    async def standby(self):
        child = self.add()
        await logged(child, "standing by")
        return child

    async def led_by(self, child):
        async def check():
            leases = await self._client.list(LEASES, self._namespace)
            holders = [lease.spec.holder_identity for lease in leases if lease.name.startswith(self._prefix)]
            return {holder.rpartition("_")[2] for holder in holders} - {""} == {str(child.pid)}

        await eventually(check)


def logged(child, words):
    return eventually(lambda: words in child.log.read_text())


@pytest.fixture
async def hubs(hub, hub_plane, tmp_path):
    replicas = Replicas(
        hub, HUB_NAMESPACE, "muster-hub-", ["hub", "--kubeconfig", hub_plane.kubeconfig], tmp_path
    )

    async def check_reconciles():
        made = await hub.create(SETS, SETS.body(unique("set"), spec={}))
        await reaches(hub, SETS, made.name, "", "ClusterSetEmpty")
        await hub.delete(SETS, made)

    replicas.check_reconciles, replicas.first = check_reconciles, replicas.add()
    yield replicas
    stop_all(replicas.all)


@pytest.fixture
async def agents(hub, cluster, cluster_plane, namespace, running_hub, new_member, tmp_path):
    member = new_member()
    await member.write_bootstrap()
    arguments = [
        "agent",
        f"--cluster-name={member.name}",
        f"--kubeconfig={cluster_plane.kubeconfig}",
        f"--bootstrap-kubeconfig={member.bootstrap}",
        f"--namespace={namespace}",
    ]
    replicas = Replicas(cluster, namespace, "muster-agent", arguments, tmp_path)

    async def check_reconciles():
        replicas.version = unique("v")
        await member.deliver("app", [config_map("app", namespace, version=replicas.version)])

    replicas.check_reconciles, replicas.first = check_reconciles, replicas.add()
    try:
        await acceptance.get_cluster(hub, member.name, 60)
        await acceptance.accept(hub, member.name)
        yield replicas
    finally:
        stop_all(replicas.all)


@pytest.fixture(params=["hubs", "agents"])
def replicas(request):
    return request.getfixturevalue(request.param)


@pytest.mark.slow
async def test_a_standby_takes_over_after_a_clean_stop_and_after_a_kill(replicas):
    leader = replicas.first
    for number in signal.SIGTERM, signal.SIGKILL:
        await replicas.led_by(leader)
        standby = await replicas.standby()
        await replicas.check_reconciles()
        assert "became leader" not in standby.log.read_text()
        leader.send(number)
        leader = standby
    await replicas.led_by(leader)
    await replicas.check_reconciles()
    await eventually(lambda: "stopped" in replicas.first.last_log_line())


@pytest.mark.slow
async def test_a_hub_that_thaws_stands_by(hubs):
    await hubs.led_by(hubs.first)
    second = await hubs.standby()
    hubs.first.send(signal.SIGSTOP)
    await hubs.led_by(second)
    await hubs.check_reconciles()
    hubs.first.send(signal.SIGCONT)
    await logged(hubs.first, "standing by")
    await hubs.led_by(second)
    second.send(signal.SIGTERM)
    await hubs.led_by(hubs.first)
    await hubs.check_reconciles()


@pytest.mark.slow
async def test_a_hub_that_is_starved_keeps_its_leases_and_progresses(hubs, background):
    async def starve():
        """It runs for a sixtieth of the time, with pauses that are longer than a lease's deadline."""
        try:
            while True:
                hubs.first.send(signal.SIGSTOP)
                await asyncio.sleep(12)
                hubs.first.send(signal.SIGCONT)
                await asyncio.sleep(0.2)
        finally:
            hubs.first.send(signal.SIGCONT)

    await hubs.led_by(hubs.first)
    await hubs.check_reconciles()
    starving = background.start(starve())
    for _ in range(3):
        await hubs.check_reconciles()
    await background.stop(starving)
    log = hubs.first.log.read_text()
    assert (log.count("hub is running"), log.count("lost leadership")) == (1, 0)


@pytest.mark.slow
async def test_an_agent_that_thaws_does_not_reapply_its_stale_work(agents, cluster, namespace):
    """Its watch tells it that the object has drifted from the work that it last knew."""
    await agents.check_reconciles()
    second = await agents.standby()
    agents.first.send(signal.SIGSTOP)
    await agents.led_by(second)
    await agents.check_reconciles()
    before = await read(cluster, CONFIG_MAPS, "app", namespace)
    assert before["data"] == {"version": agents.version}
    agents.first.send(signal.SIGCONT)
    await logged(agents.first, "standing by")
    assert await read(cluster, CONFIG_MAPS, "app", namespace) == before
    await agents.led_by(second)


async def test_the_later_leases_of_a_dead_holder_expire_while_the_first_is_awaited(
    hub, hub_namespace, background
):
    timing, done = LeaseTiming(3600, 1800, 0.05), asyncio.Event()
    for name, seconds in ("a", 3600), ("b", 1):
        spec = {"holderIdentity": "elsewhere", "leaseDurationSeconds": seconds}
        await hub.create(LEASES, LEASES.body(name, hub_namespace, spec=spec))
    outer, inner = (Election(hub, name, hub_namespace, timing) for name in "ab")

    async def work():
        assert await inner._try_acquire(), "it has to wait for this lease all over again"
        done.set()

    task = background.start(outer.lead(work, [inner]))
    await eventually(lambda: inner._observed and time.monotonic() - inner._observed_at > 1)
    await hub.patch(LEASES, "a", hub_namespace, {"spec": {"holderIdentity": ""}})
    await asyncio.wait_for(task, 30)
    assert done.is_set()
