"""Gaps in a watch, and the idle timeout of a balancer."""

import pytest

from muster.runtime.continuity import IDLE_LIMIT_MEMORY_SECONDS, RESUME_SECONDS, Continuity, IdleLimit


def watching():
    continuity = Continuity()
    continuity.resume()
    return continuity


def test_an_interruption_is_a_gap_only_if_it_lasts(clock):
    continuity = watching()
    since = continuity.unbroken_since
    continuity.interrupt()
    assert continuity.unbroken_since == since
    continuity.resume()
    clock.advance(RESUME_SECONDS + 1)
    assert continuity.unbroken_since == since

    continuity.interrupt()
    clock.advance(RESUME_SECONDS + 1)
    assert (continuity.unbroken_since, continuity.steady_since(1000)) == (None, None)
    continuity.resume()
    assert continuity.unbroken_since > since + 2 * RESUME_SECONDS


def test_short_gaps_add_up(clock):
    continuity = watching()
    ends = [continuity.unbroken_since]
    for _ in range(3):
        clock.advance(100)
        continuity.break_off()
        clock.advance(20)
        continuity.resume()
        ends.append(continuity.unbroken_since)
    assert [continuity.steady_since(tolerance) for tolerance in (70, 50, 30, 10)] == ends


@pytest.mark.parametrize(
    ("silences", "learned"),
    [([35], False), ([35, 35.2], True), ([35, 80], False), ([3, 35, 35], True), ([0.1, 0.1], False)],
)
def test_only_cuts_after_the_same_silence_shorten_watches_and_not_for_good(clock, silences, learned):
    limit = IdleLimit()
    for silence in silences:
        limit.record_cut(silence)
    assert limit.shorten(120) in (range(22, 30) if learned else [120])
    clock.advance(IDLE_LIMIT_MEMORY_SECONDS)
    assert limit.shorten(120) == 120
