"""Pure: decides a rollback. Each cluster returns to its own last good revision, and never gets another's."""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from muster.api.reasons import release as reasons
from muster.api.release import Release, Revision
from muster.errors import MusterError
from muster.releases.build_request import is_built_as_asked
from muster.releases.stages import FAILURES
from muster.releases.stamps import Stamp
from muster.releases.status import RolloutSnapshot
from muster.releases.targets import targets_hash
from muster.text import listed

MAX_REMEMBERED = 4


class LastGood:
    """Reads the stamps of one cluster's works, the last written first, against a release's history."""

    def __init__(self, history: Sequence[Revision], targets: str) -> None:
        """`targets` is the hash of the release's present targets."""
        self._head, self._targets = history[-1], targets
        self._by_number = {revision.number: revision for revision in history}
        newest = next((revision for revision in reversed(history) if revision.succeeded), None)
        # Revisions of format 1 do not say what they were meant for.
        self._default = newest if newest and newest.targets in ("", targets) else None

    def revisions(self, stamps: Sequence[Stamp]) -> list[Revision]:
        """Those that were healthy on the cluster, newest first. One that was rolled back never counts."""
        numbers = {number for stamp in stamps for number in stamp.good}
        found = [self._by_number.get(number) for number in numbers]
        # Format 1 stored no health by cluster, so there the whole fleet's result stands for it.
        old = [self._by_number.get(stamp.revision) for stamp in stamps if stamp.format == 1]
        good = {x.number: x for x in [*found, *(x for x in old if x and x.succeeded)] if x}
        return [good[number] for number in sorted(good, reverse=True) if good[number].state != "RolledBack"]

    def numbers(self, stamps: Sequence[Stamp], also: int = 0) -> tuple[int, ...]:
        """What the next stamp stores. `also` is a revision that has just proved healthy."""
        numbers = {revision.number for revision in self.revisions(stamps)}
        if (added := self._by_number.get(also)) and added.state != "RolledBack":
            numbers.add(also)
        return tuple(sorted(numbers, reverse=True)[:MAX_REMEMBERED])

    def fallback(self, stamps: Sequence[Stamp]) -> Revision | None:
        """What the cluster has when it does not have the newest revision.

        One that has never been healthy gets the fleet's last good revision, if that was meant for these targets.
        """
        candidates = [*self.revisions(stamps), self._default]
        return next((x for x in candidates if x and x.number != self._head.number), None)

    def can_return(self, stamps: Sequence[Stamp]) -> bool:
        """Whether a rollback would change anything on the cluster."""
        fallback = self.fallback(stamps)
        return fallback is not None and fallback.digest != self._head.digest

    def previous(self, stamps: Sequence[Stamp]) -> Revision | None:
        """Where `muster rollback` would take the cluster."""
        return next((x for x in self.revisions(stamps) if x.digest != self._head.digest), None)

    def previous_numbers(self, clusters: Iterable[Sequence[Stamp]]) -> list[int]:
        """Those of these clusters. None, if that would look like agreement and give a cluster another's revision."""
        previous = [self.previous(stamps) for stamps in clusters]
        found = [revision for revision in previous if revision]
        agreed = len({revision.digest for revision in found}) == 1
        meant = all(previous) or any(revision.targets in ("", self._targets) for revision in found)
        return [] if agreed and not meant else sorted({revision.number for revision in found})

    def in_use(self, clusters: Iterable[Sequence[Stamp]]) -> set[int]:
        """The revisions that the history must keep for these clusters."""
        needed = set()
        for stamps in clusters:
            needed |= {stamp.revision for stamp in stamps}
            needed |= {x.number for x in (self.fallback(stamps), self.previous(stamps)) if x}
        return needed


def rolls_back_everywhere(
    release: Release, head: Revision, snapshot: RolloutSnapshot, can_return: Callable[[str], bool]
) -> bool:
    """Whether a revision that has failed a wave is taken off all its clusters."""
    held = (snapshot.clusters[name].reason == reasons.OLDER_THAN_CLUSTER for name in snapshot.stages.failed)
    return _is_automatic(release, head) and not any(held) and any(map(can_return, snapshot.stages.states))


def rolls_back_alone(
    release: Release,
    head: Revision,
    snapshot: RolloutSnapshot,
    cluster: str,
    can_return: Callable[[str], bool],
) -> bool:
    """Whether a revision that has succeeded is taken off a cluster on which it never became healthy."""
    progress = snapshot.clusters[cluster]
    return (
        snapshot.stages.states[cluster] in FAILURES
        and progress.wave is not None
        and progress.last_good != head.number
        and progress.reason != reasons.OLDER_THAN_CLUSTER
        and not release.is_paused_on(cluster)
        and _is_automatic(release, head)
        and can_return(cluster)
    )


def _is_automatic(release: Release, revision: Revision) -> bool:
    """Someone who has rolled back by hand does not want the revision that they left."""
    return release.spec.rollout.on_failure == "RollBack" and not revision.restores


def rollback_target(release: Release, to: int | None = None) -> Revision:
    """The revision that `muster rollback` restores: the given one, or else the clusters' previous one."""
    history, hint = release.status.history, f"see `muster history {release.name}`"
    if to is not None:
        if found := [revision for revision in history if revision.number == to]:
            return found[0]
        raise MusterError(f"{release.name} has no revision {to}; {hint}")
    if history and history[-1].succeeded and _may_differ_from_head(release):
        return history[-1]
    # Trying a rollback again must not bring back the revision that it left.
    if history and history[-1].restores and not history[-1].succeeded:
        return replace(history[-1], number=history[-1].restores)
    previous = release.status.previous_revisions
    if target := _common(history, previous, targets_hash(release.spec.targets)):
        return target
    if previous:
        numbers = listed(map(str, previous))
        raise MusterError(
            f"the clusters of {release.name} had different revisions before ({numbers}); {hint}, and name one with --to"
        )
    raise MusterError(
        f"{release.name} has no earlier revision that succeeded on these targets; {hint}, and name one with --to"
    )


def _may_differ_from_head(release: Release) -> bool:
    """A spec that is Blocked has become no revision, so undoing it means going back to the newest."""
    spec, status = release.spec, release.status
    return status.phase == "Blocked" and (
        bool(spec.manifests)
        or (spec.is_built and not is_built_as_asked(spec))
        or spec.content is None
        or spec.content.digest != status.history[-1].digest
    )


def _common(history: Sequence[Revision], previous: Collection[int], targets: str) -> Revision | None:
    """One revision that is right for all selected clusters."""
    candidates = [revision for revision in reversed(history) if revision.number in previous]
    if len({revision.digest for revision in candidates}) == 1:
        return candidates[0]
    candidates = candidates or [
        x for x in reversed(history) if x.succeeded and x.digest != history[-1].digest
    ]
    return candidates[0] if candidates and candidates[0].targets in ("", targets) else None
