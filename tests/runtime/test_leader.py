"""Elections on a real API server. A lease that lasts an hour shows that nobody waited for it to expire."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from muster.api.builtin import LEASES
from muster.kube.client import Client
from muster.local.ports import free_port
from muster.runtime.leader import MAX_STRETCH, Election, LeaseTiming, NotLeader
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.proxy import Gateway, TcpProxy
from tests.support.waiting import eventually

LONG = LeaseTiming(duration=3600, deadline=1800, period=0.05)
SHORT = LeaseTiming(duration=2, deadline=1.5, period=0.1)

# Leads, freezes itself, and tries to write the moment it thaws.
FREEZING_LEADER = """
import asyncio, os, pathlib, signal, sys
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.runtime.leader import Election, NotLeader, LeaseTiming
from tests.support.objects import CONFIG_MAPS, config_map

async def main(path, namespace, duration):
    connection = kubeconfig.load([pathlib.Path(path)])
    async with Client(connection) as leases, Client(connection) as client:
        election = Election(leases, "lease", namespace, LeaseTiming(int(duration), int(duration) * 0.75, 0.1))
        client.transport.write_guard = election.guard

        async def work():
            await client.create(CONFIG_MAPS, config_map("before", namespace))
            os.kill(os.getpid(), signal.SIGSTOP)
            try:
                await client.create(CONFIG_MAPS, config_map("after", namespace))
            except NotLeader:
                os._exit(7)

        await election.lead(work)

