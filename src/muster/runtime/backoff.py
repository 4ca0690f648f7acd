"""Exponential backoff with jitter."""

import random


def backoff(failures: int, first: float, cap: float) -> float:
    """Doubles with each failure up to the cap. The jitter keeps a fleet from retrying in step."""
    return min(first * 2.0 ** min(failures - 1, 32), cap) * random.uniform(0.75, 1)
