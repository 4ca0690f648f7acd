"""`muster.clock`, and the movable clock that every test runs on."""

import asyncio
import time

import pytest
import uvloop

import muster.clock
from muster.api.times import timestamp, unix_time
from muster.clock import Clock, using
from tests.support.clock import MovableClock
from tests.support.waiting import eventually

HOUR = 3600


async def loop_turns(count=10):
    for _ in range(count):
        await asyncio.sleep(0)


async def hang_with_timeout(seconds):
    async with muster.clock.timeout(seconds):
        await asyncio.Future()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_the_system_clock_sleeps_and_times_out_in_real_time(run):
    async def main():
        started = time.monotonic()
        await muster.clock.sleep(0.02)
        for seconds in (0.02, 0, -1):
            with pytest.raises(TimeoutError):
                await hang_with_timeout(seconds)
        assert time.monotonic() - started > 0.03
        assert started < muster.clock.monotonic() <= time.monotonic()
        assert muster.clock.now() == pytest.approx(time.time(), abs=60)

    with using(Clock()):
        run(main())


def test_advancing_moves_wall_time_monotonic_time_and_timestamps(clock):
    clock.advance(HOUR)
    assert muster.clock.now() - time.time() == pytest.approx(HOUR, abs=60)
    assert muster.clock.monotonic() - time.monotonic() == pytest.approx(HOUR, abs=60)
    assert unix_time(timestamp()) - time.time() == pytest.approx(HOUR, abs=60)


async def test_advancing_fires_the_due_timers_once_and_in_order(clock):
    fired = []
    timers = {
        hours: clock.call_later(hours * HOUR, lambda hours=hours: fired.append(hours))
        for hours in (3, 9, 1, 4, 2)
    }
    timers[4].cancel()
    for _ in range(2):
        clock.advance(4 * HOUR)
        await loop_turns()
        assert fired == [1, 2, 3]


async def test_advance_until_reaches_timers_that_are_set_later(clock, background):
    async def sleep_three_times():
        for _ in range(3):
            await muster.clock.sleep(HOUR)

    task = background.start(sleep_three_times())
    await clock.advance_until(task.done, HOUR, timeout=20)
    assert clock.now() - time.time() > 3 * HOUR


async def test_a_timeout_fires_when_the_clock_passes_it_and_none_never_does(clock, background):
    limited, unlimited = (
        asyncio.create_task(hang_with_timeout(2 * HOUR)),
        background.start(hang_with_timeout(None)),
    )
    await loop_turns()
    clock.advance(HOUR)
    await loop_turns()
    assert not limited.done()
    clock.advance(HOUR)
    await loop_turns()
    assert isinstance(limited.exception(), TimeoutError)
    assert not unlimited.done()


async def test_a_timeout_that_fires_as_its_block_exits_cancels_nothing_after_the_block(clock, caplog):
    async def times_out(turns):
        try:
            async with muster.clock.timeout(HOUR):
                clock.advance(HOUR)
                await loop_turns(turns)
        except TimeoutError:
            return True
        finally:
            await loop_turns()  # A stray cancellation would be raised here.
        return False

    outcomes = [await times_out(turns) for turns in range(6)]
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}
    assert asyncio.current_task().cancelling() == 0
    assert caplog.records == []  # The loop logs a callback that fails.


@pytest.mark.parametrize("turns", range(2))
async def test_a_timeout_does_not_swallow_a_cancellation_that_coincides_with_it(clock, turns):
    task = asyncio.create_task(hang_with_timeout(HOUR))
    await loop_turns()
    clock.advance(HOUR)
    await loop_turns(2 + turns)
    assert task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.fixture
async def sleeper(background):
    task = background.start(muster.clock.sleep(HOUR))
    await loop_turns()
    return task


async def test_the_clock_reaches_threads_and_the_tasks_of_async_fixtures(sleeper, clock):
    assert await asyncio.to_thread(muster.clock.current) is clock
    assert not sleeper.done()
    clock.advance(HOUR)
    await eventually(sleeper.done, 20)


async def test_a_service_and_its_timers_keep_a_clock_of_their_own(clock, background):
    clocks_seen = []

    async def service():
        muster.clock.current().call_later(HOUR, lambda: clocks_seen.append(muster.clock.current()))
        await muster.clock.sleep(HOUR)

    with using(own := MovableClock()):
        task = background.start(service())
    await loop_turns()
    clock.advance(HOUR)
    await loop_turns()
    assert not task.done()
    own.advance(HOUR)
    await loop_turns()
    assert task.done()
    assert clocks_seen == [own]
