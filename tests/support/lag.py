"""A pytest plugin that makes controllers late, to expose tests that only pass when they are quick.

`pytest -p tests.support.lag` delays the writes and the watch events of every controller in the tests' own process.
"""

import asyncio
import random
import time
from contextlib import aclosing

from muster.kube.transport import Transport

SECONDS = (0.02, 0.3)  # Mostly longer than the pause between two looks of a waiting test.
_request, _lines = Transport.request, Transport.lines


async def _late_request(self, method, *args, **options):
    if self.on_response and method != "GET":  # Only a controller's client counts its responses.
        await asyncio.sleep(random.uniform(*SECONDS))
    return await _request(self, method, *args, **options)


async def _late_lines(self, *args):
    async with aclosing(_lines(self, *args)) as lines:
        last = time.monotonic()
        async for line in lines:
            if self.on_response and time.monotonic() - last > 0.01:  # Once for each burst.
                await asyncio.sleep(random.uniform(*SECONDS))
            yield line
            last = time.monotonic()


Transport.request, Transport.lines = _late_request, _late_lines
