"""Fixtures for tests against real Kubernetes programs.

One etcd, one hub and one managed cluster serve the whole run, so tests use `unique` names and never assume that
a server is empty. A test that kills a server or needs an empty one starts its own with `new_plane`.
"""

import asyncio
import gc
import os
import shutil
import signal
from functools import partial

import pytest
from hypothesis import settings

from muster.api.builtin import NAMESPACES
from muster.api.cluster import AGENT_NAMESPACE
from muster.clock import using
from muster.hub.addons.webhook import ConversionWebhook
from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from muster.install.cluster_setup import install_cluster
from muster.install.hub_setup import install_hub
from muster.kube.client import Client
from muster.kube.transport import Transport
from muster.local.children import stop_all
from muster.local.controlplane import Etcd
from muster.local.ports import free_port
from muster.sources.programs import programs_folder
from muster.sources.tools import pinned
from tests.hub.placement.sites import PlacementSite
from tests.support.addons import AddOn
from tests.support.clock import MovableClock
from tests.support.fleet import Member, connect_agent, connect_hub
from tests.support.planes import start_plane, stop_plane
from tests.support.waiting import Background, unique

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A run in the background inherits an ignored Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


# The main job: joining clusters, and delivering applications to the right ones.
CORE = (
    "tests/e2e/test_commands.py::test_the_example_is_applied",
    "tests/hub/releases/test_objects.py",
    "tests/hub/releases/test_rollout.py",
    "tests/hub/placement/test_controller.py",
    "tests/agent/registration/test_joining.py",
    "tests/agent/work/test_data.py",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if "programs" in item.fixturenames:
            item.add_marker(pytest.mark.real)
            if item.nodeid.startswith(CORE):
                item.add_marker(pytest.mark.core)
    # The longest go first, so that no process is left with one when the others are done.
    items.sort(key=lambda item: item.path.parent.name not in ("e2e", "faults", "upgrade", "model"))


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection would walk all the modules and collected tests.


@pytest.fixture(scope="session")
def programs():
    """Missing programs fail the tests that need them; they never skip."""
    folder = programs_folder()
    # Go's servers spend much of their time collecting garbage, and CPU is what the tests wait for.
    os.environ |= {"MUSTER_KUBE_BIN": str(folder), "GOGC": "400", "GOMEMLIMIT": "600MiB"}
    os.environ["MUSTER_HELM"] = str(pinned("helm"))  # Fleets have a home, and so a cache, of their own.
    return folder


@pytest.fixture(scope="session")
def kubectl_path(programs):
    path = programs / "kubectl"
    assert path.exists(), f"kubectl is not in {programs}"
    return path


@pytest.fixture(scope="session")
def etcd(programs, tmp_path_factory):
    port = free_port()
    server = Etcd(programs, tmp_path_factory.mktemp("planes"), port, free_port([port]))
    server.child.start()
    yield server
    stop_all([server.child], grace_seconds=0)
    shutil.rmtree(server.root / "etcd")


@pytest.fixture(scope="session")
def hub_plane(etcd):
    """An API server that has been made a hub. No hub controller runs until a test starts one."""
    plane = asyncio.run(start_plane(etcd, "hub", install_hub, hub=True))
    yield plane
    stop_plane(plane)


@pytest.fixture(scope="session")
def cluster_plane(etcd):
    plane = asyncio.run(start_plane(etcd, "cluster", lambda client: install_cluster(client, AGENT_NAMESPACE)))
    yield plane
    stop_plane(plane)


@pytest.fixture(scope="module")
def as_hub(hub_plane):
    """What hub controllers reach the shared hub with: the operator's RBAC, and no more."""
    return asyncio.run(connect_hub(hub_plane))


@pytest.fixture(scope="module")
def as_agent(cluster_plane):
    """Likewise for agents and the shared managed cluster."""
    return asyncio.run(connect_agent(cluster_plane))


@pytest.fixture
def new_plane(etcd):
    """`await new_plane(install_hub, hub=True)` starts an API server for this test alone."""
    planes = []

    async def start(prepare=None, **options):
        planes.append(await start_plane(etcd, unique("plane"), prepare, **options))
        return planes[-1]

    yield start
    for plane in planes:
        stop_plane(plane)


@pytest.fixture
async def hub(hub_plane):
    """An administrator's client for the shared hub."""
    async with Client(hub_plane.connection) as client:
        yield client


@pytest.fixture
async def cluster(cluster_plane):
    """An administrator's client for the shared managed cluster."""
    async with Client(cluster_plane.connection) as client:
        yield client


@pytest.fixture(autouse=True)
def clock():
    """The clock of the test and of all that it runs in this process. `clock.advance(60)` moves it.

    To move one service's time alone, start it inside `with muster.clock.using(MovableClock())`.
    """
    movable = MovableClock()
    with using(movable):
        yield movable


@pytest.fixture
async def background():
    """`background.start(service.run())` runs it until the test ends. Its failure fails the test."""
    tasks = Background()
    yield tasks
    await tasks.stop_all()


@pytest.fixture
def record_writes(monkeypatch):
    """`record_writes(client)` is a list that gains "METHOD path" as this process's other clients write to that server.

    A write is listed before it is sent, so one that the test has seen the effect of is never listed later.
    """

    def record(client):
        writes, send = [], Transport.request

        def request(transport, method, path, *rest, **options):
            is_other = transport is not client.transport and transport.connection.server == client.server
            if is_other and method != "GET" and not path.endswith("reviews"):  # A review stores nothing.
                writes.append(f"{method} {path}")
            return send(transport, method, path, *rest, **options)

        monkeypatch.setattr(Transport, "request", request)
        return writes

    return record


@pytest.fixture
async def hub_namespace(hub):
    return (await hub.create(NAMESPACES, NAMESPACES.body(unique("ns")))).name


@pytest.fixture
async def namespace(cluster):
    """A new namespace on the managed cluster."""
    return (await cluster.create(NAMESPACES, NAMESPACES.body(unique("ns")))).name


@pytest.fixture
def conversion_webhook():
    """Ask for this to have the shared hub serve add-ons at v1beta1 while a hub runs in the test's process."""


@pytest.fixture(autouse=True)
def _idle_conversion_webhook(request, monkeypatch):
    """Each start and stop of the webhook edits two CRDs, for which the API server rebuilds their storage."""
    if "hub_plane" not in request.fixturenames or "conversion_webhook" in request.fixturenames:
        return
    shared, run = request.getfixturevalue("hub_plane").connection.server, ConversionWebhook.run

    async def run_unless_shared(webhook):
        is_idle = webhook._connection.server == shared and not webhook._address
        await (asyncio.Future() if is_idle else run(webhook))

    monkeypatch.setattr(ConversionWebhook, "run", run_unless_shared)


@pytest.fixture
def hub_groups():
    """Override it where tests need only some groups of controllers, since each group opens its watches anew."""
    return ()


@pytest.fixture
async def running_hub(as_hub, hub_groups, background):
    """Every hub controller, or those of `hub_groups`, on the shared hub. Its value is the task."""
    return background.start(Hub(as_hub, HubSettings(controllers=hub_groups, leader_election=False)).run())


@pytest.fixture
async def new_member(hub, cluster, as_agent, background, tmp_path):
    """`await new_member(**agent_settings).join()` adds a cluster to the shared hub, whose controllers must run."""
    return partial(Member, hub, cluster, background, tmp_path, as_agent)


@pytest.fixture
async def member(running_hub, new_member):
    """A cluster that is accepted and Available."""
    return await new_member().join()


@pytest.fixture
async def idle_site(hub, hub_namespace):
    """A namespace that is bound to a set of its name, with no scheduler running."""
    site = PlacementSite(hub, hub_namespace)
    await site.bind(hub_namespace)
    yield site
    await site.clean_up()


@pytest.fixture
async def new_addon(hub, hub_namespace):
    made = []

    def make():
        made.append(AddOn(hub, hub_namespace))
        return made[-1]

    yield make
    for app in made:
        await app.clean_up()


@pytest.fixture
def addon(new_addon):
    """An add-on's name on the shared hub, with the means to define it."""
    return new_addon()
