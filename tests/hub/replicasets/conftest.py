import pytest

from tests.hub.replicasets.fleet import Fleet


@pytest.fixture
async def fleet(hub, hub_plane, hub_namespace, background):
    fleet = Fleet(hub, hub_plane.connection, hub_namespace, background)
    yield fleet
    await fleet.clean_up()
