import pytest

from tests.hub.replicasets.fleet import Fleet


@pytest.fixture
async def fleet(hub, as_hub, hub_namespace, background):
    fleet = Fleet(hub, as_hub, hub_namespace, background)
    yield fleet
    await fleet.clean_up()
