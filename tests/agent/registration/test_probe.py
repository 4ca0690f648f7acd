"""The probe of the cluster's API server."""

import asyncio

import pytest

from muster.agent.registration.probe import ApiServerProbe


async def test_a_probe_stops_when_it_is_cancelled_just_as_its_check_ends(cluster):
    class Cancelling(ApiServerProbe):
        async def _check(self):
            version = await super()._check()
            asyncio.get_running_loop().call_soon(running.cancel)
            return version

    running = asyncio.create_task(Cancelling(cluster).run())
    ended, _ = await asyncio.wait([running], timeout=30)
    running.cancel()
    assert ended
    with pytest.raises(asyncio.CancelledError):
        await running
