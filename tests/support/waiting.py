"""Waiting for conditions, and running services in the background of a test."""

import asyncio
import inspect
import os
import secrets
import time
import traceback
from pathlib import Path

from muster.api.conditions import find
from muster.kube.errors import KubeError

# Only a test that fails waits so long, or one on a very busy machine.
WAIT_SECONDS = float(os.environ.get("MUSTER_TEST_WAIT_SECONDS", "120"))


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


async def eventually(check, timeout=WAIT_SECONDS, pause=None):
    """Calls `check`, plain or async, until it returns something truthy, and returns that.

    A failed assertion, an API error, or a test's reach for what is not there counts as "not yet", and is raised
    if the time runs out. Without `pause` it asks less often as time passes, to leave the CPU to what it waits for.
    """
    started = time.monotonic()
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"still {result!r} after {timeout} s"
            return result
        except Exception as error:
            if time.monotonic() - started > timeout or not _means_not_yet(error):
                raise
        await asyncio.sleep(pause or pause_after(time.monotonic() - started))


def pause_after(waited):
    return min(0.05 + waited / 8, 0.25)


def _means_not_yet(error):
    if isinstance(error, LookupError | AttributeError | ValueError):
        # As in `problems()[0]`, `find(...).reason` or `(only,) = found`. From Muster's own code, it is a crash.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parents[1])
    return isinstance(error, AssertionError | KubeError)


async def gone(client, resource, name, namespace="", timeout=WAIT_SECONDS):
    async def absent():
        found = await client.find(resource, name, namespace)
        assert found is None, f"{resource.kind} {name} is still there: {found}"
        return True

    await eventually(absent, timeout)


async def reaches(client, resource, name, namespace, type, status="True", reason=None, timeout=WAIT_SECONDS):
    """Waits for a condition, at the current generation if it names one, and returns the object."""

    async def check():
        obj = await client.get(resource, name, namespace)
        found = find(obj.status.conditions if obj.status else [], type)
        assert found, f"no {type} in {obj.status}"
        assert (found.status, found.reason) == (status, reason or found.reason), obj.status
        assert found.observed_generation in (0, obj.metadata.generation), found
        return obj

    return await eventually(check, timeout)


class Background:
    def __init__(self):
        self._tasks = []

    def start(self, coroutine):
        self._tasks.append(asyncio.create_task(coroutine))
        return self._tasks[-1]

    async def stop(self, task):
        self._tasks.remove(task)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def stop_all(self):
        for task in reversed(list(self._tasks)):
            await self.stop(task)
