"""Each of clusteradm's commands on Muster's hub. docs/reference/clusteradm.md has the table."""

import asyncio
import json
import os
import subprocess
from contextlib import suppress
from functools import partial

import pytest

from benchmarks.programs import Muster
from muster.api import builtin
from muster.api.addon import ADDONS
from muster.api.cluster import AGENT_NAMESPACE, AVAILABLE, BOOTSTRAP_ACCOUNT, CLUSTERS, HUB_NAMESPACE, SETS
from muster.api.klusterlet import BOOTSTRAP_SECRET
from muster.api.placement import PLACEMENTS
from muster.api.replicaset import REPLICA_SETS, ROLLED_OUT
from muster.install.hub_setup import install_manifests
from muster.install.objects import DEPLOYMENTS
from muster.install.operators import AGENT, HUB, init_manifests, join_manifests
from muster.kube.client import Client
from muster.local.children import stop_all
from muster.operator.service import Operator
from tests.interop.fleet import holds, running
from tests.support.objects import CONFIG_MAPS, config_map
from tests.support.waiting import eventually, gone, reaches


@pytest.fixture(scope="module")
def fleet(ocm, etcd, tmp_path_factory):
    with running(etcd, tmp_path_factory.mktemp("clusteradm"), ocm, Muster(), Muster(), ["east"]) as fleet:
        yield fleet


@pytest.fixture
def on(ocm, tmp_path):
    async def run(plane, line, *more, status=0, timeout=None):
        command = [ocm.programs / "clusteradm", *line.split(), *more]
        environment = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "HOME": str(tmp_path)}
        options = {"env": environment, "capture_output": True, "text": True, "cwd": tmp_path}
        done = await asyncio.to_thread(subprocess.run, command, timeout=timeout, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def adm(on, fleet):
    return partial(on, fleet.hub)


@pytest.fixture
def manifest(tmp_path, namespace):
    (path := tmp_path / "app.json").write_text(json.dumps(config_map("app", namespace)))
    return path


async def test_sets_placements_and_works(adm, hub, cluster, namespace, manifest):
    assert "default bundle" in await adm("version")
    await adm("create clusterset edge")
    await adm("clusterset set edge --clusters east")
    await adm("clusterset bind edge --namespace default")
    assert "east" in await adm("get clusters --clusterset edge")
    await adm("create placement edge --clustersets edge")
    await reaches(hub, PLACEMENTS, "edge", "default", "PlacementSatisfied")
    assert "1 ManagedClusters selected" in await adm("get clustersets")
    assert "east" in await adm("get placements")

    for target in "--clusters east", "--placement default/edge":
        await adm(f"create work app {target} -f", manifest)
        await holds(cluster, "app", namespace, key="value")
        assert "configmaps" in await adm("get works --cluster east")
        await adm("delete work app --cluster east")
        await gone(cluster, CONFIG_MAPS, "app", namespace)
    await adm("create work app --replicaset --placement default/edge -f", manifest)
    await hub.delete(REPLICA_SETS, await reaches(hub, REPLICA_SETS, "app", "default", ROLLED_OUT))
    await gone(cluster, CONFIG_MAPS, "app", namespace)

    await adm("clusterset unbind edge --namespace default")
    with suppress(subprocess.TimeoutExpired):  # It can miss the deletion that it then waits for.
        await adm("delete clusterset edge", timeout=30)
    await gone(hub, SETS, "edge")


async def test_add_ons(adm, hub, cluster, namespace, manifest):
    await adm("addon create hello -f", manifest)
    await adm("addon enable --names hello --clusters east")
    await holds(cluster, "app", namespace, key="value")
    assert "hello" in await adm("get addon --clusters east")
    await adm("addon disable --names hello --clusters east")
    await gone(hub, ADDONS, "hello", "east")


async def test_what_needs_other_projects(adm, hub):
    await adm("install hub-addon --names governance-policy-framework")
    assert await hub.find(DEPLOYMENTS, "governance-policy-propagator", HUB_NAMESPACE)
    await adm("uninstall hub-addon --names governance-policy-framework")
    await gone(hub, DEPLOYMENTS, "governance-policy-propagator", HUB_NAMESPACE)
    await adm("create sampleapp demo", status=1)
    await adm("proxy health")
    await adm("proxy kubectl --cluster east --sa any --args version", status=1)


async def test_joining_and_leaving(adm, on, ocm, fleet, hub, new_plane, background, tmp_path):
    """These clusters run no pods, so the agent is started here with the kubeconfig that `join` has stored."""
    west = await new_plane()
    await adm("get token --use-bootstrap-token", status=1)
    token = (await adm("get token")).partition("token=")[2].split()[0]
    joining = f"join --cluster-name west --hub-token {token} --hub-apiserver {hub.server}"
    await on(west, joining, "--ca-file", fleet.hub.certificates.ca_file)
    async with Client(west.connection) as cluster:
        # As after `muster migrate agent`, Muster's operator takes the Klusterlet that clusteradm has written.
        operator = background.start(Operator(west.connection, AGENT).run())
        await reaches(cluster, AGENT.resource, AGENT.name, "", "Applied")
        await background.stop(operator)
        secret = await cluster.get(builtin.SECRETS, BOOTSTRAP_SECRET, AGENT_NAMESPACE)
        (bootstrap := tmp_path / "bootstrap").write_bytes(secret.data["kubeconfig"])
        agent = fleet.start(ocm.agent(tmp_path / "west", "west", west.kubeconfig, bootstrap))
        await eventually(lambda: hub.find(CLUSTERS, "west"))
        await adm("accept --clusters west --wait")
        await reaches(hub, CLUSTERS, "west", "", AVAILABLE, timeout=120)
        stop_all([agent])


async def test_what_needs_an_operator(adm, on, fleet, hub):
    east = fleet.clusters["east"]
    assert "<uninstalled>" in await adm("get hub-info")
    assert "No klusterlet" in await on(east, "get klusterlet-info")
    assert "not found" in await on(east, "unjoin --cluster-name east")
    assert "detach all managed clusters" in await adm("clean")
    assert "not installed" in await adm("upgrade clustermanager", status=1)
    await adm("delete token")
    await gone(hub, builtin.SERVICE_ACCOUNTS, BOOTSTRAP_ACCOUNT, HUB_NAMESPACE)


async def test_on_what_musters_operators_run(on, fleet, new_plane, background):
    plane = await new_plane()
    async with Client(plane.connection) as client:
        joining = join_manifests("muster:1", "north", fleet.bootstrap.read_bytes())
        await install_manifests(client, init_manifests("muster:1") + joining)
        for side in HUB, AGENT:
            background.start(Operator(plane.connection, side).run())
            await reaches(client, side.resource, side.name, "", "Applied", timeout=180)
        assert "(installed) placements" in await on(plane, "get hub-info")
        assert "KlusterletApplied" in await on(plane, "get klusterlet-info")
        await on(plane, "unjoin --cluster-name north --purge-operator=false")
        await gone(client, AGENT.resource, AGENT.name)
        await on(plane, "clean --purge-operator=false")
        await gone(client, HUB.resource, HUB.name)
        await background.stop_all()

        await install_manifests(client, joining)
        for line, side in ("upgrade klusterlet", AGENT), ("init", HUB):
            await on(plane, line)
            assert await client.find(DEPLOYMENTS, side.name, HUB_NAMESPACE), "OCM's operator is not there"
