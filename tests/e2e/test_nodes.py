import json
import os
import signal

import pytest

from tests.e2e.conftest import Fleet
from tests.support.nats import require_nats
from tests.support.waiting import eventually


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_machine_joins_a_local_fleet_and_survives_its_restart(installed, kubectl_path, tmp_path):
    require_nats()
    fleet, config = Fleet(installed / "muster", kubectl_path, tmp_path / "my fleet"), tmp_path / "n 1.yaml"
    hosts, agent = tmp_path / "hosts", None
    hosts.write_bytes(b"::1 localhost")
    try:
        fleet.run("up", "--detach", "--clusters=0")
        token = fleet.run("node", "token").stdout
        where = ["--config", config, "--state-dir", "state", "--hosts-file", hosts]
        fleet.run("node", "join", "-", "--name=n1", *where, "--allow-exec", "--no-service", stdin=token)
        agent = fleet.start("node", "agent", "--config", config, "--proxy-server=127.0.0.1")
        await eventually(lambda: fleet.run("node", "list").stdout.split()[6:8] == ["n1", "Ready"])
        assert hosts.read_bytes().startswith(b"::1 localhost\n127.0.0.1 proxy.muster.internal")

        os.kill(fleet.children()["nats"], signal.SIGKILL)
        await eventually(lambda: fleet.children().get("nats"))
        assert fleet.run("node", "exec", "n1", "--", "echo", "hello").stdout == "hello\n"
        fleet.run("down")
        fleet.run("up", "--detach")
        fleet.run("node", "exec", "n1", "--", "false", status=1)
        assert "false exited with 1" in fleet.run("node", "describe", "n1").stdout

        fleet.run("node", "remove", "n1")
        assert json.loads(fleet.run("node", "list", "-o", "json").stdout)["items"] == []
        assert any("revoked" in line for line in agent.stdout)
        agent.terminate()
        assert "Traceback" not in agent.communicate()[0]
        assert agent.returncode == 0
    finally:
        if agent:
            agent.kill()
        fleet.run("down", "--purge")
    assert not fleet.folder.exists()
