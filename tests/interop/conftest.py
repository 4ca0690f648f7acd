"""Tests against OCM v1.3.1's own programs, which OCM_BIN names. Each module defines its `fleet`."""

import pytest

from benchmarks.programs import OCM_PROGRAMS, Ocm
from muster.kube.client import Client


@pytest.fixture(scope="session")
def ocm():
    found = Ocm.from_environment()
    if found is None:
        pytest.skip(f"set OCM_BIN to a folder that holds OCM v1.3.1's {', '.join(OCM_PROGRAMS)}")
    return found


@pytest.fixture
async def hub(fleet):
    async with Client(fleet.hub.connection) as client:
        yield client


@pytest.fixture
async def cluster(fleet):
    async with fleet.client("east") as client:
        yield client
