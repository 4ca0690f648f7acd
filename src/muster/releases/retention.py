"""Pure: which dropped objects stay in a cluster's works until the new revision is healthy there."""

from collections.abc import Collection, Mapping, Sequence

from muster.api.meta import Json
from muster.manifests.identity import Identity, identity
from muster.releases.release_work import ReleaseWork
from muster.works.layout import annotated
from muster.works.orphaning import HELM_POLICY


def to_retain(live: Mapping[int, ReleaseWork], wanted: Collection[Identity]) -> dict[Identity, Json]:
    """The manifests that the works have and the revision lacks. An object that does not exist is not retained."""
    return {
        identity(manifest): manifest
        for _, work in sorted(live.items())  # Of an object that is moving, the later copy counts.
        if not work.document.deleting
        for manifest in work.manifests
        if identity(manifest) not in wanted and identity(manifest) not in work.absent
    }


def sparing_hooks(retained: Mapping[Identity, Json], hooks: Sequence[Json]) -> dict[Identity, Json]:
    """An object that has become a hook leaves its work, and stays on the cluster. It may hold a password."""
    spared = set(map(identity, hooks))
    return {
        which: annotated(manifest, {HELM_POLICY: "keep"}) if which in spared else manifest
        for which, manifest in retained.items()
    }


def is_undoing(live: Collection[ReleaseWork], revision: int, good: Collection[int]) -> bool:
    """Whether the cluster is leaving a revision that never became healthy there.

    On the way back to its last good content nothing is retained: all that served is still there, and what the failed
    revision added, such as a broken webhook, could keep the rollback from ever being healthy.

    That does not hold for a revision that has pruned: one that was healthy here and failed elsewhere, or one of
    format 1, which pruned at once.
    """
    left = [work.stamp for work in live if work.stamp and work.stamp.revision not in (revision, *good)]
    return bool(left) and not any(stamp.verified or stamp.format == 1 for stamp in left)
