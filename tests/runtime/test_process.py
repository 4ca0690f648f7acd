"""A whole process: its endpoints, logs, events and shutdown."""

import asyncio
import json
import logging
import signal
import subprocess
import sys

import aiohttp
import pytest

from muster.api.builtin import EVENTS, LEASES
from muster.errors import MusterError
from muster.local.ports import free_port
from muster.runtime import health, logs
from muster.runtime.events import Recorder
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import eventually

SERVICE = """
import pathlib, sys
from muster.kube import kubeconfig
from muster.kube.client import Client
from muster.runtime import logs
from muster.runtime.controller import Controller
from muster.runtime.manager import Manager
from muster.runtime.process import as_leader, run_service
from tests.support.objects import CONFIG_MAPS

path, namespace, port = sys.argv[1:]

class Idle(Controller):
    name = "idle"
    async def reconcile(self, key):
        logs.info("seen", key=key)

class Service:
    def problems(self):
        return []
    async def run(self):
        async with Client(kubeconfig.load([pathlib.Path(path)])) as client:
            manager, controller = Manager(client), Idle()
            controller.watch(manager.informers.of(CONFIG_MAPS, namespace))
            await as_leader(lambda: manager.run([controller]), client, ["a", "b"], namespace)

logs.configure(format="json")
run_service(Service, ("127.0.0.1", int(port)))
"""


async def fetch(port, path):
    try:
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
            return response.status, await response.text()
    except aiohttp.ClientConnectorError:
        raise AssertionError("not listening") from None


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_a_service_reports_metrics_and_stops_cleanly(
    hub, hub_plane, hub_namespace, pytestconfig, number
):
    await hub.create(CONFIG_MAPS, config_map("a", hub_namespace))
    port = free_port()
    command = [sys.executable, "-c", SERVICE, hub_plane.kubeconfig, hub_namespace, str(port)]

    async def metrics_after_a_reconcile():
        _, text = await fetch(port, "/metrics")
        return 'muster_reconciles_total{controller="idle",result="ok"} 1.0' in text and text

    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stderr=subprocess.PIPE) as process:
        try:
            metrics = await eventually(metrics_after_a_reconcile)
            process.send_signal(number)
            _, output = process.communicate(timeout=30)
        finally:
            process.kill()
    assert 'muster_leader{lease="b"} 1.0' in metrics
    assert f'muster_api_requests_total{{code="200",method="GET",server="{hub.server}"}}' in metrics
    assert process.returncode == 0
    messages = [json.loads(line)["message"] for line in output.splitlines()]
    assert messages == ["became leader", "became leader", "seen", "stopped"]
    assert [lease.spec.holder_identity for lease in await hub.list(LEASES, hub_namespace)] == ["", ""]


async def test_problems_fail_readiness_but_not_liveness(background):
    port, problems = free_port(), ["cold cache"]
    background.start(health.serve("127.0.0.1", port, lambda: problems))
    assert await eventually(lambda: fetch(port, "/healthz")) == (200, "ok\n")
    assert await fetch(port, "/readyz") == (503, "cold cache\n")
    problems.clear()
    assert await fetch(port, "/readyz") == (200, "ok\n")
    with pytest.raises(MusterError, match=f"cannot listen on 127.0.0.1:{port}"):
        await asyncio.wait_for(health.serve("127.0.0.1", port, list), 30)


async def test_an_event_is_truncated_and_sent_after_one_that_is_rejected(hub, hub_namespace, background):
    recorder, obj = Recorder(hub), await hub.create(CONFIG_MAPS, config_map("a", hub_namespace))
    background.start(recorder.run())
    recorder.record("not a name", CONFIG_MAPS, obj, "Refused", "")
    recorder.record("tests", CONFIG_MAPS, obj, "Noted", "€" * 1000, warning=True)
    [event] = [obj.json() for obj in await eventually(lambda: hub.list(EVENTS, hub_namespace))]
    assert (event["reason"], event["type"], event["note"]) == ("Noted", "Warning", "€" * 341)


@pytest.fixture
def logged(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield lambda: capsys.readouterr().err.splitlines()
    logging.getLogger("muster").setLevel(logging.NOTSET)


def test_text_logs_take_one_line_unless_there_is_a_bug(logged):
    logs.configure()
    logs.debug("hidden")
    logs.failure("failed", MusterError("two\nlines"), key="a")
    assert [line.partition(" ")[2] for line in logged()] == ['warning failed key="a" error="two\\nlines"']
    logs.failure("failed", KeyError("bug"))
    assert logged()[-1] == "KeyError: 'bug'"


def test_json_logs_take_any_field(logged):
    logs.configure("debug", "json")
    logs.debug("read", message="mine", path="caf\udce9", error=KeyError(1))
    [line] = map(json.loads, logged())
    del line["time"]
    assert line == {
        "level": "debug",
        "message": "read",
        "field_message": "mine",
        "path": "caf\udce9",
        "error": "1",
    }
