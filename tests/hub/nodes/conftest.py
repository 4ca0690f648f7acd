import pytest

from muster.admin.nodes.nats import record_servers
from muster.local.nats import Nats
from muster.local.ports import free_port
from tests.gateway.conftest import new_replica, person, replica  # noqa: F401
from tests.support.nats import require_nats
from tests.support.nodes import Gate, NodeTestbed


@pytest.fixture
async def bare_site(hub, hub_plane, background, tmp_path):
    """The shared hub, with neither NATS nor controllers."""
    require_nats()
    site = NodeTestbed(hub, hub_plane, background, tmp_path)
    yield site
    await background.stop_all()
    await site.clean_up()
    await record_servers(hub, [])


@pytest.fixture
async def nats_site(bare_site, hub, tmp_path):
    bare_site.nats = Nats(tmp_path, free_port())
    await bare_site.nats.start(hub)
    bare_site.children.append(bare_site.nats.child)
    return bare_site


@pytest.fixture
async def site(nats_site):
    await nats_site.start_hub()
    await nats_site.admits_nodes()
    return nats_site


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()  # So that no command outlives a failed test.
