"""The node and operation commands, against a hub whose agents run in this process."""

import asyncio
import signal
import subprocess
import sys
from functools import partial

import pytest

from muster.api.node import FLEET_NODES
from muster.cli.operation.progress import show_progress
from muster.node import config_file
from muster.runtime.tasks import gather_all
from tests.support.commands import muster
from tests.support.nodes import noop, shell
from tests.support.processes import is_running
from tests.support.waiting import eventually, unique


@pytest.fixture
def run(hub_plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(hub_plane.kubeconfig))
    return muster


def start(*arguments):
    command = [sys.executable, "-m", "muster", *arguments]
    return asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


async def test_without_nats_the_commands_say_how_to_get_it(bare_site, run):
    for output in await gather_all(
        run("node", "token", status=1), run("node", "exec", "n", "--", "id", status=1)
    ):
        assert "apt install nats-server" in output


@pytest.mark.slow
async def test_exec_passes_on_exact_bytes_and_the_exit_status_and_stops_with_its_caller(site, hub, run, gate):
    node = await site.node(oplog={"stepLimit": "4Ki"})
    script = r'printf "%s|" "$@"; printf "\377\r\n" >&2; exit 7'
    process = await start("node", "exec", node.name, "--", "sh", "-c", script, "sh", "--", "-x", "$é")
    assert (*await process.communicate(), process.returncode) == ("--|-x|$é|".encode(), b"\xff\r\n", 7)
    assert "part of its output is missing" in await run(
        "node", "exec", node.name, "--", "seq", 999999, status=1
    )

    process = await start("node", "exec", node.name, "--", "sh", "-c", f"echo live; {gate.script}")
    assert await process.stdout.readline() == b"live\n"
    await gate.reached()
    process.send_signal(signal.SIGINT)
    assert (await process.communicate(), process.returncode) == ((b"", b""), 130)
    await eventually(lambda: not is_running(gate.visitors[0]))


async def test_an_operation_is_followed_cancelled_and_retried(site, hub, run, gate):
    node = await site.node()
    steps = shell("first", [node], "echo one"), shell("second", [node], f"echo two; {gate.script}")
    name = (await site.begin(*steps)).name
    operation = partial(run, "operation")
    following = await start("operation", "logs", name, "--follow")
    await following.stdout.readuntil(b"\ntwo\n")
    assert await operation("cancel", name) == f"{name} has ended: Cancelled.\n"
    assert b"Cancelled after" in (await following.communicate())[0]

    gate.open()
    assert (await operation("retry", name)).endswith(f"[2/2] second: done\n{name} has succeeded.\n")
    listed, described, part = await gather_all(
        operation("list"), operation("describe", name), operation("logs", name, "--step=first", "--offset=4")
    )
    assert listed.splitlines()[1].split()[:4] == [name, name, "Succeeded", "2/2"]
    assert [line.split()[3:5] for line in described.splitlines()[-2:]] == [
        ["1", "Cancelled"],
        ["2", "Succeeded"],
    ]
    assert part.splitlines()[1].endswith("Z exec, attempt 1")
    assert part.splitlines()[1][0].isdigit()


async def test_a_machine_is_joined_listed_described_and_removed(site, hub, run, tmp_path):
    name, file = unique("n"), tmp_path / "node.yaml"
    token = (await run("node", "token", "--name", name)).splitlines()[0]
    assert name in await run("node", "token", "--list")
    paths = ["--config", file, "--state-dir", tmp_path / "state", "--hosts-file", tmp_path / "hosts"]
    output = await run("node", "join", token, "--name", name, "--region=eu", "--no-service", *paths)
    assert f"muster node agent --config {file}" in output
    config = config_file.parse(config_file.read_values(file), "node.yaml")
    assert (config.agent_id, config.region, config.allow_exec) == (name, "eu", False)
    assert (config.state_dir, config.hosts_file) == (tmp_path / "state", tmp_path / "hosts")

    listed, described = await gather_all(run("node", "list"), run("node", "describe", name))
    assert listed.splitlines()[1].split()[0] == name
    assert (await hub.get(FLEET_NODES, name)).spec.public_key in described
    assert "credentials are revoked" in await run("node", "remove", name)
    assert await hub.find(FLEET_NODES, name) is None


async def test_progress_says_that_an_operation_waits_for_its_target(site, gate, capsys):
    node, target, printed = await site.node(), unique("t"), []

    def output():
        printed.append(capsys.readouterr().out)
        return "".join(printed)

    first = await site.begin(shell("hold", [node], gate.script), target=target)
    await gate.reached()
    second = await site.begin(noop("waiting", [node]), target=target)
    progress = site.background.start(show_progress(site.hub, second))
    await eventually(output)
    gate.open()
    await progress
    # The status message of a step with this name also starts with "waiting".
    unnumbered = [line for line in output().splitlines() if not line.startswith("[1/1] ")]
    assert unnumbered == [f"Waiting for the operation {first.name}"]
