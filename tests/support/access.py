"""Acting with an agent's credential, and checking what it may do."""

import pytest

from muster.agent.registration.identity_store import IdentityStore
from muster.kube.client import Client
from muster.kube.errors import Forbidden
from tests.support.waiting import eventually


async def identity_of(member):
    return await IdentityStore(member.cluster, member.settings).load()


async def client_of(member):
    return Client((await identity_of(member)).connection())


async def refused(request):
    with pytest.raises(Forbidden):
        await request


async def becomes_forbidden(request, error=Forbidden):
    """The API server's authorizer learns of a changed role from a watch, a moment after the write."""

    async def forbidden():
        try:
            await request()
        except error:
            return True

    await eventually(forbidden)
