"""A pytest plugin that slows controllers down, to expose tests that only pass when they are quick.

`pytest -p tests.support.lag` affects every controller in the tests' own process. It delays:
- each write, and some reads, before they are sent;
- each write's response, so that the write is visible on the server before the controller knows of it;
- each burst of watch events.

It also makes `eventually` ask often, so that a test goes on before the controller's next write.
"""

import asyncio
import random
import time
from contextlib import aclosing

from muster.kube.transport import Transport
from tests.support import waiting

DELAY_SECONDS = (0.02, 0.3)  # Mostly longer than the pause between two checks of `eventually`.
_init, _request, _lines = Transport.__init__, Transport.request, Transport.lines


def _is_controller(transport):
    return transport.on_response is not None  # Only a controller's client counts its responses.


def _delay():
    return asyncio.sleep(random.uniform(*DELAY_SECONDS))


class _SlowSession:
    """Wraps a transport's HTTP session, since the transport counts a response as soon as the session returns it."""

    def __init__(self, transport, session):
        self._transport, self._session = transport, session

    def __getattr__(self, name):
        return getattr(self._session, name)

    async def request(self, method, *args, **options):
        response = await self._session.request(method, *args, **options)
        if _is_controller(self._transport) and method != "GET":
            try:
                await _delay()
            except asyncio.CancelledError:
                response.close()
                raise
        return response


def _slow_init(self, *args, **options):
    _init(self, *args, **options)
    self._session = _SlowSession(self, self._session)


async def _slow_request(self, method, *args, **options):
    if _is_controller(self) and (method != "GET" or random.random() < 0.3):
        await _delay()
    return await _request(self, method, *args, **options)


async def _slow_lines(self, *args):
    async with aclosing(_lines(self, *args)) as lines:
        previous_at = time.monotonic()
        async for line in lines:
            if _is_controller(self) and time.monotonic() - previous_at > 0.01:  # Once for each burst.
                await _delay()
            yield line
            previous_at = time.monotonic()


Transport.__init__, Transport.request, Transport.lines = _slow_init, _slow_request, _slow_lines
waiting.pause_after = lambda waited: 0.04
