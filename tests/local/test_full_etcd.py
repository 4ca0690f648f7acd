"""An etcd that has really reached its quota."""

import asyncio
import shutil

import pytest

from muster.admin.doctor import run_checks
from muster.cli.main import run
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.kube.errors import StorageFull
from muster.local.children import stop_all
from muster.local.controlplane import ControlPlane, Etcd
from muster.local.folder import FleetFolder, SupervisorStatus
from muster.local.lifecycle import configure
from tests.support.objects import CONFIG_MAPS, config_map


@pytest.fixture
def small_fleet(programs, tmp_path):
    """The folder of a local fleet, with its etcd and its hub's control plane, which the test starts."""
    folder = FleetFolder(tmp_path / "fleet")
    ports = configure(folder, 0, None, None).ports
    etcd = Etcd(programs, folder.path, ports["etcd"], ports["etcd-peer"])
    etcd.child.command.append(f"--quota-backend-bytes={16 << 20}")
    plane = ControlPlane(etcd, "hub", ports["hub"], hub=True)
    yield folder, etcd, plane
    stop_all([plane.api_server, etcd.child], grace_seconds=0)
    shutil.rmtree(folder.path / "etcd")


@pytest.mark.slow
async def test_doctor_and_up_name_the_quota_and_a_restart_makes_room(small_fleet, capsys):
    folder, etcd, plane = small_fleet

    async def start():
        etcd.child.start()
        plane.api_server.start()
        await plane.wait_until_ready()

    async def fill():
        for number in range(100):
            await hub.apply(CONFIG_MAPS, config_map("big", "default", key=f"{number:03}" * 300_000))

    async def checks_with_errors():
        return {each.check: each for each in (await run_checks(hub)).findings if each.level == "error"}

    await start()
    async with Client(plane.connection) as hub:
        await install_hub(hub)
        assert (await checks_with_errors()).keys() == {"processes"}
        with pytest.raises(StorageFull, match=r"storage quota.*alarm disarm"):
            await fill()
        errors = await checks_with_errors()
        assert errors.keys() == {"storage"}
        assert "quota" in errors["storage"].problem
        assert "etcdctl defrag" in errors["storage"].fix

        with folder.lock():  # This process stands in for the supervisor.
            folder.write_status(SupervisorStatus(folder.supervisor_pid(), 10**6))
            assert await asyncio.to_thread(run, ["up", "--detach", f"--dir={folder.path}"]) == 1
        assert "storage quota of 8 GiB" in capsys.readouterr().err

        before = await hub.get(CONFIG_MAPS, "big", "default")
        stop_all([plane.api_server, etcd.child], grace_seconds=0)
        await start()
        assert (await hub.get(CONFIG_MAPS, "big", "default")).json() == before.json()
        await hub.create(CONFIG_MAPS, config_map("after", "default"))
