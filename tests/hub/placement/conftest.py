import pytest

from tests.hub.placement.sites import Site, scheduler


@pytest.fixture
async def idle_site(hub, hub_namespace):
    """A namespace that is bound to a set of its name, with no scheduler running."""
    site = Site(hub, hub_namespace)
    await site.bind(hub_namespace)
    yield site
    await site.clean_up()


@pytest.fixture
async def site(idle_site, hub_plane, background):
    task = background.start(scheduler(hub_plane))
    yield idle_site
    await background.stop(task)
