"""Pure: a release's list of revisions."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from muster.api.release import Release, Revision
from muster.api.times import timestamp
from muster.releases.targets import targets_hash


def with_content(
    release: Release, digest: str, objects: int, now: float, *, after: int = 0
) -> list[Revision]:
    """The history, with a new revision at its end unless the newest has this content.

    `after` is the highest revision on any work. Works can outlive a release, and their numbers must not be reused.
    """
    history, spec, targets = list(release.status.history), release.spec, targets_hash(release.spec.targets)
    stored = None if spec.manifests else spec.content
    origin = stored.origin if stored else None
    if history and (history[-1].digest, history[-1].attempt) == (digest, spec.attempt):
        return [*history[:-1], replace(history[-1], targets=targets, origin=history[-1].origin or origin)]
    if history and history[-1].state == "RollingOut":
        history[-1] = replace(history[-1], state="Superseded")
    source, restores = (stored.source, stored.restores) if stored else ("spec.manifests", 0)
    number = max(history[-1].number if history else 0, after) + 1
    created = timestamp(now)
    revision = Revision(number, digest, created, "RollingOut", objects, source, restores, spec.attempt)
    return [*history, replace(revision, targets=targets, origin=origin)]


def trimmed(history: Sequence[Revision], limit: int, in_use: Collection[int]) -> list[Revision]:
    """The newest revisions. The last good one and those that clusters need stay, even beyond the limit."""
    last_good = [revision.number for revision in history if revision.succeeded][-1:]
    kept = {revision.number for revision in history if revision.number in in_use}
    kept |= {history[-1].number, *last_good}
    for revision in reversed(history):
        if len(kept) < limit:
            kept.add(revision.number)
    return [revision for revision in history if revision.number in kept]
