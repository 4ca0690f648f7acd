"""`muster dashboard` as installed from the wheel."""

import signal

import aiohttp
import pytest

from tests.dashboard.client import DashboardClient
from tests.e2e.conftest import ROOT, Fleet

pytestmark = pytest.mark.slow


@pytest.fixture
def hub_only(installed, kubectl_path, tmp_path):
    fleet = Fleet(installed / "muster", kubectl_path, tmp_path / "my fleet")
    yield fleet
    fleet.run("down", "--purge")


async def refuses(dashboard):
    with pytest.raises(aiohttp.ClientConnectorError):
        await dashboard.page("#/")


async def test_it_runs_in_a_terminal_or_as_part_of_the_fleet(hub_only):
    fleet = hub_only
    assert "no fleet is running" in fleet.run("dashboard", "--detach", status=1).stderr
    assert "cannot go with --port" in fleet.run("dashboard", "--detach", "--port", "80", status=2).stderr
    assert "not a port" in fleet.run("dashboard", "--port", "65536", status=2).stderr
    fleet.run("up", "--detach", "--clusters", "0")
    assert "dashboard" not in fleet.children()

    with fleet.start("dashboard") as process:
        try:
            foreground = DashboardClient(process.stdout.readline().strip())
            await foreground.sees("#/", "No cluster has joined yet")
            for asset in (ROOT / "src/muster/dashboard/static").iterdir():
                async with foreground.request("GET", f"/static/{asset.name}") as response:
                    assert await response.read() == asset.read_bytes()
            async with foreground.stream("#/"):  # An open tab does not delay the exit.
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 0
            assert "Traceback" not in process.stdout.read()
        finally:
            process.kill()

    detached = DashboardClient(fleet.run("dashboard", "--detach").stdout.strip())
    await detached.sees("#/", "No cluster has joined yet")
    assert fleet.run("dashboard", "--detach").stdout.strip() == detached.address
    holders = [
        file
        for file in fleet.folder.rglob("*.*")
        if file.is_file() and detached.token.encode() in file.read_bytes()
    ]
    assert [(file.name, file.stat().st_mode & 0o777) for file in holders] == [("dashboard.url", 0o600)]
    fleet.run("dashboard", "--stop")
    await refuses(detached)

    restarted = DashboardClient(fleet.run("dashboard", "--detach").stdout.strip())
    assert restarted.token != detached.token
    await restarted.sees("#/", "Overview")
    fleet.run("down")
    await refuses(restarted)
