import asyncio

import pytest

from muster.errors import TerminalError
from muster.runtime.tasks import gather_all, map_concurrently, pause, race, supervised


async def fail():
    raise KeyError("failed")


async def test_race_raises_a_failure_that_coincides_with_a_success():
    async def succeed():
        return 1

    with pytest.raises(KeyError):
        await race(*(succeed() for _ in range(20)), fail())


async def test_race_waits_for_the_others_to_clean_up():
    cleaned = []

    async def service():
        try:
            await asyncio.Future()
        finally:
            cleaned.append(await asyncio.sleep(0, "done"))

    assert await race(service(), asyncio.sleep(0, "result")) == "result"
    assert cleaned == ["done"]


async def test_gather_all_lets_the_others_finish_before_it_raises():
    finished = []

    async def slow():
        for step in range(5):
            finished.append(await asyncio.sleep(0, step))

    with pytest.raises(KeyError):
        await gather_all(fail(), slow())
    assert len(finished) == 5


async def test_gather_all_does_not_let_a_terminal_error_hide_one_that_needs_a_retry():
    async def give_up(message):
        raise TerminalError(message)

    with pytest.raises(KeyError):
        await gather_all(give_up("first"), fail())
    with pytest.raises(TerminalError, match="first"):
        await gather_all(give_up("first"), give_up("second"))


async def test_map_concurrently_keeps_the_order_and_the_limit():
    busy, counts = set(), []

    async def double(number):
        busy.add(number)
        counts.append(len(busy))
        busy.remove(await asyncio.sleep(0, number))
        return number * 2

    assert await map_concurrently(double, range(6), limit=2) == [0, 2, 4, 6, 8, 10]
    assert max(counts) == 2


async def test_pause_clears_the_event():
    wake = asyncio.Event()
    wake.set()
    await pause(wake, None)
    assert not wake.is_set()


async def test_a_failed_check_ends_the_block_with_its_error():
    async def check():
        raise LookupError("revoked")

    with pytest.raises(LookupError, match="revoked"):
        async with supervised(check):
            await asyncio.Future()


async def test_a_supervised_block_keeps_its_own_timeout():
    with pytest.raises(TimeoutError, match="own"):
        async with supervised(asyncio.Event().wait):
            raise TimeoutError("own")
