import pytest

from tests.support.waiting import unique


@pytest.fixture
def name():
    """A work name of this test's own: records on the shared cluster are named after works."""
    return unique("w")
