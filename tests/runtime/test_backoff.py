import random
from collections import Counter

from muster.runtime.reflector import retry_seconds


def test_a_fleet_that_lost_its_hub_at_one_instant_reconnects_spread_out():
    random.seed(1)

    def first_try_after(outage):
        now, failures = 0.0, 0
        while now < outage:
            failures += 1
            now += retry_seconds(failures)
        return now - outage

    waits = [first_try_after(600) for _ in range(5000)]
    assert max(waits) <= 30
    assert max(Counter(map(int, waits)).values()) < 5000 / 15
