"""What the controller keeps of one release between reconciles: its content, packed, and whatever saves requests."""

from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from muster import clock
from muster.api.release import Release, Revision
from muster.errors import MusterError
from muster.hub.piece_store import PieceStore
from muster.hub.releases.render_store import RenderStore
from muster.hub.releases.revision_state import RevisionState, WorkSettings
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.releases import store
from muster.releases.cluster_removal import RemovalMemory
from muster.releases.content import Content, PackedContent, inline_content
from muster.releases.variants import Variants
from muster.releases.withheld import with_secrets
from muster.works.refusals import WriteRefusals
from muster.works.teams import TeamScope


@dataclass(frozen=True)
class RemovalStep:
    """What a step of a removal has seen. The next step is due once any of that differs."""

    versions: list[str]  # Of the cluster's works and records.
    generation: int  # Of the release.
    is_awaiting: bool  # Whether the objects stayed for another release.
    cause: str = field(default="", compare=False)  # What the removal waits for.


class ReleaseCache:
    def __init__(self, client: Client, pieces: PieceStore, release: Release) -> None:
        self.uid, self._pieces = release.metadata.uid, pieces
        self.size = 0  # How many clusters the last reconcile looked at.
        self.doubted_since: float | None = None  # Since when the Placement's decisions have been incomplete.
        self.last_paused: float = 0
        self.guard = RemovalMemory()
        self.removals: dict[str, RemovalStep] = {}  # The last one, by cluster.
        self.removal_refusals, self.pause_refusals = WriteRefusals(), WriteRefusals()
        self._may_have_garbage = True  # There may be stored content that no revision needs.
        self._client, self._place = client, (release.name, release.metadata.namespace)
        self.renders = RenderStore(client, *self._place)
        self._variants: dict[str, Variants] = {}
        self._revisions: dict[int, RevisionState] = {}
        self._inline = 0, ""  # The generation whose manifests were last stored, and their digest.

    async def content(self, release: Release) -> Variants:
        """What the spec asks for now. Manifests that are written in it are stored first, for the history."""
        spec = release.spec
        if not spec.manifests:
            if (spec.patches and not spec.is_built) or not spec.content:
                raise MusterError(
                    "it has patches but no manifests" if spec.patches else "it has no manifests"
                )
            return await self._load(spec.content.digest)
        if self._inline[0] != release.metadata.generation:
            variants = Variants(
                _as_revised(
                    release,
                    await inline_content(await with_secrets(self._client, release), Discovery(self._client)),
                )
            )
            await store.save(self._client, *self._place, variants.packed)
            self._variants.setdefault(variants.packed.digest, variants)
            self._inline = release.metadata.generation, variants.packed.digest
        return await self._load(self._inline[1])

    async def revision(
        self, release: Release, revision: Revision, team: TeamScope | None, *, newest: bool
    ) -> RevisionState:
        settings, known = WorkSettings.of(release, team, newest=newest), self._revisions.get(revision.number)
        if not known or (known.variants.packed.digest, known.settings) != (revision.digest, settings):
            known = RevisionState(
                self._client,
                revision.number,
                await self._load(revision.digest),
                settings,
                self.renders,
                self._pieces,
            )
            self._revisions[revision.number] = known
        return known

    def keep_only(self, revisions: Collection[RevisionState], *, busy: bool) -> None:
        """`busy` keeps their manifests unpacked."""
        self._revisions = {revision.number: revision for revision in revisions}
        digests = {revision.variants.packed.digest for revision in revisions}
        for revision in () if busy else revisions:
            revision.renderer = None
        for digest, variants in self._variants.items():
            if not busy or digest not in digests:
                variants.unload()

    async def delete_old_content(self, before: Release, after: Release) -> None:
        """Deletes stored content that has left the history. `after` is what the server has just returned."""
        wanted = store.digests_of(after)
        self._variants = {digest: variants for digest, variants in self._variants.items() if digest in wanted}
        dropped = {revision.digest for revision in before.status.history} - wanted
        if dropped or self._may_have_garbage:
            settled = clock.now() - store.UPLOAD_SECONDS
            await store.discard(
                self._client,
                *self._place,
                lambda digest, stored: digest not in wanted and (stored < settled or digest in dropped),
            )
            self._may_have_garbage = False

    async def _load(self, digest: str) -> Variants:
        if digest not in self._variants:
            self._variants[digest] = Variants(await store.load(self._client, *self._place, digest))
        return self._variants[digest]


def _as_revised(release: Release, content: Content) -> PackedContent:
    """Manifests that became a revision in format 1 stay that revision, whose hooks are ordinary objects."""
    if content.format > 1 and release.status.history:
        unhooked = PackedContent.of(msgspec.structs.replace(content, format=1, namespace=""))
        if unhooked.digest == release.status.history[-1].digest:
            return unhooked
    return PackedContent.of(content)
