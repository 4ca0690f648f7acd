import pytest

from tests.support.waiting import unique


@pytest.fixture
def name():
    """A unique work name, because AppliedManifestWorks on the shared cluster are named after their works."""
    return unique("w")
