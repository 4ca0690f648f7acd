import pytest

from tests.hub.placement.sites import run_scheduler


@pytest.fixture
async def site(idle_site, hub_plane, background):
    task = background.start(run_scheduler(hub_plane))
    yield idle_site
    await background.stop(task)
