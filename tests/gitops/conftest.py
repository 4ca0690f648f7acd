import pytest

from muster.api.notifier import NOTIFIERS
from muster.api.source import SOURCES
from tests.gitops.site import Site
from tests.hub.releases.conftest import new_app, rig  # noqa: F401
from tests.sources.conftest import git_server, repo  # noqa: F401


@pytest.fixture
def hub_groups():
    return "registration", "placement", "releases", "sources", "notifications", "teams"


@pytest.fixture
async def site(member, new_app, repo, namespace, hub):  # noqa: F811
    """A repository, a hub and a cluster with its agent."""
    site = Site(member, new_app, repo, namespace)
    yield site
    for resource in SOURCES, NOTIFIERS:
        for obj in await hub.list(resource):
            await hub.delete(resource, obj)
