import pytest

from tests.agent.work.applying import Applying
from tests.support.waiting import unique


@pytest.fixture
def hub_groups():
    return ("registration",)


@pytest.fixture
def name():
    """A unique work name, because AppliedManifestWorks on the shared cluster are named after their works."""
    return unique("w")


@pytest.fixture
async def applying(cluster, background):
    return Applying(cluster, background)
