"""Pure: whether a source has lost objects, or so many that it may be a mistake and someone has to approve."""

from collections.abc import Hashable, Set

from muster.api.reasons import release as reasons
from muster.errors import MusterError
from muster.manifests.identity import identity
from muster.releases.content import Content


class LargeDrop(MusterError):
    reason = reasons.LARGE_DROP


def large_drop(before: Set[Hashable], after: Set[Hashable]) -> str:
    """As in "3 of 4", if more than one and more than half are gone. Otherwise empty."""
    dropped = len(before - after)
    return f"{dropped} of {len(before)}" if dropped > max(1, len(before) / 2) else ""


def may_drop(old: Content | None, new: Content) -> bool:
    """What a chart or a patch leaves out is known only on each cluster. None is content that is lost."""
    if old is None or old.chart or old.patches != new.patches:
        return True
    return not set(map(identity, old.objects)) <= set(map(identity, new.objects))
