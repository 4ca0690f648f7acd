import asyncio

import pytest

from muster.runtime.tasks import gather_all, map_concurrently, pause, race


async def fail():
    raise KeyError("failed")


async def test_first_raises_a_failure_that_coincides_with_a_success():
    async def succeed():
        return 1

    with pytest.raises(KeyError):
        await race(*(succeed() for _ in range(20)), fail())


async def test_first_waits_for_the_others_to_clean_up():
    cleaned = []

    async def service():
        try:
            await asyncio.Future()
        finally:
            cleaned.append(await asyncio.sleep(0, "done"))

    assert await race(service(), asyncio.sleep(0, "result")) == "result"
    assert cleaned == ["done"]


async def test_together_lets_the_others_finish_before_it_raises():
    finished = []

    async def slow():
        for step in range(5):
            finished.append(await asyncio.sleep(0, step))

    with pytest.raises(KeyError):
        await gather_all(fail(), slow())
    assert len(finished) == 5


async def test_each_keeps_the_order_and_the_limit():
    busy, counts = set(), []

    async def double(number):
        busy.add(number)
        counts.append(len(busy))
        busy.remove(await asyncio.sleep(0, number))
        return number * 2

    assert await map_concurrently(double, range(6), limit=2) == [0, 2, 4, 6, 8, 10]
    assert max(counts) == 2


async def test_a_pause_uses_up_its_wake_up():
    wake = asyncio.Event()
    wake.set()
    await pause(wake, None)
    assert not wake.is_set()
