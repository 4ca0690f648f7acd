"""Finds the release that may be taking over what another gives up, and is not healthy with it on a cluster yet.

One commit can move an object between releases that the hub builds, and one label a cluster between any releases. Each
then rolls out at its own pace.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from muster.api.cluster import ManagedCluster
from muster.api.release import AWAITS_BUILDS, Release
from muster.api.work import WorkSummary
from muster.errors import MusterError
from muster.hub.decisions import SelectionReader
from muster.kube.client import Client
from muster.manifests.identity import identity
from muster.releases import stamps, store, targets
from muster.releases.build_request import is_built_as_asked
from muster.releases.cluster_removal import has_begun
from muster.releases.cluster_state import WorksByCluster
from muster.runtime.informer import Informer
from muster.text import listed
from muster.works.reports import retained_ordinals

_Objects = tuple[frozenset[bytes], bool]  # A content's checksums, and whether it may give other objects too.


class Successors:
    def __init__(
        self,
        client: Client,
        releases: Informer[Release],
        decisions: SelectionReader,
        works_of: Callable[[Release], WorksByCluster],
        wake: Callable[[set[str]], None],
    ) -> None:
        self._client, self._releases, self._decisions = client, releases, decisions
        self._works_of, self._wake, self._in_namespace = works_of, wake, releases.by_namespace()
        self._watchers: dict[str, set[str]] = {}  # By the release whose next change wakes them.
        self._objects: dict[str, dict[str, _Objects]] = {}  # By release and digest.
        releases.listen(self._release_changed)

    async def causes(self, release: Release, works: WorksByCluster) -> dict[str, str]:
        """Why the objects that these works retain must stay, for each cluster where they must."""
        chain = list(self._chain(release))
        self._watch(release, chain[1:])
        if marked := next(
            (x for x in chain if x.spec.source and AWAITS_BUILDS in x.metadata.annotations), None
        ):
            return dict.fromkeys(works, self._unbuilt(release, marked))
        dropped = {cluster: _retained(own) for cluster, own in works.items()}
        commits = {x.origin.id for x in release.status.history[1:] if x.origin}
        commits.update(_newest_commit(release))
        causes: dict[str, str] = {}
        for other in list(self._in_namespace[release.metadata.namespace]):
            if other.key == release.key or not other.spec.is_built or other.deleting:
                continue
            upstream = list(self._chain(other))
            promised = set() if any(x.key == release.key for x in upstream) else _unpromoted(upstream)
            if promised or not _is_settled(other):
                self._watch(release, upstream)
                unsure = bool(promised & commits) or _is_being_built(other)
                for cluster in await self._taking(other, dropped, commits, unsure=unsure):
                    causes.setdefault(cluster, f"dropped objects stay, as {other.name} may take them over")
        return causes

    async def causes_to_stay(
        self, release: Release, clusters: Sequence[ManagedCluster], works: WorksByCluster
    ) -> dict[str, str]:
        """Why the release must not leave yet, for each of these clusters where it must not."""
        clusters = [x for x in clusters if works[x.name] and not has_begun(works[x.name])]
        objects, causes = {x.name: _held(works[x.name]) for x in clusters}, dict[str, str]()
        unmatched = objects.keys() - {x.name for x in _admitted(release, clusters)}
        for other in list(self._in_namespace[release.metadata.namespace]) if clusters else ():
            # One that depends on this release can never come to a cluster that it has left.
            if other.key == release.key or other.deleting or release.name in other.spec.depends_on:
                continue
            if leaving := {x.name: objects[x.name] for x in _admitted(other, clusters)}:
                self._watch(release, [other])
                is_sibling = _share_source(release, other)
                for name in await self._inheriting(other, leaving, unmatched, is_sibling=is_sibling):
                    causes.setdefault(name, f"it stays, as {other.name} may take its objects over")
        return causes

    async def _inheriting(
        self, release: Release, leaving: dict[str, set[bytes]], unmatched: set[str], *, is_sibling: bool
    ) -> list[str]:
        """The clusters on which it has yet to become healthy with a revision that may have a leaving object.

        Its targets match all of `leaving`. Those of the release that leaves no longer match `unmatched`.
        """
        spec, status = release.spec, release.status
        selection = self._decisions.of(release.placement_name, release.metadata.namespace)
        is_unbuilt = spec.is_built and not is_built_as_asked(spec)
        # While it is Pending, its status is of its generation although no revision is.
        is_unseen = not release.observed or status.phase == "Pending"
        is_undecided = is_unseen or (not selection.whole and status.phase != "Blocked")
        if is_unbuilt or is_undecided or (is_sibling and status.build and status.build.reason):
            return list(leaving)
        # The scheduler may have seen a label's change for one Placement, and not yet for the other.
        expected = () if spec.targets.count or spec.targets.placement else unmatched
        clusters = [name for name in leaving if name in selection.clusters or name in expected]
        if not clusters or (spec.manifests and status.phase == "Blocked"):  # No stored content has those yet.
            return clusters
        works, newest = self._works_of(release), status.history[-1].number if status.history else 0
        sent = {name: stamps.stamps_of(works.get(name, ())) for name in clusters}
        unsent = {name for name, held in sent.items() if not held or len(held) < len(held[0].parts)}
        behind = unsent | {name for name, held in sent.items() if {x.revision for x in held} != {newest}}
        digests = [x.digest for x in status.history if x.number in (newest, status.target_revision)]
        if spec.content and spec.content.digest not in digests:  # It is Blocked before becoming a revision.
            digests, behind = [*digests, spec.content.digest], set(clusters)
        coming = (await self._load(release, digests if behind else [])).values()

        def may_take(name: str) -> bool:
            at_risk = leaving[name].difference(*(x.checksums() for x in sent[name] if x.verified))
            # A chart's objects are unknown until it is sent. The same label or commit may have caused that.
            is_same_change = bool(at_risk) and (is_sibling or name in unsent)
            return any(stamp.may_hold(at_risk) for stamp in sent[name]) or any(
                (has_others and is_same_change) or not checksums.isdisjoint(at_risk)
                for checksums, has_others in (coming if name in behind else ())
            )

        return list(filter(may_take, clusters))

    async def _taking(
        self, release: Release, dropped: dict[str, set[bytes]], commits: set[str], *, unsure: bool
    ) -> list[str]:
        """The clusters on which it has yet to become healthy with content that may have a dropped object."""
        selection = self._decisions.of(release.placement_name, release.metadata.namespace)
        is_selected = release.observed and selection.whole
        clusters = [name for name in dropped if not is_selected or name in selection.clusters]
        if unsure or not clusters:
            return clusters
        content, build, works = release.spec.content, release.status.build, self._works_of(release)
        digests = [x for x in (content.digest if content else "", build.approval if build else "") if x]
        objects = await self._load(release, digests)

        def may_take(cluster: str, digest: str) -> bool:
            held = stamps.stamps_of(works.get(cluster, ()))
            numbers = {x.number for x in release.status.history if x.digest == digest}
            if held and all(stamp.verified and stamp.revision in numbers for stamp in held):
                return False
            checksums, has_others = objects[digest]
            # A chart's objects are known only on each cluster, so the commit has to tell.
            good = max((number for stamp in held for number in stamp.good), default=0)
            pending = {x.origin.id for x in release.status.history if x.origin and x.number > good}
            is_same_change = not commits.isdisjoint([*pending, *_newest_commit(release)])
            return (has_others and is_same_change) or not checksums.isdisjoint(dropped[cluster])

        return [name for name in clusters if any(may_take(name, digest) for digest in digests)]

    async def _load(self, release: Release, digests: Sequence[str]) -> dict[str, _Objects]:
        found = {key: value for key, value in self._objects.get(release.key, {}).items() if key in digests}
        for digest in set(digests) - found.keys():
            content = await store.find_content(self._client, release, digest)
            checksums = (stamps.checksum(identity(x)) for x in (content.objects if content else ()))
            found[digest] = frozenset(checksums), not content or bool(content.chart)
        self._objects[release.key] = found
        return found

    def _unbuilt(self, release: Release, marked: Release) -> str:
        assert marked.spec.source
        held = [
            other
            for other in self._in_namespace[marked.metadata.namespace]
            if _share_source(other, marked)
            if other.status.build and other.status.build.reason
        ]
        self._watch(release, held)
        which = listed(sorted(x.name for x in held)) or f"another release of {marked.spec.source.name}"
        return f"dropped objects stay while {which} is not built, and may take them over"

    def _chain(self, release: Release) -> Iterator[Release]:
        """The release, the one that it follows, and so on."""
        seen, current = set[str](), self._releases.get(release.key)
        while current and current.key not in seen:
            seen.add(current.key)
            yield current
            follows = current.spec.follows
            current = self._releases.get(follows.release, release.metadata.namespace) if follows else None

    def _watch(self, release: Release, others: Iterable[Release]) -> None:
        for other in others:
            self._watchers.setdefault(other.key, set()).add(release.key)

    def _release_changed(self, old: Release | None, new: Release | None) -> None:
        if old:
            self._wake(self._watchers.pop(old.key, set()))
            if new is None or _is_settled(new):
                self._objects.pop(old.key, None)


def _admitted(release: Release, clusters: Sequence[ManagedCluster]) -> list[ManagedCluster]:
    try:
        return list(filter(targets.admits(release.spec.targets), clusters))
    except MusterError:  # Its targets are invalid, so it goes nowhere.
        return []


def _held(works: Sequence[WorkSummary]) -> set[bytes]:
    return {checksum for stamp in stamps.stamps_of(works) for checksum in stamp.checksums()}


def _share_source(first: Release, second: Release) -> bool:
    ours, theirs = first.spec.source, second.spec.source
    return bool(ours and theirs and ours.name == theirs.name)


def _retained(works: Sequence[WorkSummary]) -> set[bytes]:
    return {
        checksum
        for work in works
        if (stamp := stamps.last_stamp(work)) and (ordinals := retained_ordinals(work))
        for ordinal, checksum in enumerate(stamp.checksums())
        if ordinal in ordinals
    }


def _newest_commit(release: Release) -> list[str]:
    content = release.spec.content
    return [content.origin.id] if content and content.origin else []


def _is_being_built(release: Release) -> bool:
    return not is_built_as_asked(release.spec) and not (release.status.build and release.status.build.reason)


def _is_settled(release: Release) -> bool:
    """Whether all its clusters are healthy with all that has been built for it."""
    status, counts = release.status, release.status.counts
    is_done = release.observed and status.phase == "Healthy" and counts.healthy == counts.total
    return is_done and not (status.build and status.build.approval)


def _unpromoted(chain: Sequence[Release]) -> set[str]:
    """The commits that are on their way to the first release through those that it follows."""
    commits: set[str] = set()
    for follower, followed in pairwise(chain):
        content, history = follower.spec.content, followed.status.history
        taken = content.built.followed if content and content.built else ""
        last = max((x.number for x in history if x.digest == taken), default=0)
        commits.update(x.origin.id for x in history if x.origin and x.number > last)
        if followed.spec.content and followed.spec.content.digest != taken:
            commits.update(_newest_commit(followed))
    return commits
