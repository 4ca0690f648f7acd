"""`muster migrate` where OCM's programs are plain processes, and the user starts Muster's."""

import asyncio
import re
import shlex
import sys

import pytest

from benchmarks.programs import MUSTER, Muster
from muster.api import builtin
from muster.api.cluster import AGENT_NAMESPACE, AVAILABLE, CLUSTERS
from muster.api.klusterlet import BOOTSTRAP_SECRET
from muster.api.placement import DECISIONS, PLACEMENTS
from muster.local.children import Child, stop_all
from tests.interop.fleet import running
from tests.interop.moving import Delivered
from tests.support.commands import muster
from tests.support.waiting import eventually, reaches


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("move"), ocm, ocm, ocm, ["east"]) as fleet:
        yield fleet


async def guided(side, kubeconfig, start, *options):
    """Runs the command, and calls `start` with what it has said once it asks for that."""
    command = sys.executable, "-m", "muster", "migrate", side, "--yes", f"--kubeconfig={kubeconfig}", *options
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*command, **pipes, stderr=asyncio.subprocess.STDOUT)
    said = ""
    while not re.search(r"\] Now start.*Waiting", said, re.DOTALL):
        line = await process.stdout.readline()
        assert line, said
        said += line.decode()
    start(said)
    said += (await process.communicate())[0].decode()
    assert process.returncode == 0, said
    return said


async def test_the_hub_and_then_the_agent_move_over_and_nothing_is_touched(fleet, hub, cluster):
    delivered = await Delivered(hub, cluster, "east", with_addon=False).make()
    before, team = await delivered.state(), delivered.replicas.metadata.namespace
    on_hub = "migrate", "hub", "--kubeconfig", fleet.hub.kubeconfig
    assert "Changes to workloads:\n  none" in await muster(*on_hub, "--dry-run")

    # OCM ignores a spread policy. Muster cannot meet this one, since the cluster has no such label.
    rule = {"topologyKey": "zone", "topologyKeyType": "Label", "whenUnsatisfiable": "DoNotSchedule"}
    spec = {"numberOfClusters": 1, "spreadPolicy": {"spreadConstraints": [rule]}}
    await hub.create(PLACEMENTS, PLACEMENTS.body("spread", team, spec=spec))
    await reaches(hub, PLACEMENTS, "spread", team, "PlacementSatisfied")
    refusal = await muster(*on_hub, status=1)
    assert f"Placement {team}/spread would lose east" in refusal
    assert "--accept-changes" in refusal
    assert "no ClusterManager" in await muster(*on_hub, "--image=muster:1", status=1)
    assert not await hub.list(builtin.ADMISSION_POLICIES)

    stop_all(fleet.hub_programs)
    await guided("hub", fleet.hub.kubeconfig, lambda _: fleet.run_hub(Muster()), "--accept-changes")

    async def as_forecast():
        (decision,) = await hub.list(
            DECISIONS, team, labels="cluster.open-cluster-management.io/placement=spread"
        )
        return not decision.status.decisions

    await eventually(as_forecast)
    await delivered.catch_up()
    assert await delivered.state() == before

    config = fleet.clusters["east"].kubeconfig
    bootstrap = fleet.bootstrap.read_bytes()
    renamed = {"kubeconfig": bootstrap.replace(b"https://127.0.0.1", b"https://localhost")}
    await cluster.create(
        builtin.SECRETS, builtin.SECRETS.body(BOOTSTRAP_SECRET, AGENT_NAMESPACE, data=renamed)
    )
    assert "would have to join again" in await muster("migrate", "agent", "--kubeconfig", config, status=1)
    await cluster.patch(
        builtin.SECRETS, BOOTSTRAP_SECRET, AGENT_NAMESPACE, {"data": {"kubeconfig": bootstrap}}
    )
    assert "the records of 2 works" in await muster("migrate", "agent", "--kubeconfig", config, "--dry-run")

    def start_as_told(said):
        (fleet.folder / BOOTSTRAP_SECRET).write_bytes(bootstrap)
        words = shlex.split(re.findall(r"^ +muster (agent .*)", said, re.MULTILINE)[-1])
        fleet.start(Child("agent", [MUSTER, *words], fleet.folder / "agent.log", {"KUBECONFIG": str(config)}))

    stop_all([fleet.agents["east"]])
    await guided("agent", config, start_as_told)
    await delivered.catch_up()
    await reaches(hub, CLUSTERS, "east", "", AVAILABLE)
    assert await delivered.state() == before
    await delivered.follows_edits()
    for item in fleet.hub.kubeconfig, config:
        await muster("doctor", "--kubeconfig", item, "--strict")
