import pytest

from muster.hub.service import Hub
from muster.hub.settings import HubSettings
from tests.hub.replicasets.fleet import Fleet


class AddOnFleet(Fleet):
    """Runs the add-on controllers. The test writes decisions and work statuses, unless it starts the real writers."""

    def start(self, *others, grace=0):
        settings = HubSettings(
            controllers=("addons", *others), leader_election=False, addon_grace_seconds=grace
        )
        self._hub = self.background.start(Hub(self.connection, settings).run())


@pytest.fixture
async def fleet(hub, as_hub, hub_namespace, background, new_addon):
    fleet = AddOnFleet(hub, as_hub, hub_namespace, background)
    yield fleet
    await fleet.clean_up()