asyncio.run(main(*sys.argv[1:]))
"""


class Candidate:
    def __init__(self, client, namespace, background, timing=LONG):
        self.election = Election(client, "lease", namespace, timing)
        self.working, self.times_elected = False, 0
        self.task = background.start(self.election.lead(self._work))

    async def _work(self):
        self.working, self.times_elected = True, self.times_elected + 1
        try:
            await asyncio.Future()
        finally:
            self.working = False


async def elected(*candidates):
    return await eventually(
        lambda: next((candidate for candidate in candidates if candidate.working), None), 20
    )


@pytest.fixture
def frozen_leader(hub_plane, hub_namespace, pytestconfig):
    processes = []

    async def start(duration):
        command = [sys.executable, "-c", FREEZING_LEADER, hub_plane.kubeconfig, hub_namespace, str(duration)]
        processes.append(process := subprocess.Popen(command, cwd=pytestconfig.rootpath))
        await eventually(lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG))
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


async def test_one_leads_at_a_time_and_hands_over_when_it_stops(hub, hub_namespace, background):
    waiting = [Candidate(hub, hub_namespace, background) for _ in range(4)]
    while waiting:
        waiting.remove(leader := await elected(*waiting))
        leader.election.guard()
        assert [candidate.times_elected for candidate in waiting] == [0] * len(waiting)
        await background.stop(leader.task)
        with pytest.raises(NotLeader):
            leader.election.guard()
    lease = await hub.get(LEASES, "lease", hub_namespace)
    assert (lease.spec.holder_identity, lease.spec.lease_transitions) == ("", 3)


async def test_a_lease_that_changed_since_the_last_renewal_is_still_released(hub, hub_namespace):
    async def work():
        await hub.patch(LEASES, "lease", hub_namespace, {"metadata": {"labels": {"a": "b"}}})

    await Election(hub, "lease", hub_namespace, LeaseTiming(3600, 1800, 600)).lead(work)
    assert (await hub.get(LEASES, "lease", hub_namespace)).spec.holder_identity == ""


async def test_a_leader_stops_when_the_lease_is_given_to_another(hub, hub_namespace, background):
    leader = await elected(Candidate(hub, hub_namespace, background))
    await hub.patch(LEASES, "lease", hub_namespace, {"spec": {"holderIdentity": "other"}})
    await eventually(lambda: not leader.working)
    await background.stop(leader.task)
    assert (await hub.get(LEASES, "lease", hub_namespace)).spec.holder_identity == "other"


async def test_moving_the_clock_neither_expires_nor_hands_over_a_live_lease(
    hub, hub_plane, hub_namespace, background, clock
):
    async with Gateway(hub_plane) as gateway, Client(gateway.connection) as observed:
        # It never renews during the test, so a takeover would be possible at any moment.
        leader = await elected(Candidate(hub, hub_namespace, background, LeaseTiming(3600, 1800, 600)))
        standby = Candidate(observed, hub_namespace, background)
        await clock.advance_until(lambda: len(gateway.passed) > 5 or standby.working, 7200)
        leader.election.guard()
        times_elected = leader.times_elected, standby.times_elected
        await background.stop_all()
    assert times_elected == (1, 0)


async def test_a_leader_that_is_cut_off_stops_before_a_rival_starts_even_if_the_lease_is_deleted(
    hub, hub_plane, hub_namespace, background
):
    async with (
        TcpProxy(hub.server) as proxy,
        Client(proxy.route(hub_plane.connection)) as remote,
        Gateway(hub_plane) as gateway,
        Client(gateway.connection) as observed,
    ):
        leader = await elected(Candidate(remote, hub_namespace, background, SHORT))
        rival = Candidate(observed, hub_namespace, background, SHORT)
        await eventually(lambda: len(gateway.passed) > 1)
        proxy.target = f"https://127.0.0.1:{free_port()}"
        proxy.go_silent()
        await hub.delete(LEASES, await hub.get(LEASES, "lease", hub_namespace))
        await elected(rival)
        overlap = leader.working
        await background.stop_all()
    assert not overlap


async def test_one_silent_connection_does_not_cost_the_lease(hub, hub_plane, hub_namespace, background):
    async with TcpProxy(hub.server) as proxy, Client(proxy.route(hub_plane.connection)) as remote:
        leader = await elected(Candidate(remote, hub_namespace, background, LeaseTiming(9, 6, 0.1)))
        proxy.go_silent()
        await eventually(lambda: proxy.connections > 1)
        state = leader.working, leader.times_elected
        await background.stop_all()
    assert state == (True, 1)


async def test_a_leader_that_was_frozen_writes_nothing_when_it_thaws(
    hub, hub_namespace, background, frozen_leader
):
    process = await frozen_leader(2)
    await elected(Candidate(hub, hub_namespace, background))
    process.send_signal(signal.SIGCONT)
    await eventually(lambda: process.poll() is not None)
    assert process.returncode == 7
    assert [obj.name for obj in await hub.list(CONFIG_MAPS, hub_namespace)] == ["before"]


@pytest.mark.parametrize("reaped", [True, False])
async def test_a_dead_holder_on_the_same_host_is_not_waited_for(
    hub, hub_namespace, background, frozen_leader, reaped
):
    process = await frozen_leader(3600)
    process.kill()
    if reaped:
        process.wait()
    assert await elected(Candidate(hub, hub_namespace, background))


def stall(seconds):
    """Keeps the event loop from running, as a lack of CPU does."""
    time.sleep(seconds)


@pytest.mark.slow
async def test_a_starved_leader_keeps_its_work_and_gets_writes_through(
    hub, hub_plane, hub_namespace, background
):
    async def duration():
        return (await hub.get(LEASES, "lease", hub_namespace)).spec.lease_duration_seconds

    async def starve():
        while True:
            stall(0.3)
            await asyncio.sleep(0)

    async def back_to_normal():
        return await duration() == SHORT.duration

    async with Client(hub_plane.connection) as leases, Client(hub_plane.connection) as guarded:
        leader = await elected(Candidate(leases, hub_namespace, background, SHORT))
        guarded.transport.write_guard = leader.election.guard
        stall(SHORT.duration)
        with pytest.raises(NotLeader):
            leader.election.guard()
        starving = background.start(starve())
        await eventually(lambda: guarded.create(CONFIG_MAPS, config_map("a", hub_namespace)))
        assert await duration() == SHORT.duration * MAX_STRETCH
        await background.stop(starving)
        await eventually(back_to_normal)
        state = leader.working, leader.times_elected
        await background.stop_all()
    assert state == (True, 1)


async def test_a_stalled_leader_starts_afresh_if_another_has_led_meanwhile(
    hub, hub_plane, hub_namespace, background
):
    async def lead_briefly():
        async with Client(hub_plane.connection) as client:
            await Election(client, "lease", hub_namespace, SHORT).lead(lambda: asyncio.sleep(0))

    leader = await elected(Candidate(hub, hub_namespace, background, SHORT))
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(asyncio.run, lead_briefly()).result()
    await eventually(lambda: leader.times_elected == 2)


def test_a_stretched_lease_has_a_later_deadline_but_a_hold_does_not():
    assert [LeaseTiming().deadline_for(seconds) for seconds in (1, 15, 30, 60, 2**31 - 1)] == [
        10,
        10,
        20,
        40,
        10,
    ]
