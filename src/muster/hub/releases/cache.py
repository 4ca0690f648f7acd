"""What the controller keeps of one release between passes: its content, packed, and what saves requests."""

from collections.abc import Collection

import msgspec

from muster import clock
from muster.api.release import Release, Revision
from muster.errors import MusterError
from muster.hub.releases.revision_state import RevisionState
from muster.kube.client import Client
from muster.kube.discovery import Discovery
from muster.manifests.manifest import validated
from muster.releases import store
from muster.releases.content import PackedContent, make_content
from muster.releases.variants import Variants
from muster.works.refusals import WriteRefusals


class ReleaseCache:
    def __init__(self, client: Client, release: Release) -> None:
        self.uid = release.metadata.uid
        self.size = 0  # How many clusters the last pass looked at.
        self.doubted_since: float | None = None
        self.let_through: set[str] = set()
        # By cluster: the works' versions and the release's generation at the last step, and what it waits for.
        self.withdrawals: dict[str, tuple[list[str], int, str]] = {}
        self.refusals = WriteRefusals()  # Of withdrawals.
        self.littered = True  # There may be stored content that no revision needs.
        self._client, self._place = client, (release.name, release.metadata.namespace)
        self._variants: dict[str, Variants] = {}
        self._editions: dict[int, RevisionState] = {}
        self._inline = 0, ""  # The generation whose manifests were last stored, and their digest.

    async def content(self, release: Release) -> Variants:
        """What the spec asks for now. Manifests that are written in it are stored first, for the history."""
        spec = release.spec
        if not spec.manifests:
            if spec.patches or not spec.content:
                raise MusterError(
                    "it has patches but no manifests" if spec.patches else "it has no manifests"
                )
            return await self._load(spec.content.digest)
        if self._inline[0] != release.metadata.generation:
            manifests = [
                validated(msgspec.json.decode(x), f"manifests[{i}]") for i, x in enumerate(spec.manifests)
            ]
            content = await make_content(
                manifests,
                Discovery(self._client),
                spec.default_namespace,
                create_namespace=spec.create_namespace,
                patches=spec.patches,
            )
            variants = Variants(PackedContent.of(content))
            await store.save(self._client, *self._place, variants.packed)
            self._variants.setdefault(variants.packed.digest, variants)
            self._inline = release.metadata.generation, variants.packed.digest
        return await self._load(self._inline[1])

    async def edition(self, release: Release, revision: Revision) -> RevisionState:
        settings, known = (release.spec.deletion, release.spec.replace), self._editions.get(revision.number)
        if not known or (known.variants.packed.digest, known.deletion, known.replace) != (
            revision.digest,
            *settings,
        ):
            known = RevisionState(self._client, revision.number, await self._load(revision.digest), *settings)
            self._editions[revision.number] = known
        return known

    def keep_only(self, editions: Collection[RevisionState], *, busy: bool) -> None:
        """`busy` keeps their manifests unpacked."""
        self._editions = {each.number: each for each in editions}
        digests = {each.variants.packed.digest for each in editions}
        for digest, variants in self._variants.items():
            if not busy or digest not in digests:
                variants.rest()

    async def tidy(self, before: Release, after: Release) -> None:
        """Deletes stored content that has left the history. `after` is what the server has just returned."""
        wanted = {each.digest for each in after.status.history} | {
            after.spec.content and after.spec.content.digest
        }
        self._variants = {digest: each for digest, each in self._variants.items() if digest in wanted}
        dropped = {each.digest for each in before.status.history} - wanted
        if dropped or self.littered:
            settled = clock.now() - store.UPLOAD_SECONDS
            await store.discard(
                self._client,
                *self._place,
                lambda digest, stored: digest not in wanted and (stored < settled or digest in dropped),
            )
            self.littered = False

    async def _load(self, digest: str) -> Variants:
        if digest not in self._variants:
            self._variants[digest] = Variants(await store.load(self._client, *self._place, digest))
        return self._variants[digest]
