"""Pure: whether a source has lost so much that it may be a mistake, and someone has to approve."""

from collections.abc import Hashable, Set

from muster.api.reasons import release as reasons
from muster.errors import MusterError


class LargeDrop(MusterError):
    reason = reasons.LARGE_DROP


def large_drop(before: Set[Hashable], after: Set[Hashable]) -> str:
    """As in "3 of 4", if more than one and more than half are gone. Otherwise empty."""
    dropped = len(before - after)
    return f"{dropped} of {len(before)}" if dropped > max(1, len(before) / 2) else ""
